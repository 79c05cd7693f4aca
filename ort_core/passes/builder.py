"""Building a graph node by node, simplifying on the way.

Every node that is added is upgraded, inferred, folded if it is constant, dropped if it does
nothing, and merged with an equal earlier one. A pass is therefore one sweep through a builder.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ort_core.errors import InvalidGraph, Unsupported
from ort_core.graph.nodes import RANDOM_PREFIXES, Graph, Node, TypeRule, Value
from ort_core.graph.op_table import call_with_node
from ort_core.graph.types import TensorType, ValueType
from ort_core.loading.schemas import find_schema
from ort_core.passes.bodies import simplify_bodies, taken_branch
from ort_core.passes.decompositions import decompositions
from ort_core.passes.no_ops import passed_through
from ort_core.passes.upgrades import upgrade
from ort_core.shapes.assumptions import Assumptions
from ort_core.shapes.contents import MAX_ELEMENTS, infer_content
from ort_core.shapes.inference import Inference, shape_rules
from ort_core.shapes.merging import map_dims, refined, without_shape
from ort_core.shapes.onnx_inference import infer_with_onnx
from ort_core.shapes.stated import stated_types

Folder = Callable[[Node], Sequence[Any] | None]
"""Computes the outputs of a node whose inputs are constants, or returns None."""

OPSET = 23  # of the nodes that `GraphBuilder.op` adds
_FOLD_GROWTH, _FOLD_ALLOWANCE = 8, 1 << 18  # a folded value's size, against that of its inputs


@dataclass(frozen=True)
class Policy:
    """How a builder treats what it is given.

    A graph is `settled` once it has been through a builder: its types are facts and no longer
    an exporter's claims, and its bodies are left alone. A `lenient` builder keeps a node that can
    never run, since the branch that holds it may never be taken.
    """

    fold: Folder
    settled: bool = False
    lenient: bool = False
    assumptions: Assumptions | None = None
    type_rules: Callable[[Node], TypeRule | None] | None = None  # those that plugins state


class GraphBuilder:
    def __init__(self, policy: Policy, name: str = "") -> None:
        self.policy = policy
        self._name = name  # of the node being replaced, which new nodes are named after
        self._nodes: list[Node] = []
        self._producers: dict[Value, Node] = {}
        self._known: dict[Any, tuple[Value, ...]] = {}

    def op(self, op_type: str, *inputs: Value | None, domain: str = "", **attributes: Any) -> Value:
        """Add a node with one output."""
        return self.ops(op_type, *inputs, outputs=1, domain=domain, **attributes)[0]

    def ops(
        self,
        op_type: str,
        *inputs: Value | None,
        outputs: int,
        domain: str = "",
        version: int = OPSET,
        **attributes: Any,
    ) -> Sequence[Value]:
        name = f"{self._name}/{op_type}_{len(self._nodes)}"
        results = tuple(Value(f"{name}:{index}") for index in range(outputs))
        template = Node(op_type, (), results, name=name, domain=domain)
        return self.replace(template, op_type, inputs, attributes, 1 if domain else version)

    def replace(
        self,
        node: Node,
        op_type: str,
        inputs: Iterable[Value | None],
        attributes: Mapping[str, Any],
        opset: int,
    ) -> Sequence[Value]:
        """Add another op under the name of `node`."""
        given = list(inputs)
        while given and given[-1] is None:
            given.pop()
        attributes = {k: tuple(v) if isinstance(v, list) else v for k, v in attributes.items()}
        if schema := find_schema(node.domain, op_type, opset):
            opset, attributes = schema.version, {**schema.defaults, **attributes}
        outputs = tuple(Value(value.name) for value in node.outputs)
        return self.add(
            Node(op_type, tuple(given), outputs, attributes, node.name, node.domain, opset)
        )

    def constant(
        self, data: ArrayLike, dtype: DTypeLike | None = None, *, like: Value | None = None
    ) -> Value:
        """A constant of `dtype`, or of the type of the value `like`."""
        if like is None:
            return self._shared(Value.of(data, dtype))
        if not like.has_dtype:
            return self.op("CastLike", self.constant(data), like)
        with np.errstate(over="ignore"):
            return self.constant(np.asarray(data).astype(like.dtype))

    def inline(
        self, graph: Graph, inputs: Sequence[Value | None], rename: bool = False
    ) -> list[Value]:
        """Add the nodes of `graph`, reading `inputs`, and return what stands for its outputs."""
        values: dict[Value, Value | None] = dict.fromkeys(graph.inputs)
        values.update(zip(graph.inputs, inputs, strict=False))

        def mapped(value: Value | None) -> Any:
            return values[value] if value in values else value and self._shared(value)

        outer_name = self._name
        for node in graph.nodes:
            self._name = f"{outer_name}/{node.name}" if rename else node.name
            operands = list(map(mapped, node.inputs))
            while operands and operands[-1] is None:
                operands.pop()
            captures = tuple(map(mapped, node.captures))
            copy = _copy(node, self._name, tuple(operands), node.outputs, captures)
            values.update(zip(node.outputs, self.add(copy), strict=True))
        self._name = outer_name
        return list(map(mapped, graph.outputs))

    def expand(self, node: Node) -> Sequence[Value] | None:
        """Add the model's function for `node`, or else its decomposition, if it has either."""
        if node.function is not None:
            return self.inline(node.function, node.inputs)
        if decompose := decompositions.find(node):
            results = call_with_node(decompose, self, node)
            return [results] if isinstance(results, Value) else list(results)
        return None

    def producer(self, value: Value | None) -> Node | None:
        return None if value is None else self._producers.get(value)

    def finish(self, inputs: Iterable[Value], outputs: Iterable[Value]) -> Graph:
        return Graph.pruned(inputs, outputs, self._nodes)

    def child(self, name: str = "", **changes: Any) -> GraphBuilder:
        return GraphBuilder(replace(self.policy, **changes), name)

    def add(self, node: Node) -> Sequence[Value]:
        """Add `node`, whose inputs belong to this builder. Returns what stands for its outputs."""
        try:
            return self._add(node)
        except (ValueError, TypeError, Unsupported) as error:
            if not self.policy.lenient:
                raise InvalidGraph(f"{node} is not valid: {error}") from error
            return self._append(node, [Value(value.name) for value in node.outputs])

    def _add(self, node: Node) -> Sequence[Value]:
        if (upgraded := upgrade(self, node)) is not None:
            return upgraded
        if not self.policy.settled and (branch := taken_branch(node)):
            return self.inline(branch, node.captures)
        key = _identity(node)
        if key in self._known:
            return self._known[key]
        results = self._add_new(node)
        if key is not None:
            self._known[key] = tuple(results)
        return results

    def _add_new(self, node: Node) -> Sequence[Value]:
        if self.policy.type_rules and not find_schema(node.domain, node.op_type, node.version):
            node = replace(node, type_rule=self.policy.type_rules(node))  # later sweeps need it too
        infer = Inference(node, self.policy.assumptions)
        inferred: Sequence[ValueType]
        if node.bodies:
            node, inferred = simplify_bodies(self, node)
        else:
            inferred = self._infer(infer)
        types = self._settled_types(infer, inferred)
        if _is_foldable(node, types) and (arrays := self.policy.fold(node)):
            pairs = zip(arrays, node.outputs, strict=False)
            return [self._shared(Value.of(array, name=value.name)) for array, value in pairs]
        if infer.checks or node.checks:
            node = replace(node, checks=tuple(infer.checks))
        if len(types) == 1 and not node.checks:
            if same := passed_through(node, types[0]):
                return [same]
            if (content := infer_content(infer, types[0])) is not None:
                return [self._shape_value(node, Value(node.output.name, types[0], None, content))]
        typed = zip(node.outputs, types, strict=True)
        return self._append(node, [Value(value.name, kind) for value, kind in typed])

    def _infer(self, infer: Inference) -> Sequence[ValueType]:
        node = infer.node
        try:
            if node.function is None and (rule := shape_rules.find(node)):
                found = call_with_node(rule, infer, node)
                return [
                    TensorType(node.input(0).dtype, kind) if isinstance(kind, tuple) else kind
                    for kind in (found if isinstance(found, list) else [found])
                ]
            if outputs := self.child(node.name, settled=False).expand(node):
                return [value.type if value else None for value in outputs]
            if node.type_rule:
                return stated_types(infer, node.type_rule)
        except Unsupported:
            infer.checks.clear()
        return infer_with_onnx(infer) or []

    def _settled_types(self, infer: Inference, inferred: Sequence[ValueType]) -> list[ValueType]:
        """One type for each output. Of an exporter's claims, only the dtype is believed."""
        node, types = infer.node, []
        is_opaque = not inferred and not find_schema(node.domain, node.op_type, node.version)
        for index, output in enumerate(node.outputs):
            known = output.type if self.policy.settled or is_opaque else without_shape(output.type)
            kind = refined(inferred[index] if index < len(inferred) else None, known)
            if not isinstance(kind, TensorType):
                kind = without_shape(kind)
            elif kind.shape:
                for dim in kind.shape:
                    infer.at_least(dim, 0, "an output would have the size {}", dim)
                if assumptions := self.policy.assumptions:
                    kind = map_dims(kind, assumptions.resolve)
            types.append(kind)
        return types

    def _shape_value(self, node: Node, value: Value) -> Value:
        elements = value.integers
        if all(isinstance(element, int) for element in elements):
            return self.constant(np.array(elements).astype(value.dtype).reshape(value.fixed_shape))
        key = value.type, elements
        if key not in self._known:
            self._known[key] = self._append(node, [value])
        return self._known[key][0]

    def _append(self, node: Node, outputs: Iterable[Value]) -> tuple[Value, ...]:
        node = _copy(node, node.name, node.inputs, tuple(outputs), node.captures)
        self._nodes.append(node)
        self._producers |= dict.fromkeys(node.outputs, node)
        return node.outputs

    def _shared(self, value: Value) -> Value:
        """One value for all equal small constants, so that nodes that read them can merge."""
        data = value.constant
        if data is None or data.size > MAX_ELEMENTS or data.dtype == object:
            return value
        return self._known.setdefault((value.type, data.tobytes()), (value,))[0]


def _copy(
    node: Node,
    name: str,
    inputs: tuple[Value | None, ...],
    outputs: tuple[Value, ...],
    captures: tuple[Value, ...],
) -> Node:
    """As `replace` would, in a third of its time. Each sweep copies each node twice."""
    same = node.domain, node.version, captures, node.function, node.checks, node.type_rule
    return Node(node.op_type, inputs, outputs, node.attributes, name, *same)


def _is_random(node: Node) -> bool:
    return node.op_type.startswith(RANDOM_PREFIXES) or bool(node.bodies or node.function)


def _identity(node: Node) -> Any:
    """Equal for nodes that compute the same; None for a node that must never be merged."""
    if _is_random(node) or node.domain not in ("", "com.microsoft"):
        return None
    attributes = (
        (
            name,
            (value.dtype, value.shape, value.tobytes()) if isinstance(value, np.ndarray) else value,
        )
        for name, value in node.attributes.items()
    )
    used = tuple(bool(value.name) for value in node.outputs)
    return node.domain, node.op_type, node.version, node.inputs, used, frozenset(attributes)


def _is_foldable(node: Node, types: Sequence[ValueType]) -> bool:
    for value in node.operands:
        if value is not None and value.constant is None:
            return False
    if _is_random(node):
        return False
    limit = _FOLD_GROWTH * sum(value.array.size for value in node.reads) + _FOLD_ALLOWANCE
    return all(
        isinstance(kind, TensorType)
        and math.prod(dim for dim in kind.shape or () if isinstance(dim, int)) <= limit
        for kind in types
    )

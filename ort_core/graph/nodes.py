"""Values, nodes and graphs. They never change: a pass builds a new graph."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ort_core.errors import Unsupported
from ort_core.graph.dims import Dim, Shape
from ort_core.graph.types import Array, DType, TensorType, ValueType

RANDOM_PREFIXES = ("Random", "Bernoulli", "Multinomial", "Dropout")
"""How the types of those ops start whose results may differ from run to run."""


@dataclass(frozen=True, eq=False, slots=True)
class Value:
    """An edge of the graph, with what is known of it before a run.

    `content` is an object array of dimensions. It is set for small integer tensors that are
    computed from shapes, such as the target of a Reshape. `dtype`, `shape` and `integers` raise
    `Unsupported` where the answer is not known, so a builder can simply use them.
    """

    name: str
    type: ValueType = None
    constant: Array | None = None
    content: Array | None = None

    @staticmethod
    def of(data: ArrayLike, dtype: DTypeLike | None = None, name: str = "") -> Value:
        """A constant. Its array is read-only."""
        array = np.asarray(data, dtype).view()
        array.flags.writeable = False
        return Value(name, TensorType(array.dtype, array.shape), array)

    @property
    def has_dtype(self) -> bool:
        return isinstance(self.type, TensorType) and self.type.dtype is not None

    @property
    def has_shape(self) -> bool:
        return isinstance(self.type, TensorType) and self.type.shape is not None

    @property
    def dtype(self) -> DType:
        if isinstance(self.type, TensorType) and self.type.dtype is not None:
            return self.type.dtype
        raise Unsupported(f"{self.name!r} is not known to be a tensor of one type")

    @property
    def shape(self) -> Shape:
        if isinstance(self.type, TensorType) and self.type.shape is not None:
            return self.type.shape
        raise Unsupported(f"the rank of {self.name!r} is not known before a run")

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def fixed_shape(self) -> tuple[int, ...]:
        sizes = tuple(dim for dim in self.shape if isinstance(dim, int))
        if len(sizes) != self.rank:
            raise Unsupported(f"{self.name!r} has a free dimension: {list(self.shape)}")
        return sizes

    @property
    def array(self) -> Array:
        if self.constant is None:
            raise Unsupported(f"{self.name!r} is not a constant")
        return self.constant

    @property
    def integers(self) -> tuple[Dim, ...]:
        """The elements of a constant or of a value computed from shapes, flattened."""
        return tuple((self.array if self.content is None else self.content).ravel().tolist())

    def __repr__(self) -> str:
        return f"Value({self.name!r}, {self.type})"


@dataclass(frozen=True, slots=True)
class Check:
    """What a node needs of the sizes in a run: that `slack` is 0, or if not `exact`, at least 0.

    `message` says what is wrong otherwise, with a `{}` for each of `shown`.
    """

    slack: Dim
    exact: bool
    message: str
    shown: Shape = ()

    def holds(self, slack: int) -> bool:
        return slack == 0 if self.exact else slack >= 0


TypeRule: TypeAlias = Callable[..., Any]
"""Takes a node's inputs and attributes, and returns its output's type or a list of them."""


@dataclass(frozen=True, eq=False, slots=True)
class Node:
    """One operation.

    `version` is the since-version of the op's schema, and `attributes` include that schema's
    defaults. An omitted input is None. Graphs among the attributes (the bodies of If, Loop and
    Scan) refer to nothing outside themselves: after their own inputs they all take `captures`.
    `function` is the body of the model-local function that this node calls. `type_rule` is a
    plugin's, for an op that only it knows.
    """

    op_type: str
    inputs: tuple[Value | None, ...]
    outputs: tuple[Value, ...]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    name: str = ""
    domain: str = ""
    version: int = 1
    captures: tuple[Value, ...] = ()
    function: Graph | None = None
    checks: tuple[Check, ...] = ()
    type_rule: TypeRule | None = None

    @property
    def operands(self) -> tuple[Value | None, ...]:
        """What the node's kernel is called with."""
        return self.inputs + self.captures

    @property
    def reads(self) -> list[Value]:
        return [value for value in self.inputs + self.captures if value is not None]

    @property
    def output(self) -> Value:
        return self.outputs[0]

    @property
    def bodies(self) -> dict[str, Graph]:
        return {name: body for name, body in self.attributes.items() if isinstance(body, Graph)}

    def input(self, index: int) -> Value:
        if (value := self.optional_input(index)) is None:
            raise Unsupported(f"input {index} is missing")
        return value

    def optional_input(self, index: int) -> Value | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def is_op(self, *op_types: str, domain: str = "") -> bool:
        return self.op_type in op_types and self.domain == domain

    def substituted(self, values: Mapping[Value, Value]) -> Node:
        """This node with some of the values that it reads or writes exchanged."""
        return replace(
            self,
            inputs=tuple(value and values.get(value, value) for value in self.inputs),
            outputs=tuple(values.get(value, value) for value in self.outputs),
            captures=tuple(values.get(value, value) for value in self.captures),
        )

    def __repr__(self) -> str:
        return f"node {self.name!r} ({self.domain + '.' if self.domain else ''}{self.op_type})"


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes in an order in which they can run. Constants are values that no node produces."""

    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    nodes: tuple[Node, ...]

    @staticmethod
    def pruned(inputs: Iterable[Value], outputs: Iterable[Value], nodes: Sequence[Node]) -> Graph:
        """A graph of just those nodes that the outputs depend on."""
        outputs = tuple(outputs)
        needed, kept = set(outputs), []
        for node in reversed(nodes):
            if not needed.isdisjoint(node.outputs):
                kept.append(node)
                needed.update(node.reads)
        return Graph(tuple(inputs), outputs, tuple(reversed(kept)))

    def part(self, nodes: Sequence[Node]) -> Graph:
        """The given nodes as a graph of their own, with the values that cross its edge."""
        inside = set(nodes)
        made = [value for node in nodes for value in node.outputs]
        known = set(made)
        reads = (value for node in nodes for value in node.reads)
        inputs = dict.fromkeys(v for v in reads if v not in known and v.constant is None)
        outputs = (v for v in made if self.is_output(v) or not inside.issuperset(self.consumers(v)))
        return Graph(tuple(inputs), tuple(outputs), tuple(nodes))

    def producer(self, value: Value | None) -> Node | None:
        return None if value is None else self._producers.get(value)

    def consumers(self, value: Value) -> Sequence[Node]:
        return self._consumers.get(value, ())

    def only_consumer(self, value: Value) -> Node | None:
        """The node that reads `value`, if nothing else sees it."""
        consumers = self.consumers(value)
        return consumers[0] if len(consumers) == 1 and not self.is_output(value) else None

    def is_output(self, value: Value) -> bool:
        return value in self._outputs

    @cached_property
    def _outputs(self) -> frozenset[Value]:
        return frozenset(self.outputs)

    @cached_property
    def _producers(self) -> dict[Value, Node]:
        return {value: node for node in self.nodes for value in node.outputs}

    @cached_property
    def _consumers(self) -> dict[Value, list[Node]]:
        consumers: dict[Value, list[Node]] = {}
        for node in self.nodes:
            for value in dict.fromkeys(node.reads):
                consumers.setdefault(value, []).append(node)
        return consumers

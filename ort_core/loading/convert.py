"""From protobuf graphs to `Graph`: names resolved, nodes sorted, bodies closed."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx

from ort_core.errors import InvalidGraph
from ort_core.graph.nodes import Graph, Node, Value
from ort_core.graph.ordering import CycleError, group_in_order
from ort_core.graph.types import ValueType
from ort_core.loading.limits import check_size, function_key
from ort_core.loading.schemas import find_schema, newest_opsets
from ort_core.loading.tensors import INLINE, TensorReader, plain_attribute, text, value_type
from ort_core.loading.validation import check_contrib_node, check_flags, check_node

_CONSTANT_DTYPES = {"value_float": np.float32, "value_int": np.int64, "value_string": object}


def read_opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    opsets = {_domain(entry.domain): entry.version for entry in imports}
    _check_opset("", opsets.get("", 1))  # other domains are often imported and not used
    return opsets


def _check_opset(domain: str, version: int) -> None:
    if version > (newest := newest_opsets().get(domain, version)):
        raise InvalidGraph(
            f"it uses opset {version} of {domain or 'ai.onnx'}, and the newest that "
            f"this version knows is {newest}: export it for an older opset, or upgrade"
        )


@dataclass
class _Scope:
    opsets: Mapping[str, int]
    prefix: str = ""
    outer: _Scope | None = None
    arguments: Mapping[str, Any] = field(default_factory=dict)  # of the enclosing function
    argument_kinds: Mapping[str, int] = field(default_factory=dict)
    values: dict[str, Value] = field(default_factory=dict)
    captured: dict[Value, Value] = field(default_factory=dict)  # from outer to inner

    def find(self, name: str) -> Value | None:
        if name in self.values or self.outer is None:
            return self.values.get(name)
        value = self.outer.find(name)
        if value is None or value.constant is not None:
            return value
        return self.captured.setdefault(value, Value(name))


class Converter:
    """Converts one model's graphs. `node_types` lists every node that it has met, by name.

    A converter that `is_strict` checks nodes against their schemas. One that `is_for_a_model`
    also refuses ambiguous flags, which a stored context may hold.
    """

    def __init__(
        self,
        read: TensorReader = INLINE,
        functions: Iterable[onnx.FunctionProto] = (),
        is_strict: bool = False,
        is_for_a_model: bool = False,
    ) -> None:
        self._read, self._is_strict, self._is_for_a_model = read, is_strict, is_for_a_model
        self._functions = {function_key(f.domain, f.name, f.overload): f for f in functions}
        self.node_types: dict[str, str] = {}

    def opset_of(self, proto: onnx.NodeProto, imported: int) -> int:
        """The opset in force for one node, given the one that is imported for its domain."""
        return imported

    def main_graph(
        self, proto: onnx.GraphProto, opsets: Mapping[str, int], overridable: bool
    ) -> tuple[Graph, dict[str, Value]]:
        """The graph, and the initializers that are only the defaults of its inputs."""
        check_size(proto, self._functions)
        scope = _Scope(opsets, values=self._initializers(proto))
        declared = [i for i in proto.input if overridable or i.name not in scope.values]
        defaults = {i.name: scope.values[i.name] for i in declared if i.name in scope.values}
        return self._graph(proto, declared, scope), defaults

    def function(
        self, proto: onnx.FunctionProto, arguments: Mapping[str, Any], opsets: Mapping[str, int]
    ) -> Graph:
        return self._function(proto, arguments, _Scope(opsets))

    def _function(
        self, proto: onnx.FunctionProto, arguments: Mapping[str, Any], scope: _Scope
    ) -> Graph:
        defaults = {a.name: plain_attribute(a, self._read) for a in proto.attribute_proto}
        scope.arguments = {**defaults, **arguments}
        scope.opsets = {**scope.opsets, **read_opsets(proto.opset_import)}
        inputs = [Value(name) for name in proto.input]
        return self._body(inputs, proto.node, proto.output, {}, scope)

    def _initializers(self, proto: onnx.GraphProto) -> dict[str, Value]:
        """Those that nothing names are not read: pruned models keep such without their data."""
        named = {info.name for info in (*proto.input, *proto.output)}
        named.update(*map(_names_read, proto.node))
        arrays = self._read.initializers([t for t in proto.initializer if t.name in named])
        arrays |= {s.values.name: self._read.sparse(s) for s in proto.sparse_initializer}
        return {name: Value.of(array, name=name) for name, array in arrays.items()}

    def _graph(
        self, proto: onnx.GraphProto, declared: Iterable[onnx.ValueInfoProto], scope: _Scope
    ) -> Graph:
        inputs = [Value(info.name, value_type(info.type)) for info in declared]
        hints = {info.name: value_type(info.type) for info in (*proto.value_info, *proto.output)}
        return self._body(inputs, proto.node, [info.name for info in proto.output], hints, scope)

    def _body(
        self,
        inputs: Sequence[Value],
        protos: Sequence[onnx.NodeProto],
        output_names: Iterable[str],
        hints: Mapping[str, ValueType],
        scope: _Scope,
    ) -> Graph:
        if len({value.name for value in inputs}) < len(inputs):
            raise InvalidGraph(f"two of the inputs {[v.name for v in inputs]} have one name")
        scope.values |= {_checked_name(value): value for value in inputs}
        nodes = [node for proto in _sorted(protos) if (node := self._node(proto, hints, scope))]
        outputs = [_required(scope, name, "the graph's output list") for name in output_names]
        return Graph(tuple(inputs), tuple(outputs), tuple(nodes))

    def _node(
        self, proto: onnx.NodeProto, hints: Mapping[str, ValueType], scope: _Scope
    ) -> Node | None:
        domain, op_type = _domain(proto.domain), text(proto.op_type)
        name = self._unique_name(scope.prefix + text(proto.name) if proto.name else "", op_type)
        reader = f"node {name!r} ({op_type})"
        function = self._functions.get((domain, op_type, proto.overload))
        # As in onnxruntime, a domain that is not imported has its newest version.
        version = self.opset_of(proto, scope.opsets.get(domain, newest_opsets().get(domain, 1)))
        _check_opset(domain, version)
        schema = None if function else find_schema(domain, op_type, version)
        if schema and self._is_strict:
            check_node(proto, schema, reader)
        elif self._is_strict and not function and domain in ("", "com.microsoft"):
            check_contrib_node(proto, reader)
        if schema and self._is_for_a_model:
            check_flags(proto, reader)
        inputs = tuple(_required(scope, n, reader) if n else None for n in _trimmed(proto.input))
        attributes, captures = self._attributes(proto, scope)
        if op_type == "Constant" and not domain:
            _define(scope, _constant(proto, attributes, reader), reader)
            return None
        body = None
        if function is not None:
            if captures:
                raise InvalidGraph(f"{reader} hands its function a body that reads outer values")
            kinds = {a.name: a.type for a in (*function.attribute_proto, *proto.attribute)}
            inner = _Scope(scope.opsets, f"{name}/", argument_kinds=kinds)
            body = self._function(function, attributes, inner)
        elif schema:
            version, attributes = schema.version, {**schema.defaults, **attributes}
        outputs = tuple(Value(n, hints.get(n)) for n in _trimmed(proto.output))
        for value in outputs:
            _define(scope, value, reader)
        return Node(op_type, inputs, outputs, attributes, name, domain, version, captures, body)

    def _attributes(
        self, proto: onnx.NodeProto, scope: _Scope
    ) -> tuple[dict[str, Any], tuple[Value, ...]]:
        attributes: dict[str, Any] = {}
        bodies: dict[str, Graph] = {}
        captured: dict[Value, Value] = {}
        for attribute in proto.attribute[:]:
            if source := attribute.ref_attr_name:
                if scope.argument_kinds.get(source, attribute.type) != attribute.type:
                    raise InvalidGraph(f"a function's attribute {source!r} has the wrong type")
                if source in scope.arguments:
                    attributes[attribute.name] = scope.arguments[source]
            elif attribute.type == onnx.AttributeProto.GRAPH:
                values = self._initializers(attribute.g)
                inner = replace(scope, outer=scope, values=values, captured=captured)
                declared = [info for info in attribute.g.input if info.name not in values]
                bodies[attribute.name] = self._graph(attribute.g, declared, inner)
            else:
                attributes[attribute.name] = plain_attribute(attribute, self._read)
        for name, body in bodies.items():
            attributes[name] = replace(body, inputs=(*body.inputs, *captured.values()))
        return attributes, tuple(captured)

    def _unique_name(self, wanted: str, op_type: str) -> str:
        name = wanted
        while not name or name in self.node_types:
            name = f"{name or op_type}_{len(self.node_types)}"
        self.node_types[name] = op_type
        return name


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else text(name)


def _trimmed(names: Sequence[str]) -> list[str]:
    kept = list(names[:])  # protobuf copies a slice far faster than it iterates
    while kept and not kept[-1]:
        kept.pop()
    return kept


def _required(scope: _Scope, name: str, reader: str) -> Value:
    if (value := scope.find(name)) is None:
        raise InvalidGraph(f"{reader} needs {name!r}, which no input, initializer or node provides")
    return value


def _checked_name(value: Value) -> str:
    if not isinstance(value.name, str):
        raise InvalidGraph(f"the name {value.name!r} is not UTF-8 text")
    return value.name


def _define(scope: _Scope, value: Value, writer: str) -> None:
    earlier = scope.values.setdefault(_checked_name(value), value) if value.name else value
    if earlier is not value and not _are_equal_constants(earlier, value):
        raise InvalidGraph(f"{writer} writes {value.name!r}, which is already defined")


def _are_equal_constants(a: Value, b: Value) -> bool:
    if a.constant is None or b.constant is None or a.type != b.type:
        return False
    return np.array_equal(a.constant, b.constant, equal_nan=a.dtype.kind == "f")


def _constant(proto: onnx.NodeProto, attributes: Mapping[str, Any], reader: str) -> Value:
    if len(attributes) != 1 or len(proto.output) != 1:
        raise InvalidGraph(f"{reader} must have one value and one output")
    ((kind, data),) = attributes.items()
    return Value.of(data, _CONSTANT_DTYPES.get(text(kind).removesuffix("s")), proto.output[0])


def _names_read(proto: onnx.NodeProto) -> Iterator[str]:
    yield from filter(None, proto.input[:])
    for attribute in proto.attribute[:]:
        if attribute.type == onnx.AttributeProto.GRAPH:
            body = attribute.g
            local = {name for node in body.node for name in node.output}
            local |= {i.name for i in body.input} | {i.name for i in body.initializer}
            used = [name for node in body.node for name in _names_read(node)]
            yield from {*used, *(info.name for info in body.output)} - local


def _sorted(protos: Sequence[onnx.NodeProto]) -> list[onnx.NodeProto]:
    try:
        groups = group_in_order(list(protos), _names_read, lambda proto: proto.output[:])
    except CycleError as cycle:
        node = cycle.member
        raise InvalidGraph(
            f"its graph has a cycle, through the {node.op_type} that writes {list(node.output)}"
        ) from None
    return [proto for group in groups for proto in group]

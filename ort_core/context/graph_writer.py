"""From a `Graph` back to protobuf."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper

from ort_core import __version__
from ort_core.context.names import Names
from ort_core.context.opsets import lifted
from ort_core.graph.description import ModelDescription
from ort_core.graph.dims import Dim, as_atom
from ort_core.graph.nodes import Graph, Node, Value
from ort_core.graph.types import Array, MapType, OptionalType, SequenceType, TensorType, ValueType
from ort_core.loading.protos import type_proto
from ort_core.loading.schemas import find_schema
from ort_core.shapes.merging import without_shape

VERSION_KEY = "version"
_IDENTITY_VERSION = 16


def empty_model(
    description: ModelDescription, opsets: Mapping[str, int], made: str
) -> onnx.ModelProto:
    """With its inputs, outputs and metadata, and no nodes. `made` says how, as "compiled" does."""
    metadata = description.metadata
    imports = [helper.make_opsetid(*entry) for entry in opsets.items()]
    model = onnx.ModelProto(
        ir_version=helper.find_min_ir_version_for(imports, ignore_unknown=True),
        opset_import=imports,
        producer_name=metadata.producer_name,
        producer_version=f"{made} by ort-core {__version__}",
        domain=metadata.domain,
        doc_string=metadata.description,
        model_version=metadata.version,
        graph=onnx.GraphProto(
            name=metadata.graph_name,
            doc_string=metadata.graph_description,
            input=[value_info(arg.name, arg.value_type) for arg in description.inputs],
            output=[value_info(arg.name, arg.value_type) for arg in description.outputs],
        ),
    )
    helper.set_model_props(model, metadata.custom_metadata_map)
    return model


def value_info(name: str, kind: ValueType) -> onnx.ValueInfoProto:
    proto = type_proto(kind, _dim_name)
    return onnx.ValueInfoProto(name=name, type=proto if proto.WhichOneof("value") else None)


def _dim_name(dim: Dim) -> str | None:
    atom = as_atom(dim)
    return atom.name or None if atom else None


class GraphWriter:
    """Fills `proto` with one graph. Functions are inlined, and all constants are initializers.

    Nodes are spelt as `opsets` need. With none, each states its version in its metadata.
    """

    def __init__(
        self,
        proto: onnx.GraphProto,
        store: Callable[[Array], onnx.TensorProto],
        opsets: Mapping[str, int] | None = None,
    ) -> None:
        self._proto, self._store, self._opsets = proto, store, opsets
        self._names, self._node_names = Names(), Names()

    def write(self, graph: Graph, output_names: Sequence[str] | None = None) -> None:
        """With `output_names`, the caller declares the inputs and outputs."""
        if output_names is None:
            self._body(graph, self._proto, {})
            return
        self._names = Names.of_model(graph, output_names)
        for node in graph.nodes:
            self._node(node, self._proto, {})
        for name, value in dict(zip(output_names, graph.outputs, strict=True)).items():
            if (source := self._read(value, {})) != name:
                self._copy(source, name, self._proto)

    def add_initializer(self, name: str, array: Array) -> None:
        tensor = self._proto.initializer.add()
        tensor.CopyFrom(self._store(array))
        tensor.name = name

    def _body(self, graph: Graph, proto: onnx.GraphProto, captured: Mapping[Value, str]) -> None:
        local = dict(captured)
        for value in graph.inputs:
            if value not in captured:
                local[value] = self._names.unused(value.name)
                proto.input.append(value_info(local[value], value.type))
        for node in graph.nodes:
            self._node(node, proto, local, is_inner=True)
        declared: set[Value] = set()
        for value in graph.outputs:
            name = self._read(value, local)
            if value in declared or not graph.producer(value):
                self._copy(name, name := self._names.unused(name), proto)
            declared.add(value)
            proto.output.append(value_info(name, without_shape(value.type)))

    def _node(
        self, node: Node, graph: onnx.GraphProto, local: dict[Value, str], is_inner: bool = False
    ) -> None:
        """A body may be written twice, so the names of `is_inner` values are kept in `local`."""
        inputs = [self._read(value, local) if value else "" for value in node.inputs]
        for value in node.outputs if is_inner else ():
            local[value] = value.name and self._names.unused(value.name)
        outputs = [
            value.name and (local.get(value) or self._names[value]) for value in node.outputs
        ]
        if node.function:
            self._inline(node.function, inputs, outputs, graph)
            return
        node = node if self._opsets is None else lifted(node, self._opsets)
        kinds: Mapping[str, Any] = {}
        if schema := find_schema(node.domain, node.op_type, node.version):
            kinds = schema.attribute_kinds
            inputs += [""] * (schema.definition.min_input - len(inputs))
            outputs += [""] * (schema.definition.min_output - len(outputs))
        else:
            is_edge = node.op_type == "EPContext"
            for name, value in zip(outputs, node.outputs, strict=True):
                if name and value.type:
                    kind = value.type if is_edge else without_shape(value.type)
                    graph.value_info.append(value_info(name, kind))
        proto = self._add_node(graph, node, inputs, outputs)
        captures = [self._read(value, local) for value in node.captures]
        for name, value in node.attributes.items():
            if isinstance(value, Graph):
                body = proto.attribute.add(name=name, type=onnx.AttributeProto.GRAPH).g
                body.name = name
                inner = value.inputs[len(value.inputs) - len(captures) :]
                self._body(value, body, dict(zip(inner, captures, strict=True)))
            elif value is not None:
                proto.attribute.append(self._attribute(name, value, kinds.get(name)))

    def _inline(
        self, function: Graph, inputs: list[str], outputs: list[str], graph: onnx.GraphProto
    ) -> None:
        local = dict.fromkeys(function.inputs, "")
        local.update(zip(function.inputs, inputs, strict=False))
        for node in function.nodes:
            self._node(node, graph, local, is_inner=True)
        for name, value in zip(outputs, function.outputs, strict=False):
            if name:
                self._copy(self._read(value, local), name, graph)

    def _read(self, value: Value, local: Mapping[Value, str]) -> str:
        if value in local:
            return local[value]
        if value.constant is not None and value not in self._names:
            self.add_initializer(self._names[value], value.constant)
        return self._names[value]

    def _copy(self, source: str, target: str, graph: onnx.GraphProto) -> None:
        node = Node("Identity", (), (), name=f"{target}/Identity", version=_IDENTITY_VERSION)
        self._add_node(graph, node, [source], [target])

    def _add_node(
        self, graph: onnx.GraphProto, node: Node, inputs: list[str], outputs: list[str]
    ) -> onnx.NodeProto:
        name = self._node_names.unused(node.name or node.op_type)
        proto: onnx.NodeProto = graph.node.add(
            op_type=node.op_type, domain=node.domain, name=name, input=inputs, output=outputs
        )
        if self._opsets is None:
            proto.metadata_props.add(key=VERSION_KEY, value=str(node.version))
        return proto

    def _attribute(self, name: str, value: Any, kind: Any) -> onnx.AttributeProto:
        def encoded(item: Any) -> Any:
            if isinstance(item, np.ndarray):
                return self._store(item)
            if isinstance(item, TensorType | SequenceType | OptionalType | MapType):
                return type_proto(item)
            return float(item) if kind == onnx.AttributeProto.FLOAT else item

        if not isinstance(value, tuple):
            return helper.make_attribute(name, encoded(value), attr_type=kind)
        kind = kind or (None if value else onnx.AttributeProto.INTS)
        return helper.make_attribute(name, list(map(encoded, value)), attr_type=kind)

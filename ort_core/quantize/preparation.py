"""The float graph that is quantized: 32-bit, with idioms as single ops and biases folded."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ort_core.context.names import Names
from ort_core.errors import InvalidArgument, Unsupported
from ort_core.graph.description import ModelDescription, NodeArg
from ort_core.graph.dims import Dim
from ort_core.graph.nodes import Graph, Node, Value
from ort_core.graph.types import TensorType, dtype_code
from ort_core.loading.model import Model
from ort_core.passes.builder import GraphBuilder, Policy
from ort_core.passes.expansion import expand
from ort_core.passes.idioms import idiom_units
from ort_core.passes.idioms.mean_squares import longest_chain
from ort_core.passes.simplify import simplify
from ort_core.quantize.folding import folded
from ort_core.shapes.merging import map_dims

_IDIOMS = ("Gelu", "LayerNormalization", "RMSNormalization")
_COMPOSITES = ("Attention", "Einsum", "RotaryEmbedding")
_QUANTIZED = ("QuantizeLinear", "DequantizeLinear", "MatMulNBits", "MatMulInteger", "ConvInteger")
_HALF, _SINGLE = np.dtype(np.float16), np.dtype(np.float32)


def fixed_description(model: Model, dims: Mapping[str, int]) -> ModelDescription:
    """With `dims` fixed, and without the weights that are listed as inputs."""
    given = model.description
    inputs = [arg for arg in given.inputs if arg.name not in given.defaults]
    free = sorted({dim for arg in inputs for dim in arg.shape if isinstance(dim, str)})
    for name in dims.keys() - free:
        raise InvalidArgument(f"no input has a free dimension {name!r}: they have {free}")

    def size(dim: Dim) -> Dim:
        return dim if isinstance(dim, int) else dims.get(repr(dim), dim)

    def fixed(arg: NodeArg) -> NodeArg:
        is_tensor = isinstance(arg.value_type, TensorType)
        return NodeArg(arg.name, map_dims(arg.value_type, size)) if is_tensor else arg

    outputs = tuple(map(fixed, given.outputs))
    return replace(given, inputs=tuple(map(fixed, inputs)), outputs=outputs, defaults={})


def prepared(
    model: Model, inputs: Collection[NodeArg], ops: Collection[str], policy: Policy
) -> Graph:
    for name, op_type in model.node_types.items():
        if op_type in _QUANTIZED or op_type.startswith(("QLinear", "DynamicQuantize")):
            raise InvalidArgument(f"it is quantized already: node {name!r} is a {op_type}")
    sizes = {arg.name: arg.value_type for arg in inputs}
    defaults = model.description.defaults
    given = [
        Value.of(defaults[v.name], name=v.name) if v.name in defaults else _input(v, sizes[v.name])
        for v in model.graph.inputs
    ]
    return plain_form(model.graph, given, ops, policy)


def plain_form(graph: Graph, given: Sequence[Value], ops: Collection[str], policy: Policy) -> Graph:
    """`ops` are those that the device runs on integers. Each node gets a name of its own."""
    free = tuple(value for value in given if value.constant is None)
    graph = replace(simplify(graph, given, policy), inputs=free)
    nodes = tuple(part for node in graph.nodes for part in _parts(node, policy))
    graph = simplify(replace(graph, nodes=nodes), free, policy)
    graph = _with_idioms(graph, [op_type for op_type in _IDIOMS if op_type in ops])
    graph = folded(_with_centred_variances(_in_32_bits(graph, policy), policy), policy)
    names = Names()
    return replace(graph, nodes=tuple(replace(n, name=names.unused(n.name)) for n in graph.nodes))


def _input(value: Value, fixed: object) -> Value:
    """`value` keeps its own symbols for the sizes that stay free."""
    if not (value.has_shape and isinstance(fixed, TensorType) and fixed.shape):
        return value
    pairs = zip(fixed.shape, value.shape, strict=True)
    shape = tuple(size if isinstance(size, int) else own for size, own in pairs)
    return Value(value.name, TensorType(fixed.dtype, shape))


def _parts(node: Node, policy: Policy) -> list[Node]:
    """Functions and fused ops hide their products."""
    is_composite = (
        node.function or node.domain not in ("", "ai.onnx.ml") or node.is_op(*_COMPOSITES)
    )
    try:
        parts = expand(node, policy.fold) if is_composite else None
    except Unsupported:
        parts = None
    return [inner for part in parts for inner in _parts(part, policy)] if parts else [node]


def _in_32_bits(graph: Graph, policy: Policy) -> Graph:
    """A model of 16-bit floats keeps them only at its edge, since a scale needs more bits."""

    def is_half(value: Value) -> bool:
        return value.has_dtype and value.dtype == _HALF

    if not any(is_half(value) for node in graph.nodes for value in node.reads):
        return graph
    builder = GraphBuilder(policy)

    def cast(value: Value, dtype: np.dtype[np.floating]) -> Value:
        return builder.op("Cast", value, to=dtype_code(dtype))

    new = {value: cast(value, _SINGLE) if is_half(value) else value for value in graph.inputs}
    for node in graph.nodes:
        keeps_type = bool(node.bodies or node.domain)
        for value in node.reads:
            if value not in new:
                new[value] = cast(value, _SINGLE) if is_half(value) else value
        reads = {
            v: cast(new[v], _HALF) if keeps_type and is_half(v) else new[v] for v in node.reads
        }
        copy = replace(node.substituted(reads), outputs=tuple(Value(v.name) for v in node.outputs))
        if node.is_op("Cast") and is_half(node.output):
            copy = replace(copy, attributes={**node.attributes, "to": dtype_code(_SINGLE)})
        for old, made in zip(node.outputs, builder.add(copy), strict=True):
            new[old] = cast(made, _SINGLE) if is_half(made) else made
    outputs = (cast(new.get(v, v), _HALF) if is_half(v) else new.get(v, v) for v in graph.outputs)
    return builder.finish(graph.inputs, list(outputs))


def _with_centred_variances(graph: Graph, policy: Policy) -> Graph:
    """The mean square less the square of the mean loses all its digits once either is rounded."""
    changes: dict[Node, list[Node]] = {}
    for square in graph.nodes:
        if (chain := longest_chain(graph, square)) and chain.mean:
            g, x = GraphBuilder(replace(policy, settled=True), square.name), square.input(0)
            mean = g.op("ReduceMean", x, g.constant(chain.mean.axes, np.int64))
            centred = g.op("Sub", x, mean)
            changes[square] = [*g.finish([x], [centred]).nodes, square.substituted({x: centred})]
            less = next(node for node in chain.nodes if node.is_op("Sub"))
            changes[less] = [replace(less, op_type="Identity", inputs=less.inputs[:1], version=16)]
    nodes = [part for node in graph.nodes for part in changes.get(node, [node])]
    return Graph.pruned(graph.inputs, graph.outputs, nodes)


def _with_idioms(graph: Graph, op_types: Collection[str]) -> Graph:
    stand_ins: dict[Node, Node | None] = {}
    for unit in idiom_units(graph, *op_types) if op_types else ():
        if stand_ins.keys().isdisjoint(unit.members):
            stand_ins |= {**dict.fromkeys(unit.members), unit.members[-1]: unit.node}
    return replace(graph, nodes=tuple(filter(None, (stand_ins.get(n, n) for n in graph.nodes))))

"""Joining what the builders made into one network."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from ort_core.provider import Graph, Unsupported, Value
from ort_qnn.network.adjustments import adjusted
from ort_qnn.network.channels_last import emit_channels_last
from ort_qnn.network.draws import Draw
from ort_qnn.network.dtypes import device_dtype, stored_as
from ort_qnn.network.emitter import Emitter
from ort_qnn.network.ops import Network, Op, Tensor, names_other_than, needed_ops
from ort_qnn.network.watching import Watch, integer_peaks, marked, peaks_of


@dataclass(frozen=True)
class Fragment:
    """The QNN ops for one unit. Each of `inputs` stands for a value, as this unit wants it.

    `index_limits` has the size of the axis that an input indexes. `note` is for `explain()`.
    """

    inputs: Mapping[Tensor, Value]
    outputs: Mapping[Value, Tensor]
    ops: Sequence[Op]
    index_limits: Mapping[Value, int] = field(default_factory=dict)
    note: str = ""
    draws: Mapping[Tensor, Draw] = field(default_factory=dict)


def assemble(
    graph: Graph,
    fragments: Sequence[Fragment],
    has_16_bit_floats: bool,
    watches: Sequence[Watch],
    is_context: bool,
) -> Network:
    """The network for `graph`. Inputs that nothing needs are left out.

    The peaks of the `watches` are one more output. onnxruntime would ignore that in a context, so
    there the smallest float result is made infinite instead, if there is one.
    """
    g = Emitter()
    inputs: dict[str, Tensor] = {}
    known: dict[Value, Tensor] = {}
    for fragment in fragments:
        tensors: dict[Tensor, Tensor] = {}
        for wanted, value in fragment.inputs.items():
            if value not in known:
                inputs[value.name] = _at_edge(wanted, value)
                known[value] = _as_input(g, inputs[value.name])
            tensors[wanted] = g.encoded_as(known[value], wanted.encoding)
        for op in fragment.ops:
            g.origin = op.origin
            operands = tuple(tensor and tensors.get(tensor, tensor) for tensor in op.inputs)
            tensors.update(zip(op.outputs, _emit(g, replace(op, inputs=operands)), strict=True))
        known |= {value: tensors.get(tensor, tensor) for value, tensor in fragment.outputs.items()}
    floats = {value for value, x in known.items() if g.is_half(x) and x.data is None}
    watches = [watch for watch in watches if watch.value in floats]
    peaks, measured = peaks_of(g, watches, known), integer_peaks(g)
    results = [value for value in graph.outputs if value in floats]
    carrier = None
    if peaks and is_context and results:
        carrier = min(results, key=lambda value: known[value].size)
        known[carrier] = marked(g, known[carrier], g.concat(peaks, 0), watches)
        peaks, watches = [], []
    peaks = [g.concat([*peaks, *measured.values()], 0)] if peaks or measured else []
    outputs: dict[str, Tensor] = {}
    taken = set(inputs.values())
    for value in graph.outputs:
        outputs[value.name] = _as_output(g, known[value], value, taken)
        taken.add(outputs[value.name])
    ops = needed_ops(adjusted(g.ops, has_16_bit_floats), [*outputs.values(), *peaks])
    read = {tensor for op in ops for tensor in op.inputs}
    ordered = {v.name: inputs[v.name] for v in graph.inputs if inputs.get(v.name, v) in read}
    if len({*ordered, *outputs}) < len(ordered) + len(graph.outputs):
        raise Unsupported("QNN needs distinct names for the values at a partition's edge")
    spare_names = names_other_than({*ordered, *outputs})
    ordered |= {next(spare_names): x for part in fragments for x in part.draws if x in read}
    outputs |= zip(spare_names, peaks, strict=False)
    limits = [(watch.complaint, watch.limit) for watch in watches]
    return Network(ordered, outputs, ops, limits, carrier.name if carrier else None, list(measured))


def _emit(g: Emitter, op: Op) -> Sequence[Tensor]:
    if op.type == "Reshape":
        return [g.reshape(op.source, op.outputs[0].shape)]
    if op.type == "Transpose":
        return [g.transpose(op.source, op.permutation)]
    if outputs := emit_channels_last(g, op):
        return outputs
    g.add(op)
    return op.outputs


def _at_edge(x: Tensor, value: Value) -> Tensor:
    return Tensor(value.dtype, x.shape, x.encoding and stored_as(x.encoding, value.dtype))


def _as_input(g: Emitter, x: Tensor) -> Tensor:
    if (dtype := device_dtype(x.dtype)) == x.dtype:
        return x
    inner = Tensor(dtype, x.device_shape, x.encoding and stored_as(x.encoding, dtype))
    g.record(Op("Convert" if x.encoding else "Cast", (x,), (inner,)))
    return g.reshape(inner, x.shape)


def _as_output(g: Emitter, x: Tensor, value: Value, taken: set[Tensor]) -> Tensor:
    if x.dtype != value.dtype:
        outer, op_type = _at_edge(x, value), "Convert" if x.encoding else "Cast"
        g.record(Op(op_type, (g.reshape(x, outer.device_shape),), (outer,), origin=value.name))
        return outer
    return g.move("Reshape", [x], x.shape) if x in taken or x.data is not None else x

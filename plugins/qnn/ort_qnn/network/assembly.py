"""Joining what the builders made into one network."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ort_core.provider import Graph, Unsupported, Value
from ort_qnn.network.adjustments import adjusted
from ort_qnn.network.channels_last import emit_channels_last
from ort_qnn.network.dtypes import FLOAT32, LARGEST, SATURATED, device_dtype, stored_as
from ort_qnn.network.emitter import Emitter
from ort_qnn.network.ops import USUAL_RANK, Network, Op, Tensor, names_other_than, needed_ops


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


def assemble(
    graph: Graph,
    fragments: Sequence[Fragment],
    has_16_bit_floats: bool,
    watched: Sequence[Value],
    reports_peaks: bool,
) -> Network:
    """The network for `graph`. Inputs that nothing needs are left out.

    A context has no place for one more output. Without `reports_peaks`, an overflow in one of the
    `watched` values makes the smallest float output infinite.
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
    floats = [v for v in watched if v in known and g.is_half(known[v]) and known[v].data is None]
    peaks = [g.concat([_peak(g, known[value]) for value in floats], 0)] if floats else []
    if peaks and not reports_peaks:
        has_overflow, floats = g.compare("Greater", _clipped_peak(g, peaks.pop()), SATURATED), []
        results = (v for v in graph.outputs if g.is_half(known[v]) and known[v].data is None)
        if smallest := min(results, key=lambda value: known[value].size, default=None):
            y = known[smallest]
            known[smallest] = g.select(g.reshape(has_overflow, ()), g.constant(np.inf, y), y)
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
    outputs |= zip(names_other_than({*ordered, *outputs}), peaks, strict=False)
    return Network(ordered, outputs, ops, [value.name for value in floats])


def _peak(g: Emitter, x: Tensor) -> Tensor:
    while op := g.producer(x, "Reshape") or g.producer(x, "Transpose"):
        x = op.source
    if x.rank > USUAL_RANK or (x.rank == USUAL_RANK and x.shape[0] > 1):
        x = g.reshape(x, (x.size // x.shape[-1], x.shape[-1]))
    x = g.unary("Abs", x)
    if axes := [axis for axis, size in enumerate(x.shape) if size > 1]:
        x = g.compute("ReduceMax", [x], [1] * x.rank, axes=axes, keep_dims=True)
    return g.cast(g.reshape(x, [1]), FLOAT32)


def _clipped_peak(g: Emitter, x: Tensor) -> Tensor:
    """In a comparison the HTP takes any float beyond 16 bits' range for NaN."""
    return g.clipped(_peak(g, x), 0.0, LARGEST)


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

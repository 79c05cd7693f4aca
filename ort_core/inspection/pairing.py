"""What ties a quantized model to its float form: names, and the graph without its rounding."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ort_core.errors import Unsupported
from ort_core.graph.nodes import Graph, Node, Value
from ort_core.graph.types import Array, is_float
from ort_core.inspection.effects import Replay
from ort_core.inspection.probing import Probe, Values
from ort_core.passes.builder import OPSET
from ort_core.passes.qdq import Quantization, is_dequantize, is_quantize
from ort_core.quantize.differences import are_alike
from ort_core.quantize.op_kinds import RESHAPES

_LARGEST_FACTOR = 64
_LEAST_SPREAD = 0.1  # the mean size of the factors' logarithms
# Parts of the names of ops whose results may have a factor for each channel.
_SCALABLE = (
    *("Add", "Concat", "Conv", "Gemm", "Mul", "Normalization", "Pad", "Pool", "ReduceMean"),
    *("Relu", "Resize", "Sub", "Transpose", *RESHAPES),
)


@dataclass(frozen=True)
class Twin:
    """A point of the derived model, as a value of the original one.

    `given` is its value in that model's type, and `real` in real units. `exact` is what the
    original nodes make of the twins before it, in real units.
    """

    point: str
    given: Any
    real: Any
    exact: Any


def pair_values(
    original: Probe, derived: Probe, first: Replay, second: Replay, observed: Values
) -> dict[str, Twin]:
    """By their names in `original`. `first` runs that, and `second` runs `derived` unrounded."""
    points, outputs = _points_by_name(original, derived), set(derived.output_names)
    found: dict[str, Twin] = {}
    smooth: Values = {}
    if derived.is_equalized:
        smooth = second.values({point: observed[point] for point in points.values()})

    def pair(value: Value, exact: Any) -> Any:
        if (point := points.get(value.name)) is None:
            return exact
        given, is_output = derived.as_type_of(value, point, observed[point]), point in outputs
        if not (is_output or are_alike(given, exact)):
            return exact
        if are_alike(given, exact) and is_float(exact.dtype):
            writers = derived.behind(point, derived.points)
            kinds = [n.op_type for n in writers if not (is_quantize(n) or is_dequantize(n))]
            if not is_output and all(kind.endswith(_SCALABLE) for kind in kinds):
                given = given * _channel_factors(smooth.get(point), exact)
            with np.errstate(over="ignore"):
                given = np.asarray(given).astype(exact.dtype)
        real = derived.real(point, given)
        found[value.name] = Twin(point, given, real, original.real(value.name, exact))
        return given

    first.traced(pair)
    return found


def _points_by_name(original: Probe, derived: Probe) -> dict[str, str]:
    """For values of `original`, the point of `derived` that stands for the same numbers.

    A quantizer leaves a value's name either before its QuantizeLinear or after its
    DequantizeLinear, or else gives it to the integers with a suffix.
    """
    known = {value.name for node in original.graph.nodes for value in node.outputs}
    found: dict[str, str] = {}
    for name, value in derived.points.items():
        names = [name]
        if derived.encoding(name) and name not in known:
            names = [name.removesuffix("_quantized"), *_float_names(derived.graph, value)]
        for other in known.intersection(names):
            found.setdefault(other, name)
    return found | {name: name for name in derived.output_names if name in derived.points}


def unrounded(derived: Probe, original: Probe) -> Graph:
    """The graph of `derived`, in which quantized activations are real numbers under their names.

    A Relu or Clip of `original` that was left to saturation comes back.
    """
    graph = derived.graph
    clips = {n.output.name: n for n in original.graph.nodes if _is_fixed_clip(n)}
    reals: dict[Value, Value] = {}
    nodes = []
    for node in graph.nodes:
        x = node.optional_input(0)
        if is_quantize(node) and _is_undone(graph, node):
            reals[node.output] = real = Value(node.output.name, node.input(0).type)
            names = _float_names(graph, node.output)
            clip = next((clips[name] for name in names if name in clips), None)
            if clip and clip.output.dtype == real.dtype:
                node = replace(clip, inputs=(x, *clip.inputs[1:]), outputs=(real,))
            else:
                node = Node("Identity", (x,), (real,), name=node.name, version=OPSET)
        elif x in reals:
            node = Node("Identity", (reals[x],), node.outputs, name=node.name, version=OPSET)
        nodes.append(node)
    return replace(graph, nodes=tuple(nodes))


def _channel_factors(got: Any, want: Array) -> Array:
    """What to multiply `got` by if its channels are those of `want` with a factor each, or 1."""
    best: Array = np.ones((), np.float32)
    if not are_alike(got, want):
        return best
    got, want = got.astype(float), want.astype(float)
    with np.errstate(all="ignore"):
        least = np.linalg.norm(got - want) / 2
        for axis in sorted(range(1, want.ndim), key=want.shape.__getitem__):
            others = tuple(other for other in range(want.ndim) if other != axis)
            both, own = ((got * each).sum(others, keepdims=True) for each in (want, got))
            factors = np.nan_to_num(both / own, nan=1).clip(1 / _LARGEST_FACTOR, _LARGEST_FACTOR)
            is_spread = abs(np.log(factors)).sum() > _LEAST_SPREAD * np.count_nonzero(own)
            if is_spread and (error := np.linalg.norm(got * factors - want)) < least:
                best, least = factors.astype(np.float32), error / 2
    return best


def _float_names(graph: Graph, integers: Value) -> list[str]:
    writer = graph.producer(integers)
    before = [writer.input(0).name] if writer and is_quantize(writer) else []
    return before + [node.output.name for node in graph.consumers(integers) if is_dequantize(node)]


def _is_fixed_clip(node: Node) -> bool:
    return node.is_op("Relu", "Clip") and all(v.constant is not None for v in node.reads[1:])


def _is_undone(graph: Graph, quantize: Node) -> bool:
    """Whether all that reads its integers turns them back into what they stand for."""
    try:
        return not graph.is_output(quantize.output) and all(
            is_dequantize(node)
            and Quantization.of(node) == Quantization.of(quantize)
            and node.output.dtype == quantize.input(0).dtype
            for node in graph.consumers(quantize.output)
        )
    except Unsupported:
        return False

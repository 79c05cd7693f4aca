"""Matrix products whose weights are in QNN's low-power block quantization."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from ort_core.provider import Graph, Node, Unit, Unsupported, Value
from ort_core.provider.qdq import QdqUnit, Quantization, Quantized, is_dequantize, is_quantize
from ort_qnn.network.block_expansion import BlockExpansion

_MAX_FACTOR = 16  # of a block of 4-bit weights, which then still fit 8 bits


def block_expansion_units(graph: Graph) -> Iterator[Unit]:
    """The 4-bit weights have a scale for each block, and those scales are quantized in turn."""
    for target in graph.nodes:
        if target.is_op("Gemm", "MatMul"):
            with suppress(Unsupported):
                yield from _block_expansion_unit(graph, target)


def _block_expansion_unit(graph: Graph, target: Node) -> Iterator[Unit]:
    before = [graph.producer(value) for value in target.inputs]
    source, weights, after = before[0], before[1], graph.only_consumer(target.output)
    if not (source and weights and after and is_quantize(after)):
        return
    scales = graph.producer(weights.optional_input(1))
    readers = [node for node in before if node]
    if not scales or not all(map(is_dequantize, [scales, *readers])):
        return
    channel_axis = 0 if target.attributes.get("transB") else 1
    encoding = _block_expansion(weights, scales, channel_axis)
    integers, members = _weight_integers(graph, weights, scales)
    quantized = {node.output: Quantized.of(node) for node in readers if node is not weights}
    quantized[weights.output] = Quantized(integers, encoding, weights)
    quantized[target.output] = Quantized.of(after)
    yield QdqUnit.around(target, quantized, (scales, *members, *readers, target, after))


def _block_expansion(weights: Node, scales: Node, channel_axis: int) -> BlockExpansion:
    channels, factors = Quantization.of(scales), scales.input(0).array
    integers, zero_point = weights.input(0), weights.optional_input(2)
    fits = (
        integers.dtype.name == "int4"
        and integers.rank == factors.ndim == 2
        and weights.attributes["axis"] % 2 != channel_axis == channels.axis
        and integers.shape[1 - channel_axis]
        == factors.shape[1 - channel_axis] * weights.attributes.get("block_size", 0)
        and not (zero_point and zero_point.array.astype(np.int8).any())
        and not channels.zero_point.any()
        and 1 <= factors.min() <= factors.max() <= _MAX_FACTOR
    )
    if not fits:
        raise Unsupported("these are not low-power blocks")
    zeros = np.zeros(channels.scale.shape, np.int8)
    by_channel = factors.astype(np.uint8).T if channel_axis else factors.astype(np.uint8)
    return BlockExpansion(channels.scale, zeros, channel_axis, factors=by_channel)


def _weight_integers(graph: Graph, weights: Node, scales: Node) -> tuple[Value, list[Node]]:
    """Exporters may leave the weights as floats, behind a QuantizeLinear."""
    quantize = graph.producer(weights.input(0))
    if quantize is None:
        return Value.of(weights.input(0).array.astype(np.int8)), []
    own_scales = graph.producer(quantize.optional_input(1))
    zero_point = quantize.optional_input(2)
    same = all(quantize.attributes.get(k) == weights.attributes[k] for k in ("axis", "block_size"))
    if not (is_quantize(quantize) and same and own_scales and own_scales.inputs == scales.inputs):
        raise Unsupported("the weights are not constants")
    if zero_point and zero_point.array.astype(np.int8).any():
        raise Unsupported("the weights are not symmetric")
    steps = Quantization.of(scales).dequantize(scales.input(0).array)
    steps = steps.repeat(weights.attributes["block_size"], weights.attributes["axis"])
    integers = np.rint(quantize.input(0).array / steps).clip(-8, 7)
    return Value.of(integers.astype(np.int8)), [own_scales, quantize]

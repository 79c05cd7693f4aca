"""Pairs of quantization nodes that QNN has one op for."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from ort_core.provider import Graph, Node, Unit, Unsupported, Value
from ort_core.provider.qdq import QdqUnit, Quantization, Quantized, is_dequantize, is_quantize
from ort_qnn.network.dtypes import whole_numbers


def conversion_units(graph: Graph) -> Iterator[Unit]:
    """A QuantizeLinear after a DequantizeLinear, or after a Cast from bytes, is one Convert."""
    for last in filter(is_quantize, graph.nodes):
        first = graph.producer(last.input(0))
        with suppress(Unsupported):
            if first and (encoding := _source_encoding(first)):
                x, y = first.output, Value(last.output.name, first.output.type)
                sides = {x: Quantized(first.input(0), encoding, first), y: Quantized.of(last)}
                identity = Node("Identity", (x,), (y,), name=last.name)
                yield QdqUnit.around(identity, sides, (first, last))


def _source_encoding(node: Node) -> Quantization | None:
    if node.is_op("Cast") and node.input(0).dtype == np.uint8:
        return whole_numbers(node.input(0).dtype)
    return Quantization.of(node) if is_dequantize(node) else None

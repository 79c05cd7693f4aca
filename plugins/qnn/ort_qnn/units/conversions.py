"""Pairs of quantization nodes that QNN has one op for."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from ort_core.provider import Graph, Node, Unit, Unsupported
from ort_core.provider.qdq import Quantization, is_dequantize, is_quantize
from ort_qnn.lowering import Encodings, quantized_node
from ort_qnn.network.dtypes import whole_numbers


def conversion_units(graph: Graph) -> Iterator[Unit]:
    """A QuantizeLinear after a DequantizeLinear, or after a Cast from bytes, is one Convert."""
    for last in filter(is_quantize, graph.nodes):
        first = graph.producer(last.input(0))
        with suppress(Unsupported):
            if first and (encoding := _source_encoding(first)):
                identity = Node("Identity", (), (), name=last.name)
                encodings = Encodings([encoding], [Quantization.of(last)])
                node = quantized_node(identity, first.inputs[:1], last.outputs, encodings)
                yield Unit(node, (first, last))


def _source_encoding(node: Node) -> Quantization | None:
    if node.is_op("Cast") and node.input(0).dtype == np.uint8:
        return whole_numbers(node.input(0).dtype)
    return Quantization.of(node) if is_dequantize(node) else None

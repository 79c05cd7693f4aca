"""Putting QuantizeLinear and DequantizeLinear around nodes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from ort_core.graph.nodes import Graph, Node, Value
from ort_core.graph.types import Array, TensorType
from ort_core.passes.qdq import Quantization
from ort_core.quantize.encodings import Encodings
from ort_core.quantize.masks import after_products, masked_values, with_small_masks
from ort_core.quantize.op_kinds import has_weights, operands


@dataclass(frozen=True)
class Weights:
    """A product's integers, in the shape of its float weights, and the bias that goes with them."""

    integers: Array
    quantization: Quantization
    bias: Array

    def in_float(self, product: Node) -> Node:
        """`product` with the floats that these stand for."""
        x, w, bias = product.reads
        reals = Value.of(self.quantization.dequantize(self.integers.astype(np.int8)), name=w.name)
        return replace(product, inputs=(x, reals, Value.of(self.bias, name=bias.name)))


def with_qdq(
    encodings: Encodings, chosen: Mapping[Node, int], weights: Mapping[Node, Weights]
) -> Graph:
    """The graph with the `chosen` bits for each unit. Products not in `weights` keep float ones.

    Nodes keep their names, and so do values, as the outputs of DequantizeLinear.
    """
    coverage, writer = encodings.coverage, _Writer(encodings)
    widths, depths = coverage.widths(chosen), masked_values(coverage.graph, {})
    joined, scores = {unit.output for unit in coverage.clips}, after_products(coverage.graph)
    for node in coverage.graph.nodes:
        if (bits := widths.get(node)) is None:
            writer.nodes += with_small_masks(node, depths, scores)
            continue
        if node in encodings.bodies:
            writer.nodes.append(encodings.bodies[node](bits))
            continue
        given = [node.input(0)] if has_weights(node) else operands(node)
        reads = {value: writer.read(value, bits) for value in given if value not in joined}
        inputs = [value and reads.get(value, value) for value in node.inputs]
        if node in weights:
            inputs[1:] = writer.weights(node, weights[node], encodings.of(node.input(0), bits))
        writer.write(replace(node, inputs=tuple(inputs)), bits)
    return Graph.pruned(coverage.graph.inputs, coverage.graph.outputs, writer.nodes)


class _Writer:
    def __init__(self, encodings: Encodings) -> None:
        self.nodes: list[Node] = []
        self._encodings = encodings
        self._rounded: dict[tuple[Value, int], Value] = {}

    def read(self, value: Value, bits: int) -> Value:
        """`value` as the output of a DequantizeLinear from so many bits."""
        if (value, bits) not in self._rounded:
            encoding = self._encodings.of(value, bits)
            result = Value(f"{value.name}/rounded{bits}", value.type)
            if value.constant is None:
                self._round(value, encoding, result)
            else:
                self._dequantize(Value.of(encoding.quantize(value.array)), encoding, result)
            self._rounded[value, bits] = result
        return self._rounded[value, bits]

    def write(self, node: Node, bits: int) -> None:
        results = [value for value in node.outputs if value in self._encodings.coverage.roots]
        exact = {value: Value(f"{value.name}/exact", value.type) for value in results}
        self.nodes.append(node.substituted(exact))
        for value in results:
            self._round(exact[value], self._encodings.of(value, bits), value)
            self._rounded[value, bits] = value

    def weights(self, product: Node, weights: Weights, x: Quantization) -> list[Value]:
        """The bias is in the units of the products, as devices add it."""
        _, w, bias = product.reads
        scale = np.asarray(x.scale * weights.quantization.scale)
        units = Quantization(scale, np.zeros(scale.shape, np.int32), 0 if scale.ndim else None)
        results = [Value(value.name, value.type) for value in (w, bias)]
        self._dequantize(Value.of(weights.integers), weights.quantization, results[0])
        self._dequantize(Value.of(units.quantize(weights.bias)), units, results[1])
        return results

    def _round(self, source: Value, encoding: Quantization, result: Value) -> None:
        shape = source.shape if source.has_shape else None
        integers = Value(f"{result.name}/quantized", TensorType(encoding.dtype, shape))
        parameters = _parameters(encoding, result.name)
        self._append("QuantizeLinear", (source, *parameters), integers, encoding)
        self._append("DequantizeLinear", (integers, *parameters), result, encoding)

    def _dequantize(self, integers: Value, encoding: Quantization, result: Value) -> None:
        integers = replace(integers, name=f"{result.name}/quantized")
        inputs = (integers, *_parameters(encoding, result.name))
        self._append("DequantizeLinear", inputs, result, encoding)

    def _append(
        self, op_type: str, inputs: tuple[Value, ...], output: Value, encoding: Quantization
    ) -> None:
        version = 13 if encoding.dtype.name in ("int8", "uint8", "int32") else 21
        attributes = {} if encoding.axis is None else {"axis": encoding.axis}
        name = f"{output.name}/{op_type}"
        self.nodes.append(Node(op_type, inputs, (output,), attributes, name, version=version))


def _parameters(encoding: Quantization, name: str) -> tuple[Value, Value]:
    scale = Value.of(encoding.scale, name=f"{name}/scale")
    return scale, Value.of(encoding.zero_point, name=f"{name}/zero_point")

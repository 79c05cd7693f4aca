"""Floats that cannot overflow whatever the inputs, since a norm or a share and weights bound them.

They need no watch in a run.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ort_core.provider import Graph, Node, Value
from ort_qnn.network.dtypes import LARGEST

BOUNDED = ("Cos", "HardSigmoid", "Sigmoid", "Sin", "Softmax", "Tanh")  # by 1
_NORMS = ("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization")
_SHRINKING = {"Abs", "Expand", "Flatten", "Gather", "Gelu", "HardSwish", "Identity", "Neg", "Relu"}
_SHRINKING |= {"Reshape", "Slice", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"}
_MOST = LARGEST / 2  # with room for rounding


def bounded_floats(graph: Graph, nodes: Sequence[Node]) -> dict[Value, float]:
    """The most that each can be in magnitude. `nodes` are those of the graph's units."""
    bounds = _Bounds(graph)
    for node in nodes:
        is_float = node.output.has_dtype and node.output.dtype.kind == "f"
        if is_float and node.domain in ("", "com.microsoft"):
            bounds.add(node)
    return bounds.peaks


class _Bounds:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.peaks: dict[Value, float] = {}
        self._normalized: set[Value] = set()  # whose bound holds for the length of a row too

    def add(self, node: Node) -> None:
        if (peak := self._result(node)) <= _MOST:
            self.peaks[node.output] = peak
            if node.op_type in _NORMS:
                self._normalized.add(node.output)

    def _result(self, node: Node) -> float:
        if node.op_type in BOUNDED:
            return 1
        if node.op_type in _SHRINKING:
            return self.peaks.get(node.input(0), math.inf)
        if node.op_type in _NORMS:
            x, scale, *bias = node.reads
            width = math.prod(x.fixed_shape[node.attributes.get("axis", -1) :])
            return math.sqrt(width) * sum(map(self._peak, [scale, *bias]))
        if node.op_type in ("Add", "Mul", "Sub"):
            a, b = map(self._peak, node.reads)
            return a * b if node.op_type == "Mul" else a + b
        if node.op_type in ("FusedMatMul", "Gemm", "MatMul") and node.input(0) in self.peaks:
            return self._affine(node)
        return math.inf

    def _affine(self, node: Node) -> float:
        (a, b, *bias), given = node.reads, node.attributes
        if any(given.get(name) for name in ("transA", "transBatchA", "transBatchB")):
            return math.inf
        alpha, beta = (abs(float(given.get(name, 1))) for name in ("alpha", "beta"))
        product = self._product(a, b, given.get("transB", 0))
        return max(alpha, 1) * product + beta * sum(map(self._peak, bias))

    def _product(self, a: Value, b: Value, is_transposed: int) -> float:
        """By the lengths of a row and a column. That holds for each partial sum too."""
        source = self._graph.producer(a)
        if source and source.is_op("Softmax") and source.attributes["axis"] in (-1, a.rank - 1):
            return self._peak(b)
        root = math.sqrt(a.fixed_shape[-1])
        row = self.peaks[a] * (1 if a in self._normalized else root)
        if b.constant is None or b.rank != 2:
            return row * root * self._peak(b)
        columns = (b.array.T if is_transposed else b.array).astype(np.float32, copy=False)
        return row * math.sqrt(np.einsum("ij,ij->j", columns, columns).max())

    def _peak(self, value: Value) -> float:
        if value.constant is None:
            return self.peaks.get(value, math.inf)
        return float(abs(value.array).max(initial=0))

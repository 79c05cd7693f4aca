"""MatMulNBits, as ONNX's own DequantizeLinear in blocks, so that the weights stay integers."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import ml_dtypes
import numpy as np

from ort_core.errors import Unsupported
from ort_core.graph.nodes import Value
from ort_core.passes.decompositions.shorthand import plus, reshaped
from ort_core.passes.decompositions.table import MICROSOFT, decompositions
from ort_core.shapes.blocks import block_weights

if TYPE_CHECKING:
    from ort_core.passes.builder import GraphBuilder


@decompositions.register("MatMulNBits", domain=MICROSOFT)
def matmul_n_bits(
    g: GraphBuilder,
    a: Value,
    b: Value,
    scales: Value,
    zero_points: Value | None = None,
    groups: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    weight_prepacked: int = 0,
) -> Value:
    """The integers are uint4, or uint8 for 8 bits: a provider takes them only if it knows those."""
    if bits not in (2, 4, 8) or weight_prepacked or groups:
        raise Unsupported("its weights are not plain blocks of 2, 4 or 8 bits")
    given = None if zero_points is None else zero_points.array
    blocks = block_weights(b.array, scales.array, given, K=K, N=N, block_size=block_size, bits=bits)
    dtype = np.uint8 if bits == 8 else ml_dtypes.uint4
    levels = blocks.levels().reshape(N, -1)[:, :K].T.view(dtype)
    steps = g.constant(blocks.scales.T)
    dequantized = partial(g.op, "DequantizeLinear", axis=0, block_size=block_size)
    if blocks.zeros.dtype == np.uint8:
        zeros = g.constant(blocks.zeros.T.view(dtype))
        weights = dequantized(g.constant(levels), steps, zeros)
    else:  # ONNX has no zero points that are floats
        whole = dequantized(g.constant(levels), steps)
        ones = g.constant(np.broadcast_to(np.uint8(1), levels.shape).view(dtype))
        offsets = g.constant(blocks.zeros.T * blocks.scales.T, like=scales)
        weights = g.op("Sub", whole, dequantized(ones, offsets))
    return plus(g, g.op("MatMul", a, weights), bias and reshaped(g, bias, N))

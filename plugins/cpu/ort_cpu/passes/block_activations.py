"""Quantizing the activations of a product with block-quantized weights, where the model allows."""

from __future__ import annotations

import math
from dataclasses import dataclass

from ort_core.provider import Value
from ort_core.provider.loops import BlockDense, LoopOp, Rewriter
from ort_cpu.codegen.values import F32, U8
from ort_cpu.kernels.quantizing import BLOCK_TRAILER


@dataclass(frozen=True)
class QuantizeBlocks(LoopOp):
    """`a` as bytes: for each block of `size` along its last axis, the levels and a trailer."""

    size: int
    merges_if_equal = True


def quantize_activations(b: Rewriter, op: BlockDense, a: Value) -> Value | None:
    if not op.may_quantize:
        return None
    depth, size = op.weights.depth, op.weights.packed.shape[2] * 8 // op.weights.bits
    if depth % size:
        a = b.pad(a, [*[(0, 0)] * (a.rank - 1), (0, -depth % size)], b.constant(0, F32))
    shape = (*a.shape[:-1], math.ceil(depth / size) * (size + BLOCK_TRAILER))
    return b.emit(op, [b.emit(QuantizeBlocks(size), [a], U8, shape)], F32, b.shape)

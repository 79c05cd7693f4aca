"""Products by weights of a few bits, with a scale for each block."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from ort_core.provider import BuildContext, Node, Unsupported
from ort_core.provider.qdq import BlockWeights, block_weights
from ort_qnn.builders.matrices import matmul
from ort_qnn.builders.registry import MICROSOFT, ops
from ort_qnn.network.dtypes import FLOAT32, SMALLEST_NORMAL
from ort_qnn.network.emitter import Emitter
from ort_qnn.network.float_blocks import FloatBlocks
from ort_qnn.network.ops import Op, Parameter, Tensor

_FLOAT16 = np.dtype(np.float16)
_LEAST_COLUMNS = 32  # the HTP can give zeros for fewer


@ops.lowering("MatMulNBits", domain=MICROSOFT)
def matmul_n_bits(
    g: Emitter,
    a: Tensor,
    _packed: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    groups: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    node: Node,
    context: BuildContext,
    K: int,
    N: int,
    bits: int = 4,
    block_size: int,
) -> Tensor:
    """Weights that the library does not take in their own bits are expanded on the host."""
    if groups or a.encoding or bits not in (2, 4, 8):
        raise Unsupported("QNN takes it only in float, with 2, 4 or 8 bits and blocks in order")
    zeros = None if zero_points is None else node.input(3).array
    layout = {"K": K, "N": N, "block_size": block_size, "bits": bits}
    blocks = block_weights(node.input(1).array, scales.array, zeros, **layout)
    has_scales = abs(blocks.scales).max() >= SMALLEST_NORMAL
    if g.is_half(a) and K % block_size == 0 and N >= _LEAST_COLUMNS and has_scales:
        with suppress(Unsupported):
            y = _narrow_product(g, a, blocks, context)
            return g.binary("Add", y, bias) if bias else y
    return matmul(g, a, Tensor.of(blocks.dequantized().astype(a.dtype, copy=False).T), bias)


def _narrow_product(g: Emitter, a: Tensor, blocks: BlockWeights, context: BuildContext) -> Tensor:
    """A convolution of float16, as in Qualcomm's own provider. The HTP's MatMul crashes."""
    middle, levels = 1 << (blocks.bits - 1), blocks.levels()
    columns, depth, rows = len(levels), blocks.depth, a.size // blocks.depth
    signed = (levels - np.uint8(middle)).view(np.int8).reshape(columns, depth)
    zeros = blocks.zeros.astype(FLOAT32) - middle
    encoding = FloatBlocks(blocks.scales, zeros, 2, levels.shape[2], bits=blocks.bits)
    weights = Tensor.of(signed.T[None, None], encoding)
    x, y = (Tensor(_FLOAT16, (1, 1, rows, size)) for size in (depth, columns))
    form: dict[str, Parameter] = {"stride": [1, 1], "pad_amount": np.zeros((2, 2), np.uint32)}
    context.provider.validator.check(Op("Conv2d", (x, weights), (y,), form))
    g.emit("Conv2d", [g.cast(g.reshape(a, x.shape), _FLOAT16), weights], y, **form)
    return g.reshape(g.cast(y, a.dtype), (*a.shape[:-1], columns))

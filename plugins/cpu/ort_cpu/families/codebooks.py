"""MatMulBnb4, whose levels are positions in a table of 16 values."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ort_core.provider import Unsupported, Value
from ort_core.provider.loops import FusibleOp, Translator, dense
from ort_core.provider.qdq import BlockWeights, block_weights
from ort_cpu.array.contrib.blocks import CODEBOOKS, bnb4_weights
from ort_cpu.array.registry import MICROSOFT
from ort_cpu.codegen.function import Function
from ort_cpu.codegen.values import F32, U8, Val
from ort_cpu.families.table import translations
from ort_cpu.kernels.blocks import BlockLayout, Dequantize
from ort_cpu.lowering.blocks import pack_blocks
from ort_cpu.lowering.builder import RegionBuilder, lowering
from ort_cpu.lowering.epilogues import Results
from ort_cpu.lowering.loops import dense_along
from ort_cpu.lowering.packing import choose_tile, exact_storage
from ort_cpu.lowering.products import add_product
from ort_cpu.lowering.views import View


@dataclass(frozen=True)
class CodedDenseOp(FusibleOp):
    """`a` times `weights` whose levels are the codes of a table."""

    weights: BlockWeights
    quant_type: int


@translations.register("MatMulBnb4", domain=MICROSOFT)
def matmul_bnb4(
    t: Translator,
    a: Value,
    b: Value,
    scales: Value,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    transB: int = 1,
) -> Value:
    if a.dtype != F32 or b.dtype != U8 or quant_type not in (0, 1) or min(K, N, block_size) < 1:
        raise Unsupported("it does not take float32 and bytes of FP4 or NF4")
    if not transB or K % block_size or block_size % 8:  # blocks then reach across columns
        matrix = bnb4_weights(b.array, scales.array, CODEBOOKS[quant_type], block_size, N * K)
        return dense(t, a, matrix.reshape(N, K).T if transB else matrix.reshape(N, K))
    lowest_first = b.array << 4 | b.array >> 4
    weights = block_weights(lowest_first, scales.array, None, K=K, N=N, block_size=block_size)
    return t.emit(CodedDenseOp(weights=weights, quant_type=quant_type), [a], F32, t.shape)


@lowering(CodedDenseOp)
def coded_dense(region: RegionBuilder, op: CodedDenseOp, a: Value) -> View:
    target, (columns, _, block_bytes) = region.target, op.weights.packed.shape
    tile, scales = choose_tile(target, columns), np.ascontiguousarray(op.weights.scales, F32)
    layout = BlockLayout(2 * block_bytes, 4, exact_storage(target, scales), True)
    packed = pack_blocks(op.weights, scales, layout, tile.vectors * target.lanes)
    add_product(
        region,
        tile,
        dense_along(region, region.view(a), -1),
        region.constant(packed, keep=False),
        Results.of(region, range(a.rank)),
        unpacking=Decode(layout, tile.vectors, tuple(CODEBOOKS[op.quant_type].tolist())),
    )
    return region.output()


@dataclass(frozen=True)
class Decode(Dequantize):
    codebook: tuple[float, ...]

    def write(self, f: Function) -> None:
        source, blocks = f.pointer_parameter(U8), f.integer_parameter()
        out, table = f.pointer_parameter(F32), f.array(16, F32)
        layout, width, vectors = self.layout, self.vectors * f.lanes, range(self.vectors)
        table.store(values := f.vector(self.codebook, F32))

        def looked_up(codes: Val) -> Val:
            if f.lanes == 16:
                return f.intrinsic("x86.avx512.permvar.sf.512", values, values, codes)
            return table.gather(codes & 15)

        with f.loop(blocks) as number:
            block = source + number * layout.bytes(width)
            scales = [layout.scale(f, block, vector, self.vectors) for vector in vectors]
            with f.loop(layout.size // 8) as octet:
                rows = out + (number * layout.size + octet * 8) * width
                for quad in range(2):
                    words = layout.levels(f, block + octet * (4 * width), quad, self.vectors)
                    for byte in range(4):
                        for vector in vectors:
                            weight = looked_up(words[vector] >> 8 * byte) * scales[vector]
                            (rows + ((4 * quad + byte) * width + vector * f.lanes)).store(weight)

"""MatMulBnb4, whose levels are positions in a table of 16 values."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from ort_core.provider import Unsupported, Value
from ort_core.provider.loops import FusibleOp, Translator, dense
from ort_core.provider.qdq import BlockWeights, block_weights
from ort_cpu.arithmetic.block_floats import Dequantized
from ort_cpu.arithmetic.block_layout import BlockLayout
from ort_cpu.arithmetic.panels import panel_vectors
from ort_cpu.array.contrib.block_products import CODEBOOKS, bnb4_weights
from ort_cpu.array.registry import MICROSOFT
from ort_cpu.codegen.function import Function
from ort_cpu.codegen.values import F32, U8, Val
from ort_cpu.families.table import translations
from ort_cpu.kernels.arithmetic import Operands
from ort_cpu.lowering.builder import RegionBuilder, lowering
from ort_cpu.lowering.loops import dense_along
from ort_cpu.lowering.products import add_dense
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
    operands = Operands(region.target, len(op.weights.packed), blocks=[op.weights])
    codebook = tuple(CODEBOOKS[op.quant_type].tolist())
    arithmetic = Decoded(region.target, panel_vectors(operands), BlockLayout.of(operands), codebook)
    return add_dense(region, arithmetic, dense_along(region, region.view(a), -1), operands)


@dataclass(frozen=True)
class Decoded(Dequantized):
    codebook: tuple[float, ...]

    @property
    def for_few_rows(self) -> None:
        return None

    def decoder(self, f: Function) -> Callable[[Val, Val], Val]:
        table = f.array(16, F32)
        table.store(values := f.vector(self.codebook, F32))
        if f.lanes == 16 and "avx512f" in f.target.features:
            return lambda codes, _: f.intrinsic("x86.avx512.permvar.sf.512", values, values, codes)
        return lambda codes, _: table.gather(codes & 15)

"""Planning products with block-quantized weights."""

from __future__ import annotations

from dataclasses import replace

from ort_core.provider import Value
from ort_core.provider.loops import BlockDense
from ort_core.provider.shapes import ceil_div, product
from ort_cpu.arithmetic.choice import choose_arithmetic
from ort_cpu.kernels.arithmetic import Operands
from ort_cpu.kernels.base import RuntimeArg, Work
from ort_cpu.kernels.quantizing import BlockQuantize
from ort_cpu.lowering.builder import RegionBuilder, lowering
from ort_cpu.lowering.loops import contiguous, dense_along
from ort_cpu.lowering.products import add_dense, with_rows
from ort_cpu.lowering.views import View
from ort_cpu.passes.block_activations import QuantizeBlocks

_ITEM_VALUES = 1024


@lowering(QuantizeBlocks)
def block_quantize(region: RegionBuilder, op: QuantizeBlocks, a: Value) -> View:
    size = op.size
    x, out = contiguous(region, region.view(a)), region.output()
    blocks, item_blocks = product(a.shape) // size, _ITEM_VALUES // size
    kernel = BlockQuantize(x.access(()), out.access(()), RuntimeArg(blocks), size, item_blocks)
    region.add(Work(kernel, ceil_div(blocks, item_blocks), blocks * (size // 2 + 10)))
    return out


@lowering(BlockDense)
def block_dense(region: RegionBuilder, op: BlockDense, a: Value) -> View:
    operands = Operands(region.target, len(op.weights.packed), a.dtype, blocks=[op.weights])
    operands = with_rows(region, operands, product(a.shape[:-1]))
    rows = replace(dense_along(region, region.view(a), -1), shape=(*a.shape[:-1], op.weights.depth))
    return add_dense(region, choose_arithmetic(operands), rows, operands)

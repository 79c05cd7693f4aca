"""Planning products with block-quantized weights, and packing those."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ort_core.provider import Array, Value
from ort_core.provider.loops import BlockDense
from ort_core.provider.qdq import BlockWeights
from ort_core.provider.shapes import ceil_div, product
from ort_cpu.codegen.values import F16, F32, U8, U16, U32
from ort_cpu.kernels.base import RuntimeArg, Work
from ort_cpu.kernels.blocks import BlockLayout, BlockQuantize, BlockTile, Dequantize
from ort_cpu.kernels.few_rows import LevelTile
from ort_cpu.lowering.builder import RegionBuilder, at_most, lowering
from ort_cpu.lowering.epilogues import Results
from ort_cpu.lowering.loops import contiguous, dense_along
from ort_cpu.lowering.packing import choose_tile, exact_storage
from ort_cpu.lowering.pairing import may_pair, pair_matrix
from ort_cpu.lowering.products import add_product
from ort_cpu.lowering.views import View
from ort_cpu.passes.block_activations import QuantizeBlocks

_ITEM_VALUES = 4096
_MOST_SURVEYED = 8 << 20  # bytes of weights, since they are all dequantized for that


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
    weights = op.weights
    target, (columns, blocks, block_bytes) = region.target, weights.packed.shape
    bits, scales = max(weights.bits, 4), np.ascontiguousarray(weights.scales, F32)
    tile, pairing = choose_tile(target, columns), None
    is_surveyed = a.dtype == F32 and weights.packed.nbytes <= _MOST_SURVEYED
    if is_surveyed and may_pair(region, tile, product(a.shape[:-1]), weights.depth, columns):
        pairing = pair_matrix(region, tile, weights.dequantized().T)
    is_symmetric = bool((weights.zeros == 1 << bits - 1).all())
    layout = BlockLayout(
        block_bytes * 8 // weights.bits, bits, exact_storage(target, scales), is_symmetric
    )
    rows = dense_along(region, region.view(a), -1)
    if a.dtype == U8:
        vectors = 2 if target.registers > 16 else 1
        lines = -(-layout.bytes(vectors * target.lanes) // 64)
        tile = BlockTile(6 if vectors == 2 else 4, vectors, prefetches=lines, layout=layout)
        rows, unpacking = replace(rows, shape=(*rows.shape[:-1], blocks)), None
    else:
        unpacking = Dequantize(layout, tile.vectors)
    panels = region.constant(
        pack_blocks(weights, scales, layout, tile.vectors * target.lanes), keep=False
    )
    results = Results.of(region, range(a.rank))
    few = LevelTile.of(target, layout, tile.vectors)
    has_whole_blocks = unpacking is not None and weights.depth % layout.size == 0
    is_few = at_most(product(a.shape[:-1]), few.rows) if has_whole_blocks else 0
    with region.only_if(is_few):
        add_product(region, few, rows, panels, results)
    with region.only_if(1 - is_few):
        add_product(region, tile, rows, panels, results, unpacking=unpacking, pairing=pairing)
    return region.output()


def pack_blocks(weights: BlockWeights, scales: Array, layout: BlockLayout, width: int) -> Array:
    columns, blocks, _ = weights.packed.shape

    def by_panel(array: Array) -> Array:
        """[columns, blocks, steps] as the bytes of [panels, blocks, steps, width]."""
        padded = (
            np.pad(array, [(0, -columns % width), (0, 0), (0, 0)]) if columns % width else array
        )
        ordered = padded.reshape(-1, width, *array.shape[1:]).transpose(0, 2, 3, 1)
        return np.ascontiguousarray(ordered).view(U8).reshape(len(ordered), blocks, -1)

    quads = np.ascontiguousarray(weights.levels()).view(U32)
    levels = quads[..., 0::2] | quads[..., 1::2] << 4 if layout.bits == 4 else quads
    if layout.scales != "float32":
        scales = (
            scales.astype(F16)
            if layout.scales == "float16"
            else (scales.view(U32) >> 16).astype(U16)
        )
    parts = [levels, scales[..., None], *[weights.zeros[..., None]] * (not layout.is_symmetric)]
    return np.concatenate(list(map(by_panel, parts)), axis=2)

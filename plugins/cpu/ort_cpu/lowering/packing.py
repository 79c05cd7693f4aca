"""Laying weights out as the micro-kernel reads them."""

from __future__ import annotations

import numpy as np

from ort_core.provider import Array
from ort_cpu.codegen.target import Target
from ort_cpu.codegen.values import F16, I8, U16, U32
from ort_cpu.kernels.tile import Storage, Tile, most_rows
from ort_cpu.runtime.memory import WeightStore

# The time that a column takes, by the vectors in a panel, for 32 and for 16 registers.
_SLOWNESS = {32: {4: 1.0, 3: 1.01, 2: 1.05, 1: 1.4}, 16: {2: 1.0, 3: 1.1, 1: 1.5}}
_NARROWED_FROM = 1 << 12  # weights: fewer than this stay in the cache anyway


def choose_tile(target: Target, columns: int, weights: Array | None = None) -> Tile:
    """The fastest tile for so many columns. Weights are stored in 16 bits only if that is exact."""

    def time(vectors: int) -> float:
        return -(-columns // (vectors * target.lanes)) * vectors * options[vectors]

    options = _SLOWNESS[target.registers]
    vectors = min(options, key=time)
    rows = most_rows(target, vectors)
    if weights is None:
        return Tile(rows, vectors)
    storage = exact_storage(target, weights, bfloat16=vectors % 2 == 0)
    lines = Tile(rows, vectors, storage).step_bytes(target.lanes) // 64
    return Tile(rows, vectors, storage, prefetches=min(max(lines, 1), 2))


def exact_storage(target: Target, weights: Array, bfloat16: bool = True) -> Storage:
    if weights.dtype in (I8, U16):
        return "int8" if weights.dtype == I8 else "bfloat16 pairs"
    if weights.size >= _NARROWED_FROM:
        parts = weights[:1], weights  # the first row settles most cases
        if bfloat16 and not any((part.view(U32) & 0xFFFF).any() for part in parts):
            return "bfloat16"
        with np.errstate(over="ignore"):
            if target.has_half and all((part.astype(F16) == part).all() for part in parts):
                return "float16"
    return "float32"


def pack_panels(
    store: WeightStore, tile: Tile, lanes: int, matrices: Array, inner: int = 0
) -> Array:
    """[..., depth, columns] as [..., panels, steps, columns of a panel, ...], padded with zeros.

    The last `inner` of the leading axes go inside the panel axis.
    """
    *batch, depth, columns = matrices.shape
    width, deep = tile.vectors * lanes, tile.step_depth
    if depth % deep or columns % width:
        padding = [(0, 0)] * len(batch) + [(0, -depth % deep), (0, -columns % width)]
        matrices = np.pad(matrices, padding)
    steps, panels, rank = -(-depth // deep), -(-columns // width), len(batch)
    split = matrices.reshape(*batch, steps, deep, panels, width)
    outer = rank - inner
    ordered = split.transpose(
        *range(outer), rank + 2, *range(outer, rank), rank, rank + 3, rank + 1
    )
    if tile.storage == "bfloat16":
        halves = ordered.view(U32).reshape(*ordered.shape[:-2], tile.vectors // 2, 2, lanes)
        packed = store.empty(halves[..., 0, :].shape, U32)
        np.right_shift(halves[..., 0, :], 16, out=packed)
        packed |= halves[..., 1, :]
        return packed.view(U16)
    packed = store.empty(ordered.shape, F16 if tile.storage == "float16" else ordered.dtype)
    packed[...] = ordered
    return packed

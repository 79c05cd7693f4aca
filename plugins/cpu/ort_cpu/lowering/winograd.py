"""Planning convolutions by Winograd's method."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ort_core.provider import Array, Value
from ort_core.provider.shapes import Dim, ceil_div, max_dim, min_dim, product
from ort_cpu.arithmetic.choice import choose_arithmetic
from ort_cpu.arithmetic.magnitudes import channel_scales
from ort_cpu.arithmetic.paired_bounds import equalizing_scales, pair_points, pattern_for
from ort_cpu.codegen.values import F32, I16, U8
from ort_cpu.kernels.arithmetic import Arithmetic, Operands
from ort_cpu.kernels.base import Access, Pointer, RuntimeArg, Work
from ort_cpu.kernels.plain_sums import PlainSums
from ort_cpu.kernels.product import column_unit
from ort_cpu.kernels.tile import Tile
from ort_cpu.kernels.winograd import (
    ALL_PHASES,
    INPUTS,
    OUTPUTS,
    PRODUCTS,
    Division,
    Stages,
    TileOutputs,
    Winograd,
    row_length,
)
from ort_cpu.kernels.winograd_compact import CompactWinograd
from ort_cpu.kernels.winograd_exact import Exact
from ort_cpu.kernels.winograd_rounded import Rounded
from ort_cpu.lowering.builder import RegionBuilder, at_most, lowering
from ort_cpu.lowering.convolution import conv, filter_operands
from ort_cpu.lowering.epilogues import Results
from ort_cpu.lowering.products import packed, with_slack
from ort_cpu.lowering.views import View
from ort_cpu.lowering.windows import pixels_of
from ort_cpu.lowering.winograd_bounds import plan_check
from ort_cpu.passes.padding import channels_last
from ort_cpu.passes.winograd import Method, WinogradConvolution
from ort_cpu.runtime.memory import WeightStore

_FAINT = 1 / 16  # of a channel's weights, beside the strongest channel's
_SUM_BYTES = 900 << 10  # of a block of tiles whose filters are transformed in the run
_LEAST_PAIRED, _PAIRED_TILES = (128, 192), 80  # filters and depth; and of a block
_SERIAL_COLUMNS = 512  # BLAS gives more to threads, which then spin on the cores that LLVM needs
_FEW_TILES = 12  # for each thread, below which a step has one phase
_TRANSFORMED_BYTES = 420 << 10  # of a block of tiles, kept in the second-level cache


@lowering(WinogradConvolution)
def winograd(region: RegionBuilder, op: WinogradConvolution, x: Value) -> View:
    """The direct way takes a run with few outputs."""
    is_short: Dim = 0
    if not all(isinstance(axis.output, int) for axis in op.axes):
        is_short = at_most(product(axis.output for axis in op.axes), op.method.fewest_outputs)
        with region.only_if(is_short):
            conv(region, op, x, is_fallback=True)
    with region.only_if(1 - is_short):
        _add_steps(region, op, x)
    return region.output()


@dataclass(frozen=True)
class _Form:
    """How the filters are stored, and the kernel for that. `fitting` tiles suit the cache.

    Paired products have filters of one size, which `inverse_scales` undo. They scale the inputs of
    each point to the filters' size there, which is `rms` for each filter as it was, and each point.
    """

    kind: Callable[..., Winograd]
    arithmetic: Arithmetic
    weights: Access
    fitting: int
    inverse_scales: Pointer | None = None
    rms: Array | None = None


def _add_steps(region: RegionBuilder, op: WinogradConvolution, x: Value) -> None:
    weights, method, groups = op.weights, op.method, op.group
    pixels = with_slack(region, pixels_of(region, x))
    results = Results.of(region, channels_last(x.rank))
    filters, channels = len(weights) // groups, weights.shape[1]
    if x.rank == 3:
        pixels, results = _as_one_row(pixels), results.changed(_as_one_row)
    images, height, width, _ = results.views[-1].shape
    down, across, dilations = method.down, method.across, (1, *method.dilations)[-2:]
    per_image = product(method.tiles([axis.output for axis in op.axes])) * math.prod(dilations)
    tiles = max_dim(images * per_image - (method.tap_groups - 1), 0)
    dtype = I16 if across.is_whole else F32
    plain = choose_arithmetic(Operands(region.target, filters, dtype))
    operands = replace(filter_operands(region.target, weights, groups, channels), dtype=dtype)
    stored, window = choose_arithmetic(operands), (1, *weights.shape[2:])[-2:]

    def direct_weights() -> Access:
        direct = packed(region, stored, operands, is_seldom_read=not method.is_compact)
        return direct.access(direct.strides[1:])

    if method.is_compact:
        kind = partial(CompactWinograd, stored=stored, span=window[1])
        fitting = _SUM_BYTES // (4 * method.points * plain.columns)
        form = _Form(kind, plain, direct_weights(), fitting)
    else:
        form = _transformed(region, plain, weights, method, groups, tiles)
    panels, rows = -(-filters // plain.columns), form.arithmetic.height
    threads = _threads_for_a_group(region.threads, groups)
    most = min(max(form.fitting // rows, 3), 16) * rows
    tile_block, panel_block = _blocks(tiles, panels, most, rows, threads)
    arithmetic = form.arithmetic.for_blocks_of(tile_block)
    stages: Stages = Exact(down, across, channels, plain.columns)
    if not across.is_whole:
        biases = np.zeros(len(weights), F32) if op.biases is None else op.biases
        tap_strides = tuple(4 * d * s for d, s in zip(dilations, pixels.strides[1:3], strict=True))
        stages = Rounded(
            down,
            across,
            channels,
            plain.columns,
            panels,
            plan_check(region, arithmetic, weights, biases, method, groups, form.rms),
            PlainSums(Tile.of(stored), channels, window, tap_strides, op.are_padded),
            direct_weights(),
            form.inverse_scales,
        )
    kernel = form.kind(
        arithmetic,
        replace(Tile.of(plain), prefetches=2, accumulates=method.is_compact),
        stages,
        pixels.access(),
        form.weights,
        images,
        height,
        width,
        filters,
        tile_block,
        Division(ALL_PHASES, tile_block, panel_block, method.points),
        None,
        method.points,
        row_length(arithmetic, channels, method.tap_groups),
        method.tap_groups,
        dilations,
        groups,
        TileOutputs(
            results.epilogue().parameterized(),
            tuple(map(RuntimeArg, dilations)),
            arithmetic.sum_dtype,
            down.outputs,
            across.outputs,
            plain.columns,
            column_unit(plain, filters),
        ),
    )
    vectors = groups * panels * plain.vectors
    cycles = tiles * method.points * (kernel.steps * method.tap_groups + 16) * vectors // 2
    is_phased: Dim = 0
    if groups == 1 and not method.is_compact:
        is_phased = at_most(tiles, _FEW_TILES * threads) * (1 - at_most(threads, 2))
    phased = replace(
        kernel,
        arithmetic=form.arithmetic.for_blocks_of(tile_block * (1 - is_phased)),
        tile_block=max_dim(min_dim(tiles, _FEW_TILES * threads), 1),
    )
    shared = region.temporary(U8, (phased.shared_bytes() * is_phased,)).address

    def add(kernel: Winograd, division: Division, cycles: Dim, scratch: Dim) -> None:
        items = ceil_div(tiles, kernel.tile_block) * ceil_div(kernel.tile_block, division.tiles)
        items *= groups * ceil_div(panels, division.panels) * (method.points // division.points)
        # As arguments, so that all the steps have one kernel.
        given = Division(*map(RuntimeArg, vars(division).values()))
        block = RuntimeArg(kernel.tile_block)
        kernel = replace(kernel, tile_block=block, division=given, shared=shared)
        region.add(Work(kernel, items, cycles, scratch))

    with region.only_if(1 - is_phased):
        add(kernel, kernel.division, cycles, kernel.scratch_bytes())
    with region.only_if(is_phased):
        for division, share in _phases(phased, panels, threads):
            add(phased, division, cycles // share, phased.own_bytes)


def _phases(kernel: Winograd, panels: int, threads: Dim) -> list[tuple[Division, int]]:
    """Few tiles take a step for each phase, so that no input is transformed twice and no filter is
    read twice. Each comes with a divisor for the cycles.
    """
    tiles, points, rows = kernel.tile_block, kernel.points, kernel.tile.rows
    few = ceil_div(tiles, 4 * threads)
    multiplied = ceil_div(tiles, rows * ceil_div(4 * threads, panels * points)) * rows
    return [
        (Division(INPUTS, few, panels, points), 8),
        (Division(PRODUCTS, multiplied, 1, 1), 1),
        (Division(OUTPUTS, few, 1, points), 8),
    ]


def _transformed(
    region: RegionBuilder,
    plain: Arithmetic,
    weights: Array,
    method: Method,
    groups: int,
    tiles: Dim,
) -> _Form:
    """Pairing pays only for wide layers with few points, which are those along one axis."""
    width, (filters, channels) = plain.columns, weights.shape[:2]
    depth, words = channels * method.tap_groups, channels // plain.step_depth + width
    fitting = min(_TRANSFORMED_BYTES // (4 * method.points * words), 8 * plain.rows)
    is_wide = groups == 1 and filters >= _LEAST_PAIRED[0] and depth >= _LEAST_PAIRED[1]
    pays = is_wide and min(method.down.points, method.across.points) == 1
    pattern = pattern_for(plain, tiles, depth, filters) if pays and weights.dtype == F32 else None
    if pattern and channel_scales(weights.reshape(filters, channels, -1)).min() < _FAINT:
        pattern = None  # the check of paired sums heeds no such scales, and would often fail
    scales = np.ones(filters, F32)
    if pattern:
        by_filter = weights.reshape(filters, -1)
        scales = equalizing_scales(np.sqrt(np.einsum("fk,fk->f", by_filter, by_filter))).astype(F32)
    pack = partial(_transformed_panels, region.store, weights, scales, groups, method, plain)
    points = region.store.once(weights, (plain, groups, method.transforms, not pattern), pack)
    form = _Form(Winograd, plain, region.weights(points).access(), fitting)
    if not pattern:
        return form
    inverses = region.constant(np.pad(1 / scales, (0, -filters % width))).address
    form = replace(form, inverse_scales=inverses)
    if found := pair_points(plain, pattern, points, lambda table: region.constant(table).address):
        rms = found[1] / scales[:, None]
        return replace(form, arithmetic=found[0], fitting=_PAIRED_TILES, rms=rms)
    return form


def _threads_for_a_group(threads: Dim, groups: int) -> Dim:
    """Whole groups are shared first, if the threads get as many each."""
    return 1 + (threads - 1) * min_dim(max_dim(groups % threads, 0), 1) if groups > 1 else threads


def _blocks(tiles: Dim, panels: Dim, most: int, rows: int, threads: Dim) -> tuple[Dim, Dim]:
    """How many tiles, up to about `most`, and how many panels an item takes."""
    blocks = max_dim(ceil_div(tiles, most), 1)
    # With few blocks the threads divide the filters, and each transforms the input for itself.
    panel_block = ceil_div(panels, min_dim(ceil_div(threads, blocks), panels))
    shares = ceil_div(panels, panel_block)
    blocks = ceil_div(blocks * shares, threads) * threads // shares
    even = max_dim(ceil_div(tiles, blocks), 1)
    # With many, filling the micro-kernel's rows matters more than an even share.
    return even + -even % rows * (1 - at_most(blocks, 4 * threads)), panel_block


@np.errstate(all="ignore")
def _transformed_panels(
    store: WeightStore,
    weights: Array,
    scales: Array,
    groups: int,
    method: Method,
    plain: Arithmetic,
) -> Array:
    """[panels, points, steps, the weights of a step]. A panel at a time stays in the cache."""
    width, together = plain.columns, plain.step_depth
    both = np.kron(method.down.matrices[1], method.across.matrices[1]).astype(F32)
    taps = weights.reshape(groups, -1, weights.shape[1], math.prod(weights.shape[2:]))
    (_, filters, channels, count), size = taps.shape, both.shape[1]
    tap_groups = -(-count // size)
    parts = [group[first : first + width] for group in taps for first in range(0, filters, width)]
    depth, dtype = channels + -channels % together, I16 if method.across.is_whole else F32
    shape = len(parts), len(both), tap_groups * depth // together, width * together
    panels, done = store.empty(shape, dtype), 0
    piece = math.gcd(depth * width, _SERIAL_COLUMNS)
    for part, panel in zip(parts, panels, strict=True):
        whole = np.zeros((tap_groups * size, depth, width), F32)
        whole[:count, :channels, : len(part)] = part.T
        whole[..., : len(part)] *= scales[done:][: len(part)]
        done += len(part)
        by_step = whole.reshape(len(whole), -1, together, width).swapaxes(2, 3)
        pieces = by_step.reshape(tap_groups, size, -1, piece).swapaxes(1, 2)
        points = panel.reshape(len(both), tap_groups, -1, piece).transpose(1, 2, 0, 3)
        np.matmul(both, pieces, out=points, casting="unsafe")
    return panels


def _as_one_row(view: View) -> View:
    (images, *inner), (outer, *strides) = view.shape, view.strides
    return replace(view, shape=(images, 1, *inner), strides=(outer, 0, *strides))

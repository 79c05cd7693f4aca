"""Whether a convolution is faster by Winograd's method, and with which tiles."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ort_core.provider import Array, Graph, Value
from ort_core.provider.loops import Convolution, Rewriter, is_a, reaching
from ort_core.provider.shapes import Dim, Window, ceil_div
from ort_cpu.arithmetic.magnitudes import Floor, sampled
from ort_cpu.codegen.target import Target
from ort_cpu.codegen.values import F32, I8
from ort_cpu.kernels.winograd_exact import is_exact
from ort_cpu.kernels.winograd_transforms import Transform
from ort_cpu.passes.padding import padded

# Costs, in multiply-adds of the micro-kernel.
_PER_WEIGHT = 20  # to bring a weight from memory
_PER_COMPACT_WEIGHT = {F32: 8, I8: 4}  # to transform one in the run
_PER_POINT = {1: 20, 2: 24}  # to transform one point of one channel, by the number of axes
_FREE_SIZE, _LEAST_FREE, _FREE_VALUES = {1: 1000, 2: 48}, {1: 64, 2: 16}, 40_000
# Beyond this many points, rounding errors grow quickly.
_MAX_POINTS = {1: 8, 2: 6}
_WORTHWHILE = 0.9  # of the direct way's cost
_MOST_MISSING = 0.2  # of a usual filter's weights
_MAX_GROWTH = 48 << 20  # bytes that transformed filters may add to a model
_INTEGER_GROWTH = 8  # times as dear, in a model that was quantized to be small


@dataclass(frozen=True)
class Method:
    """If it `is_compact`, the filters are stored as they are and transformed in each run."""

    transforms: tuple[Transform, ...]
    dilations: tuple[int, ...]
    tap_groups: int = 1
    is_compact: bool = False

    @property
    def down(self) -> Transform:
        return (Transform(1, 1), *self.transforms)[-2]

    @property
    def across(self) -> Transform:
        return self.transforms[-1]

    @property
    def points(self) -> int:
        return self.down.points * self.across.points

    @property
    def fewest_outputs(self) -> int:
        """With no more than this, there are too few tiles to share the larger weights."""
        return 6 * math.prod(self.dilations) * math.prod(t.outputs for t in self.transforms)

    def tiles(self, outputs: Sequence[Dim]) -> list[Dim]:
        """Along each axis, for one phase of the dilations."""
        axes = zip(outputs, self.transforms, self.dilations, strict=True)
        return [ceil_div(n, t.outputs * apart) + self.tap_groups - 1 for n, t, apart in axes]

    def reaches(self, axes: Sequence[Window[Dim]]) -> list[Dim]:
        """How much of the padded input the tiles read along each axis."""
        counts = self.tiles([axis.output for axis in axes])
        along = zip(counts, self.transforms, self.dilations, strict=True)
        return [(count * t.outputs + t.taps - 1) * apart for count, t, apart in along]


def mixes(weights: Array) -> bool:
    """Whether the filters are dense enough for most outputs to pass the check of their errors."""
    filters = sampled(weights)
    floor = Floor.of(filters.reshape(*filters.shape[:2], -1))
    return bool(np.median(floor.shortfalls) <= _MOST_MISSING * weights[0].size)


@dataclass(frozen=True, kw_only=True)
class WinogradConvolution(Convolution):
    """Its input is padded to whole tiles."""

    weights: Array = field(kw_only=False)
    method: Method


def choose_winograd(
    b: Rewriter, op: Convolution, x: Value, *_: Value, target: Target, compact_from: int
) -> Value | None:
    if (weights := op.weights) is None:
        return None
    method = _method_of(op, target, weights.nbytes >= compact_from)
    if not method or (weights.dtype == F32 and not mixes(weights)):
        return None
    x, axes = padded(b, x, reaching(op.axes, method.reaches(op.axes)), b.constant(0, x.dtype))
    chosen = WinogradConvolution(weights, axes, op.group, op.are_padded, op.biases, method=method)
    return b.emit(chosen, [x], b.source.output.dtype, b.shape)


def _method_of(op: Convolution, target: Target, is_compact: bool = False) -> Method | None:
    """Only x64 multiplies int16 quickly."""
    if (weights := op.weights) is None:
        return None
    if weights.dtype == F32:
        return _cheapest(op, weights, is_compact, 1)
    if weights.dtype == I8 and target.architecture == "x86_64":
        return _cheapest(op, weights, is_compact, 0.55 if target.has_vnni else 1.15)
    return None


def compact_from(graph: Graph, target: Target) -> int:
    """The bytes of filters from which a layer is compact. Transformed filters are up to four times
    as large, and the smallest layers, which have the most tiles, gain most from them.
    """
    total = 0
    for size, growth in sorted(_growths(graph, target)):
        if (total := total + growth) > _MAX_GROWTH:
            return size
    return _MAX_GROWTH


def _growths(graph: Graph, target: Target) -> Iterator[tuple[int, int]]:
    """The bytes of each layer's filters, and what transforming them would add."""
    for op in (node.op for node in graph.nodes if is_a(node, Convolution)):
        if (weights := op.weights) is not None and (method := _method_of(op, target)):
            points = method.tap_groups * method.points * math.prod(weights.shape[:2])
            if weights.dtype == F32:
                yield weights.nbytes, 4 * points - weights.nbytes
            else:
                yield weights.nbytes, _INTEGER_GROWTH * (2 * points - weights.nbytes)


def _cheapest(
    op: Convolution, weights: Array, is_compact: bool, per_direct_term: float
) -> Method | None:
    axes, is_whole = op.axes, weights.dtype == I8
    rank, filters, channels = len(axes), len(weights) // op.group, int(weights.shape[1])
    if rank > 2 or any(axis.stride > 1 for axis in axes):
        return None
    # A free size is guessed. Networks widen as they shorten, so a wide layer's signal is short.
    guess = min(_FREE_SIZE[rank], max(_FREE_VALUES // channels, _LEAST_FREE[rank]))
    sizes = [axis.output if isinstance(axis.output, int) else guess for axis in axes]

    per_compact = _PER_COMPACT_WEIGHT[weights.dtype]

    def cost(method: Method) -> int:
        counts = *method.dilations, *method.tiles(sizes)
        tiles = math.prod(n for n in counts if isinstance(n, int))
        per_weight = tiles + per_compact if is_compact else max(tiles, _PER_WEIGHT)
        products = per_weight * method.tap_groups * channels * filters
        transforming = _PER_POINT[_transformed_axes(axes)] * tiles * (channels + filters)
        return method.points * (products + transforming)

    direct = per_direct_term * max(math.prod(sizes), _PER_WEIGHT) * weights.size / op.group
    for method in sorted(_methods(axes, channels, is_whole), key=cost):
        if cost(method) >= _WORTHWHILE * direct:
            break
        if not is_whole or is_exact(method.down, method.across, weights):
            return replace(method, is_compact=is_compact)
    return None


def _transformed_axes(axes: Sequence[Window[Dim]]) -> int:
    """Some exporters write a convolution along one axis with a window of [n, 1]."""
    return max(sum(axis.kernel > 1 for axis in axes), 1)


def _methods(axes: Sequence[Window[Dim]], channels: int, is_whole: bool) -> Iterator[Method]:
    dilations = tuple(axis.dilation if axis.kernel > 1 else 1 for axis in axes)
    for outputs in (2, 3, 4):
        transforms = tuple(
            Transform(outputs if axis.kernel > 1 else 1, axis.kernel, is_whole) for axis in axes
        )
        if all(
            transform.points <= _MAX_POINTS[_transformed_axes(axes)] for transform in transforms
        ):
            yield Method(transforms, dilations)
    # The groups' channels must follow with no gap.
    if len(axes) == 1 and channels % (32 if is_whole else 16) == 0:
        for size in (3, 4):
            tap_groups = math.ceil(axes[0].kernel / size)
            yield Method((Transform(size, size, is_whole),), dilations, tap_groups)

"""The transforms of Winograd's method: of input tiles, of filters, and back from sums."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, reduce

import numpy as np

from ort_core.provider import Array
from ort_cpu.codegen.function import Function
from ort_cpu.codegen.values import F32, I16, U8, U32, Number, Ptr, Val
from ort_cpu.kernels.arithmetic import Arithmetic

# With infinity as the last point. These err a third as much as the usual 0, 1, -1, 2, -2.
_POINTS = (0, 1, -1, 0.5, -2, 2, -0.5)
_WHOLE_POINTS = (0, 1, -1, 2, -2, 3, -3)
_TILES_AHEAD = 4  # of a signal, whose dilated tiles lie too far apart for the hardware to prefetch
_LEAST_ENERGY = 1e-20  # of a tile that is not all zeros, so that no underflow hides its error


@dataclass(frozen=True)
class Transform:
    """F(outputs, taps) along one axis: y = back @ ((weights @ w) * (forward @ x)).

    If it `is_whole`, so are all those matrices, and they give a `multiple` of y.
    """

    outputs: int
    taps: int
    is_whole: bool = False

    @property
    def points(self) -> int:
        return self.outputs + self.taps - 1

    @property
    def matrices(self) -> tuple[Array, Array, Array]:
        """forward, weights and back."""
        return _matrices(self)[:3]

    @property
    def multiple(self) -> int:
        return _matrices(self)[3]


@cache
def _matrices(transform: Transform) -> tuple[Array, Array, Array, int]:
    points = np.array((_WHOLE_POINTS if transform.is_whole else _POINTS)[: transform.points - 1])

    def evaluation(terms: int) -> Array:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    others = [np.delete(points, index) for index in range(len(points))]
    rows = [np.append(np.atleast_1d(np.poly(rest))[::-1], 0) for rest in others]
    forward = np.array([*rows, np.atleast_1d(np.poly(points))[::-1]])
    scales = [*(np.prod(point - rest) for point, rest in zip(points, others, strict=True)), 1]
    weights, back = evaluation(transform.taps), evaluation(transform.outputs).T
    if not transform.is_whole:
        return forward, weights / np.array(scales)[:, None], back, 1
    multiple = math.lcm(*map(int, scales))
    factors, power_of_two = multiple / np.array(scales), multiple & -multiple
    factors[-1] /= power_of_two  # which keeps the weights at infinity small
    back[:, -1] *= power_of_two
    return forward, weights * factors[:, None], back, multiple


def influences(down: Transform, across: Transform) -> tuple[Array, Array]:
    """The squares of how far each point's sum, and each point's input, can move an output."""
    _, weights, back = map(np.kron, down.matrices, across.matrices)
    of_sums = np.square(back).max(0)
    return of_sums, of_sums * np.square(weights).sum(1)


def _energy(values: Sequence[Val], weights: Array) -> Val:
    """The weighted sum of squares."""
    f, by_weight = values[0].f, dict[float, Val]()
    for value, weight in zip(values, weights.tolist(), strict=True):
        so_far = by_weight.get(weight)
        by_weight[weight] = value * value if so_far is None else f.fma(value, value, so_far)
    return _applied(np.array([list(by_weight)]), list(by_weight.values()))[0]


def _applied(matrix: Array, vectors: Sequence[Val]) -> list[Val]:
    results = []
    for row in matrix.tolist():
        terms = sorted(
            ((c, v) for c, v in zip(row, vectors, strict=True) if c), key=lambda t: t[0] != 1
        )
        (coefficient, vector), *rest = terms
        total = vector if coefficient == 1 else vector * coefficient
        for coefficient, vector in rest:
            if abs(coefficient) == 1:
                total = total + vector if coefficient > 0 else total - vector
            else:
                total = _multiply_add(vector, coefficient, total)
        results.append(total)
    return results


def _multiply_add(a: Val, b: Number, total: Val) -> Val:
    return a.f.fma(a, b, total) if a.dtype == F32 else a * b + total


def loaded_grid(
    down: Transform, across: Transform, first: Ptr, stride: Val, lanes: int
) -> list[list[Val]]:
    """A vector for each point of a tile. The points lie `stride` apart, row by row."""
    rows = (range(row * across.points, (row + 1) * across.points) for row in range(down.points))
    return [[(first + point * stride).load(lanes) for point in row] for row in rows]


def applied_to_grid(down: Array, across: Array, grid: Sequence[Sequence[Val]]) -> list[Val]:
    columns = [_applied(down, column) for column in zip(*grid, strict=True)]
    return [value for row in zip(*columns, strict=True) for value in _applied(across, row)]


@dataclass(frozen=True)
class Forward:
    """Transforms one tile for all its channels, and scatters the points `point_stride` apart.

    It also stores their energy: the sum of their squares, weighed by their influences and by the
    squares of the channels' `scales`.
    """

    down: Transform
    across: Transform

    def write(self, f: Function) -> None:
        x = f.pointer_parameter(F32)
        row_stride = f.integer_parameter()
        column_stride = f.integer_parameter()
        channels = f.integer_parameter()
        out = f.pointer_parameter(F32)
        point_stride = f.integer_parameter()
        scales, energy = f.pointer_parameter(F32), f.pointer_parameter(F32)
        total = f.variable(f.constant(0, F32, f.lanes))
        with f.loop(0, channels, f.lanes) as channel:
            grid = [
                [
                    (x + (channel + row * row_stride + column * column_stride)).load(f.lanes)
                    for column in range(self.across.points)
                ]
                for row in range(self.down.points)
            ]
            for column in range(self.across.outputs if self.down.points == 1 else 0):
                ahead = column + self.across.points + (_TILES_AHEAD - 1) * self.across.outputs
                (x + (channel + ahead * column_stride)).prefetch(level=2)
            points = applied_to_grid(self.down.matrices[0], self.across.matrices[0], grid)
            for number, point in enumerate(points):
                (out + (channel + number * point_stride)).store(point)
            bits = reduce(operator.or_, (value.bits_as(U32) for row in grid for value in row))
            least = f.select((bits << 1) > 0, total.example.like(_LEAST_ENERGY), 0)
            scale = (scales + channel).load(f.lanes)
            own = f.fma(
                _energy(points, influences(self.down, self.across)[1]), scale * scale, least
            )
            total.set(total.get() + f.select(scale > 0, own, 0))  # past the channels it is 0
        energy.store(f.across(total.get(), operator.add))


@dataclass(frozen=True)
class Back:
    """Transforms one tile's sums, `width` channels of them, into a dense block of outputs.

    After those comes each channel's energy: the sum of its sums' squares, by their influences.
    If it `rescales`, the sums count as multiplied by a factor for each channel.
    """

    down: Transform
    across: Transform
    width: int
    rescales: bool

    def write(self, f: Function) -> None:
        sums = f.pointer_parameter(F32)
        point_stride = f.integer_parameter()
        out, factors = f.pointer_parameter(F32), f.pointer_parameter(F32)
        with f.loop(0, self.width, f.lanes) as channel:
            grid = loaded_grid(self.down, self.across, sums + channel, point_stride, f.lanes)
            outputs = applied_to_grid(self.down.matrices[2], self.across.matrices[2], grid)
            points = [point for row in grid for point in row]
            energy = _energy(points, influences(self.down, self.across)[0])
            if self.rescales:
                factor = (factors + channel).load(f.lanes)
                outputs, energy = [output * factor for output in outputs], energy * factor * factor
            for number, output in enumerate([*outputs, energy]):
                (out + (channel + number * self.width)).store(output)


@dataclass(frozen=True)
class Filters:
    """Transforms `steps` of a panel that `stored` reads, for one row of the points.

    The panel's taps lie `tap_stride` bytes apart, and a row of the window has only `present` of
    them. The results lie `point_stride` apart.
    """

    stored: Arithmetic
    down: Transform
    across: Transform

    def write(self, f: Function) -> None:
        panel, out = f.pointer_parameter(U8), f.pointer_parameter(F32)
        tap_stride, point_stride, present, row, steps = (f.integer_parameter() for _ in range(5))
        dtype = I16 if self.across.is_whole else F32
        factors = [f.vector(column, dtype).lane(row) for column in self.down.matrices[1].T]
        terms = [
            [
                (
                    panel + (line * present + f.min(tap, present - 1)) * tap_stride,
                    f.select(present > tap, factor, 0),
                )
                for line, factor in enumerate(factors)
            ]
            for tap in range(self.across.taps)
        ]
        with f.loop(steps) as step:
            offset = step * self.stored.step_bytes
            taps = [self._mixed(f, lines, offset) for lines in terms]
            for vector, line in enumerate(zip(*taps, strict=True)):
                place = out + (step * self.stored.columns + vector * f.lanes)
                for number, point in enumerate(_applied(self.across.matrices[1], line)):
                    (place + number * point_stride).cast(dtype).store(point)

    def _mixed(self, f: Function, lines: Sequence[tuple[Ptr, Val]], offset: Val) -> list[Val]:
        """One step of a column of taps, transformed downwards."""
        (start, factor), *others = lines
        sums = [weight * factor for weight in self.stored.load_step(f, start + offset)]
        for start, factor in others:
            weights = self.stored.load_step(f, start + offset)
            sums = [_multiply_add(w, factor, s) for w, s in zip(weights, sums, strict=True)]
        return sums

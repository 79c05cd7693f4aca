"""Constant operands of products, as blocks of 4 by 4 that keep their narrow types."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ort_core.provider import Array
from ort_dml.webgpu.shader import Shader
from ort_dml.webgpu.storage import F16, F32, I8, I32, U16, U32, Buffer
from ort_dml.webgpu.weights import Weights, as_levels, as_rows, as_words

_SIGNATURE = "(batch: u32, tap: u32, quad: u32, column: u32, scales: {}) -> $Block"
_WIDENINGS = {F16: "halves", U16: "upper_halves"}


def declare_right(s: Shader, body: str, scales: str = "u32", of_tap: str = "return 0u;") -> None:
    s.declare(f"fn $scales(batch: u32, tap: u32, column: u32) -> {scales} {{\n{of_tap}\n}}")
    s.declare(f"fn $right{_SIGNATURE.format(scales)} {{\n{body}\n}}")


@dataclass(frozen=True)
class Blocks:
    """`matrices` are [batch, taps, channels, columns], in floats or in int8 less `zeros`.

    With `scales` of [taps, columns], they are bytes that hold unsigned levels of so many `bits`
    along their channels. A weight is then `(level - zero) * scale`.
    """

    matrices: Array
    zeros: Array | None = None
    scales: Array | None = None
    bits: int = 8

    @property
    def quads(self) -> int:
        return math.ceil(int(self.matrices.shape[2]) * (8 // self.bits) / 4)

    @property
    def _across(self) -> int:
        return math.ceil(int(self.matrices.shape[3]) / 4)

    @cached_property
    def _buffer(self) -> Buffer:
        batch, taps, *_ = self.matrices.shape
        count = batch * taps * self.quads * self._across * 2 * self.bits
        source = _narrowest(self.matrices)
        if self.scales is not None:
            return Buffer(source.dtype, count, Weights(source, as_levels, (self.bits,)))
        return Buffer(
            source.dtype, count, Weights(source, as_words if source.dtype == I8 else as_rows)
        )

    @cached_property
    def _parameters(self) -> Buffer:
        """For each tap and four columns: the scales, and then the zeros."""
        assert self.scales is not None and self.zeros is not None
        return _table(
            [self.scales, self.zeros], self.matrices.shape[1], self.matrices.shape[3], F32
        )

    @cached_property
    def _sums(self) -> Buffer:
        """For each batch and four columns of int8: the sums of whole steps, and the zeros."""
        batch, taps, _, columns = self.matrices.shape
        zeros = np.zeros(1, I32) if self.zeros is None else self.zeros
        sums = self.matrices.sum((1, 2), dtype=I32) - zeros * np.int32(4 * taps * self.quads)
        return _table([sums, zeros], batch, columns, I32)

    def column_sums(self, s: Shader, batch: str, column: str) -> str:
        return f"{s.bind(self._sums, 'vec4i')}[({batch} * {s.size(self._across)} + {column}) * 2u]"

    def declare(self, s: Shader) -> None:
        buffer, across, taps = self._buffer, s.size(self._across), self.matrices.shape[1]
        step = f"((batch * {s.size(taps)} + tap) * {s.size(self.quads)} + quad)"
        if buffer.dtype == I8:
            words = f"{s.bind(buffer, 'vec4u')}[{step} * {across} + column]"
            if self.zeros is None:
                return declare_right(s, f"return $Block({words});")
            zeros = f"{s.bind(self._sums, 'vec4i')}[(batch * {across} + column) * 2u + 1u]"
            block = f"return $Block({words}, bitcast<vec4u>(scales));"
            return declare_right(s, block, "vec4i", f"return {zeros};")
        if self.scales is None:
            rows = (
                _floats(s, buffer, f"({step} * 4u + {k}u) * {across} + column") for k in range(4)
            )
            return declare_right(s, f"return $Block({', '.join(rows)});")
        element = {2: "u32", 4: "vec2u", 8: "vec4u"}[self.bits]
        words = f"let words = {s.bind(buffer, element)}[{step} * {across} + column];"
        rows = (f"({self._levels(k)} - scales[1]) * scales[0]" for k in range(4))
        pair = (
            _floats(s, self._parameters, f"(tap * {across} + column) * 2u + {n}u") for n in (0, 1)
        )
        of_tap = f"return mat2x4f({', '.join(pair)});"
        return declare_right(s, f"{words}\nreturn $Block({', '.join(rows)});", "mat2x4f", of_tap)

    def _levels(self, row: int) -> str:
        word, first = divmod(row * 4 * self.bits, 32)
        shifts = ", ".join(str(first + column * self.bits) for column in range(4))
        source = "words" if self.bits == 2 else f"words[{word}]"
        return f"vec4f((vec4u({source}) >> vec4u({shifts})) & vec4u({2**self.bits - 1}))"


def _floats(s: Shader, buffer: Buffer, place: str) -> str:
    if buffer.dtype == F32:
        return f"{s.bind(buffer, 'vec4f')}[{place}]"
    return f"{_WIDENINGS[buffer.dtype]}({s.bind(buffer, 'vec2u')}[{place}])"


def _table(parts: list[Array], count: int, columns: int, dtype: np.dtype) -> Buffer:
    """[count, columns / 4, parts, 4]."""
    table = np.zeros((count, len(parts), columns + -columns % 4), dtype)
    for number, part in enumerate(parts):
        table[:, number, :columns] = part
    table = _narrowest(table.reshape(count, len(parts), -1, 4).transpose(0, 2, 1, 3).copy())
    return Buffer(table.dtype, table.size, Weights(table))


def _narrowest(array: Array) -> Array:
    """The upper halves of the elements, or else float16, if that holds each exactly."""
    if array.dtype != F32:
        return array
    samples = array.flat[:64], array.flat[: 1 << 14], array
    if not any(np.bitwise_or.reduce(part.view(U32), None) & 0xFFFF for part in samples):
        return array[..., None].view(U16)[..., 1]
    for part in samples:
        with np.errstate(all="ignore"):
            narrow = part.astype(F16)
        if not (np.array_equal(narrow, part) and np.isfinite(narrow).all()):
            return array
    return narrow

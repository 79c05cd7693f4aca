"""Constant operands of products, as blocks of 4 by 4 that keep their narrow types."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ort_core.provider import Array
from ort_dml.webgpu.shader import Shader
from ort_dml.webgpu.storage import F16, F32, I32, Buffer
from ort_dml.webgpu.weights import Weights, blocked

_SIGNATURE = "(batch: u32, tap: u32, quad: u32, column: u32, scales: {}) -> $Block"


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

    @cached_property
    def _buffer(self) -> Buffer:
        batch, taps, _, columns = self.matrices.shape
        count = batch * taps * self.quads * math.ceil(columns / 4) * 16 // (8 // self.bits)
        source = _narrowest(self.matrices)
        return Buffer(source.dtype, count, Weights(source, blocked, (self.bits,)))

    @cached_property
    def _parameters(self) -> Buffer:
        """For each tap and four columns: the scales, if there are any, and then the zeros."""
        _, taps, _, columns = self.matrices.shape
        parts = [part for part in (self.scales, self.zeros) if part is not None]
        table = np.zeros((taps, len(parts), columns + -columns % 4), F32 if parts[1:] else I32)
        for number, part in enumerate(parts):
            table[:, number, :columns] = part
        table = _narrowest(table.reshape(taps, len(parts), -1, 4).transpose(0, 2, 1, 3).copy())
        return Buffer(table.dtype, table.size, Weights(table))

    def declare(self, s: Shader) -> None:
        (_, taps, _, columns), buffer = self.matrices.shape, self._buffer
        across, quads = s.size(math.ceil(columns / 4)), s.size(self.quads)
        place = f"((batch * {s.size(taps)} + tap) * {quads} + quad) * {across} + column"
        if buffer.dtype == F32:
            m = f"let m = {s.bind(buffer, 'mat4x4f')}[{place}];"
            return declare_right(s, f"{m}\nreturn $Block(m[0], m[1], m[2], m[3]);")
        if buffer.dtype == F16:
            pair = f"let pair = {s.bind(buffer, 'array<vec4u, 2>')}[{place}];"
            rows = ", ".join(f"halves(pair[{n}].{part})" for n in (0, 1) for part in ("xy", "zw"))
            return declare_right(s, f"{pair}\nreturn $Block({rows});")
        element = {2: "u32", 4: "vec2u", 8: "vec4u"}[self.bits]
        words = f"let words = {s.bind(buffer, element)}[{place}];"
        at = f"tap * {across} + column"
        if self.scales is None:
            rows = ", ".join(f"vec4i({self._levels(k)}) - scales" for k in range(4))
            zeros = (
                "vec4i()" if self.zeros is None else f"{s.bind(self._parameters, 'vec4i')}[{at}]"
            )
            return declare_right(
                s, f"{words}\nreturn $Block({rows});", "vec4i", f"return {zeros} + 128;"
            )
        rows = ", ".join(
            f"(vec4f(vec4i({self._levels(k)})) - scales[1]) * scales[0]" for k in range(4)
        )
        if self._parameters.dtype == F16:
            pair = f"let pair = {s.bind(self._parameters, 'vec4u')}[{at}];"
            of_tap = f"{pair}\nreturn mat2x4f(halves(pair.xy), halves(pair.zw));"
        else:
            of_tap = f"return {s.bind(self._parameters, 'mat2x4f')}[{at}];"
        return declare_right(s, f"{words}\nreturn $Block({rows});", "mat2x4f", of_tap)

    def _levels(self, row: int) -> str:
        word, first = divmod(row * 4 * self.bits, 32)
        shifts = ", ".join(str(first + column * self.bits) for column in range(4))
        source = "words" if self.bits == 2 else f"words[{word}]"
        return f"(vec4u({source}) >> vec4u({shifts})) & vec4u({2**self.bits - 1})"


def _narrowest(array: Array) -> Array:
    """In float16, if that holds each element exactly. A few of them are tried first."""
    if array.dtype != F32:
        return array
    for part in array.flat[:64], array.flat[: 1 << 16], array:
        with np.errstate(all="ignore"):
            narrow = part.astype(F16)
        if not (np.array_equal(narrow, part) and np.isfinite(narrow).all()):
            return array
    return narrow

"""Reading a product's left operand, four terms at a time."""

from __future__ import annotations

from dataclasses import dataclass

from ort_dml.webgpu.kernels.blocks import Blocks
from ort_dml.webgpu.shader import Shader
from ort_dml.webgpu.storage import U8, View, wgsl_type


@dataclass(frozen=True)
class Left:
    """The depth is along `axis`. Integers have a `center`, their zero point.

    Those are packed as int8, and what the zero point adds is taken out of the sums.
    """

    s: Shader
    view: View
    axis: int
    center: str

    @property
    def _zero(self) -> str:
        return f"({self.center} - {128 * (self.view.dtype == U8)})"

    @property
    def padding(self) -> str:
        if self.center:
            return f"pack4xI8(vec4i({self._zero}))"
        return f"vec4<{wgsl_type(self.view.dtype)}>()"

    def quads(self, may_overrun: bool = False) -> str:
        """As `Shader.quads`."""
        s, view = self.s, self.view
        assert view.buffer is not None
        if not self.center:
            return s.quads(view, self.axis, may_overrun=may_overrun)
        if view.buffer.dtype.itemsize == 1 and view.has_vectors(self.axis) and not may_overrun:
            signs = 0x80808080 * (view.dtype == U8)
            word = f"{s.bind(view.buffer, 'u32')}[(start + first) >> 2u] ^ {signs}u"
        else:
            quads = s.quads(view, self.axis, self.center, may_overrun)
            word = f"pack4xI8({quads}(start, first) + {self._zero})"
        return s.function("(start: u32, first: u32) -> u32", f"return {word};")

    def sums(self, weights: Blocks | None) -> str:
        """What the `sums` of a `column` come to."""
        if not self.center:
            return "sums"
        assert weights is not None
        return f"sums - {self._zero} * {weights.column_sums(self.s, 'g', 'column')}"

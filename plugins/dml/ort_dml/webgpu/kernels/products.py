"""Matrix products and convolutions, of floats, of integers and with block-quantized weights."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from ort_core.provider import DType, Value
from ort_core.provider.loops import (
    BatchMatMul,
    BlockDense,
    Convolution,
    Dense,
    IntegerConvolution,
    IntegerDense,
)
from ort_core.provider.shapes import Dim, Shape, Window, ceil_div, product
from ort_dml.webgpu.kernels.blocks import Blocks, declare_right
from ort_dml.webgpu.kernels.epilogues import Results
from ort_dml.webgpu.kernels.loops import copied, in_memory
from ort_dml.webgpu.kernels.tiles import Product
from ort_dml.webgpu.lowering import RegionBuilder, lowering
from ort_dml.webgpu.shader import Shader, collapsed
from ort_dml.webgpu.storage import F32, I32, View, wgsl_type, wide_dtype

_ROW = "fn $row(batch: u32, row: u32, tap: u32) -> u32"
_IN_PADDING = "0xffffffffu"


@lowering(Dense)
def dense(region: RegionBuilder, op: Dense, a: Value) -> View:
    return _dense(region, a, Blocks(op.weights[None, None]))


@lowering(IntegerDense)
def integer_dense(region: RegionBuilder, op: IntegerDense, a: Value, zero: Value) -> View:
    zeros = op.zero_points.reshape(-1) if op.zero_points.any() else None
    return _dense(region, a, Blocks(op.weights[None, None], zeros), zero)


@lowering(BlockDense)
def block_dense(region: RegionBuilder, op: BlockDense, a: Value) -> View:
    w = op.weights
    return _dense(
        region, a, Blocks(w.packed.transpose(1, 2, 0)[None], w.zeros.T, w.scales.T, w.bits)
    )


def _dense(region: RegionBuilder, x: Value, weights: Blocks, zero: Value | None = None) -> View:
    out, dtype, taps = region.output(), I32 if zero else F32, weights.matrices.shape[1]
    (sizes, _), (a,) = collapsed([region.view(x)], range(x.rank - 1), [])
    a = replace(a, shape=(*sizes, x.shape[-1]), strides=(*a.strides, region.view(x).strides[-1]))

    def declare(s: Shader) -> None:
        code, at = s.unravel("row", sizes, "r")
        s.declare(f"{_ROW} {{\n{code}\nreturn {s.offset(a, [*at, None])};\n}}")
        may_overrun = taps * weights.quads != ceil_div(x.shape[-1], 4)
        quads = s.quads(a, len(sizes), _scalar(region, s, zero), may_overrun)
        _declare_left(s, dtype, f"{quads}(at, (tap * {s.size(weights.quads)} + quad) * 4u)")
        weights.declare(s)
        _declare_finish(s, Results.of(region, out), dtype, [], range(x.rank - 1), x.rank - 1)

    Product(dtype, 1, product(sizes), out.shape[-1], taps, weights.quads, declare).add_to(region)
    return out


@lowering(BatchMatMul)
def batch_matmul(region: RegionBuilder, op: BatchMatMul, left: Value, right: Value) -> View:
    out, dtype, depth = region.output(), left.dtype, left.shape[-1]
    *batch, rows, columns = out.shape
    a = in_memory(region, left).broadcast((*batch, *left.shape[-2:]))
    b = in_memory(region, right).broadcast((*batch, *right.shape[-2:]))

    def declare(s: Shader) -> None:
        code, at = s.unravel("batch", tuple(batch), "n")
        s.declare(f"{_ROW} {{\n{code}\nreturn {s.offset(a, [*at, 'row', None])};\n}}")
        _declare_left(s, dtype, f"{s.quads(a, len(batch) + 1)}(at, quad * 4u)")
        _declare_computed(s, b, depth, f"{code}\nreturn {s.offset(b, [*at, None, None])};")
        rank = len(batch)
        _declare_finish(s, Results.of(region, out), dtype, range(rank), [rank], rank + 1)

    Product(dtype, product(batch), rows, columns, 1, ceil_div(depth, 4), declare).add_to(region)
    return out


@lowering(Convolution, IntegerConvolution)
def convolution(
    region: RegionBuilder,
    op: Convolution | IntegerConvolution,
    x: Value,
    second: Value | None = None,
) -> View:
    """A row is a pixel, a batch is a group, and the output has its channels last."""
    out, group = region.output((0, *range(2, x.rank), 1)), op.group
    dtype, zero = wide_dtype(x.dtype), second if isinstance(op, IntegerConvolution) else None
    taps, channels = math.prod(axis.kernel for axis in op.axes), x.shape[1] // group
    source = in_memory(region, x)
    if channels % 4 == 0 and taps > 1 and not source.is_dense_along(1):
        source = copied(region, source, (0, *range(2, x.rank), 1))
    source = _grouped(source, group)
    right: Callable[[Shader], None]
    if op.weights is not None:
        filters = op.weights.reshape(group, len(op.weights) // group, op.weights.shape[1], taps)
        right = Blocks(filters.transpose(0, 3, 2, 1)).declare
    else:
        assert second is not None
        b = in_memory(region, second)

        def right(s: Shader) -> None:
            start = s.offset(b, ["batch", f"(tap * {s.size(channels)})", None])
            _declare_computed(s, b, channels, f"return {start};")

    def declare(s: Shader) -> None:
        _declare_windows(s, source, op.axes)
        quads = s.quads(source, 2, _scalar(region, s, zero))
        is_inside = f"at != {_IN_PADDING}"
        element = f"{quads}(select({s.uniform(source.offset)}, at, {is_inside}), quad * 4u)"
        _declare_left(s, dtype, f"select(vec4<{wgsl_type(dtype)}>(), {element}, {is_inside})")
        right(s)
        results = Results.of(region, out).changed(lambda view: _grouped(view, group))
        _declare_finish(s, results, dtype, [1], [0, *range(3, x.rank + 1)], 2)

    rows, columns = product((out.shape[0], *out.shape[2:])), out.shape[1] // group
    absent, steps = isinstance(op, Convolution) and op.are_padded, ceil_div(channels, 4)
    is_small = all(isinstance(size, int) for size in out.shape[2:])  # or else it is an image
    Product(dtype, group, rows, columns, taps, steps, declare, absent, is_small).add_to(region)
    return out


def _grouped(view: View, group: int) -> View:
    """[batch, group, channels, ...]."""
    (batch, channels, *sizes), (outer, step, *inner) = view.shape, view.strides
    shape = (batch, group, channels // group, *sizes)
    return replace(view, shape=shape, strides=(outer, step * shape[2], step, *inner))


def window_places(
    s: Shader, axes: Sequence[Window[Dim]], outputs: Sequence[str], tap: str
) -> tuple[str, list[str], str]:
    """Statements for one tap of a window, its coordinates, and whether those are in the input."""
    code, taps = s.unravel(tap, tuple(axis.kernel for axis in axes), "k")
    lines, inside = [code], []
    for number, (axis, output, k) in enumerate(zip(axes, outputs, taps, strict=True)):
        place = f"{output} * {axis.stride}u + {k} * {axis.dilation}u - {s.size(axis.before)}"
        lines.append(f"let x{number} = {place};")
        inside.append(f"(x{number} < {s.size(axis.size)})")
    return "\n".join(lines), [f"x{number}" for number in range(len(axes))], " & ".join(inside)


def _declare_windows(s: Shader, x: View, axes: Sequence[Window[Dim]]) -> None:
    code, (image, *outputs) = s.unravel("row", (x.shape[0], *(axis.output for axis in axes)), "o")
    places, at, inside = window_places(s, axes, outputs, "tap")
    offset = s.offset(x, [image, "batch", None, *at])
    s.declare(f"{_ROW} {{\n{code}\n{places}\nreturn select({_IN_PADDING}, {offset}, {inside});\n}}")


def _scalar(region: RegionBuilder, s: Shader, value: Value | None) -> str:
    if value is not None and value.constant is not None:
        return f"i32({s.uniform(int(value.constant.item()))})"
    return s.load(region.view(value), [None] * value.rank) if value else ""


def _declare_left(s: Shader, dtype: DType, result: str) -> None:
    signature = f"(at: u32, tap: u32, quad: u32) -> vec4<{wgsl_type(dtype)}>"
    s.declare(f"fn $left{signature} {{\nreturn {result};\n}}")


def _declare_computed(s: Shader, b: View, depth: Dim, start: str) -> None:
    """`b` is [..., depth, columns], and `start` returns the offset of a tap's first row."""
    quads, step, end = s.quads(b, len(b.shape) - 1), s.size(b.strides[-2]), s.size(depth)
    rows = []
    for k in range(4):
        row = f"{quads}(scales + min(quad * 4u + {k}u, {end} - 1u) * {step}, column * 4u)"
        masked = f"select(vec4<{wgsl_type(b.dtype)}>(), {row}, quad * 4u + {k}u < {end})"
        rows.append(row if depth % 4 == 0 else masked)
    declare_right(s, f"return $Block({', '.join(rows)});", "u32", start)


def _declare_finish(
    s: Shader,
    results: Results,
    dtype: DType,
    batch: Sequence[int],
    rows: Sequence[int],
    column: int,
) -> None:
    """The last three say which axes of the results those are."""
    sizes: list[Shape]
    sizes, views = collapsed(results.views, batch, rows, [column])
    parts = [
        s.unravel(name, shape, name) for name, shape in zip(("g", "m", "n"), sizes, strict=True)
    ]
    at = [name for _, names in parts for name in names]
    body = "\n".join(
        [*(code for code, _ in parts), replace(results, views=views).store(s, at, "value", dtype)]
    )
    s.declare(f"fn $finish(g: u32, m: u32, n: u32, value: {wgsl_type(dtype)}) {{\n{body}\n}}")

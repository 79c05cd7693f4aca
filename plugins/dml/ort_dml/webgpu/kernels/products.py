"""Matrix products and convolutions, of floats, of integers and with block-quantized weights."""

from __future__ import annotations

import math
from collections.abc import Sequence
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
from ort_core.provider.shapes import Dim, Window, ceil_div, product
from ort_dml.webgpu.kernels import steps
from ort_dml.webgpu.kernels.blocks import Blocks, declare_right
from ort_dml.webgpu.kernels.epilogues import Results
from ort_dml.webgpu.kernels.left import Left
from ort_dml.webgpu.kernels.loops import copied, in_memory
from ort_dml.webgpu.kernels.nest import Product
from ort_dml.webgpu.kernels.tiles import add_product
from ort_dml.webgpu.lowering import RegionBuilder, lowering
from ort_dml.webgpu.shader import Shader, collapsed
from ort_dml.webgpu.storage import F32, I32, View, wgsl_type, wide_dtype

_IN_PADDING = "0xffffffffu"
_FEWEST_PIXELS = 5  # along a free axis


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
    out = region.output().narrowed(x.rank - 1)
    dtype, taps = I32 if zero else F32, weights.matrices.shape[1]
    (sizes, _), (a,) = collapsed([region.view(x)], range(x.rank - 1), [])
    a = replace(a, shape=(*sizes, x.shape[-1]), strides=(*a.strides, region.view(x).strides[-1]))

    def declare(s: Shader) -> None:
        code, at = s.unravel("row", sizes, "r")
        _declare_rows(s, f"{code}\nreturn {s.offset(a, [*at, None])};")
        may_overrun = taps * weights.quads != ceil_div(x.shape[-1], 4)
        left = Left(s, a, len(sizes), _scalar(region, s, zero))
        first = f"(tap * {s.size(weights.quads)} + quad) * 4u"
        _declare_left(s, step, f"{left.quads(may_overrun)}(at, {first})")
        weights.declare(s)
        last = x.rank - 1
        _declare_finish(
            s, Results.of(region, out), dtype, [], range(last), last, left.sums(weights)
        )

    step = steps.packed(weights.zeros is not None) if zero else steps.plain(F32)
    add_product(
        region, Product(step, 1, product(sizes), out.shape[-1], taps, weights.quads, declare)
    )
    return out


@lowering(BatchMatMul)
def batch_matmul(region: RegionBuilder, op: BatchMatMul, left: Value, right: Value) -> View:
    out, dtype, depth = region.output(), left.dtype, left.shape[-1]
    *batch, rows, columns = out.shape
    a = in_memory(region, left).broadcast((*batch, *left.shape[-2:]))
    b = in_memory(region, right).broadcast((*batch, *right.shape[-2:]))

    def declare(s: Shader) -> None:
        code, at = s.unravel("batch", tuple(batch), "n")
        _declare_rows(s, f"{code}\nreturn {s.offset(a, [*at, 'row', None])};")
        _declare_left(s, step, f"{s.quads(a, len(batch) + 1)}(at, quad * 4u)")
        _declare_computed(s, b, depth, f"{code}\nreturn {s.offset(b, [*at, None, None])};")
        rank = len(batch)
        _declare_finish(s, Results.of(region, out), dtype, range(rank), [rank], rank + 1)

    step = steps.plain(dtype)
    add_product(
        region, Product(step, product(batch), rows, columns, 1, ceil_div(depth, 4), declare)
    )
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
    out = out.narrowed(1) if out.shape[1] // group % 4 == 0 else out
    dtype, zero = wide_dtype(x.dtype), second if isinstance(op, IntegerConvolution) else None
    taps, channels = math.prod(axis.kernel for axis in op.axes), x.shape[1] // group
    source = in_memory(region, x)
    if channels % 4 == 0 and taps > 1 and not source.is_dense_along(1):
        source = copied(region, source, (0, *range(2, x.rank), 1))
    source = _grouped(source, group)
    weights = None
    if op.weights is not None:
        filters = op.weights.reshape(group, len(op.weights) // group, op.weights.shape[1], taps)
        weights = Blocks(filters.transpose(0, 3, 2, 1))
    computed = in_memory(region, second) if second and not weights else None

    def declare(s: Shader) -> None:
        _declare_windows(s, source, op.axes)
        left, is_inside = Left(s, source, 2, _scalar(region, s, zero)), f"at != {_IN_PADDING}"
        element = f"{left.quads()}(select({s.uniform(source.offset)}, at, {is_inside}), quad * 4u)"
        _declare_left(s, step, f"select({left.padding}, {element}, {is_inside})")
        if weights:
            weights.declare(s)
        else:
            assert computed is not None
            start = s.offset(computed, ["batch", f"(tap * {s.size(channels)})", None])
            _declare_computed(s, computed, channels, f"return {start};")
        results = Results.of(region, out).changed(lambda view: _grouped(view, group))
        _declare_finish(s, results, dtype, [1], [0, *range(3, x.rank + 1)], 2, left.sums(weights))

    rows, columns = product((out.shape[0], *out.shape[2:])), out.shape[1] // group
    step = steps.plain(dtype, op.are_padded) if isinstance(op, Convolution) else steps.packed(False)
    fewest = math.prod(n if isinstance(n, int) else _FEWEST_PIXELS for n in out.shape[2:])
    add_product(
        region, Product(step, group, rows, columns, taps, ceil_div(channels, 4), declare, fewest)
    )
    return out


def _grouped(view: View, group: int) -> View:
    """[batch, group, channels, ...]."""
    (batch, channels, *sizes), (outer, step, *inner) = view.shape, view.strides
    shape = (batch, group, channels // group, *sizes)
    return replace(view, shape=shape, strides=(outer, step * shape[2], step, *inner))


def window_origins(s: Shader, axes: Sequence[Window[Dim]], outputs: Sequence[str]) -> list[str]:
    """The coordinates of a window's first tap, which wrap around in the padding."""
    pairs = zip(axes, outputs, strict=True)
    return [f"{output} * {axis.stride}u - {s.size(axis.before)}" for axis, output in pairs]


def window_places(
    s: Shader, axes: Sequence[Window[Dim]], origins: Sequence[str], tap: str
) -> tuple[str, list[str], str]:
    """Statements for one tap of a window, its coordinates, and whether those are in the input."""
    code, taps = s.unravel(tap, tuple(axis.kernel for axis in axes), "k")
    lines, inside = [code], []
    for number, (axis, origin, k) in enumerate(zip(axes, origins, taps, strict=True)):
        lines.append(f"let x{number} = {origin} + {k} * {axis.dilation}u;")
        inside.append(f"(x{number} < {s.size(axis.size)})")
    return "\n".join(lines), [f"x{number}" for number in range(len(axes))], " & ".join(inside)


def _declare_rows(s: Shader, row: str, kind: str = "u32", tap: str = "return row;") -> None:
    s.declare(f"fn $row(batch: u32, row: u32) -> {kind} {{\n{row}\n}}")
    s.declare(f"fn $tap(row: {kind}, tap: u32) -> u32 {{\n{tap}\n}}")


def _declare_windows(s: Shader, x: View, axes: Sequence[Window[Dim]]) -> None:
    """A row is its image's offset, and its window's origin."""
    code, (image, *outputs) = s.unravel("row", (x.shape[0], *(axis.output for axis in axes)), "o")
    start = s.offset(x, [image, "batch", None, *[None] * len(axes)])
    row = f"{code}\nreturn array({', '.join([start, *window_origins(s, axes, outputs)])});"
    origins = [f"row[{number + 1}]" for number in range(len(axes))]
    places, at, inside = window_places(s, axes, origins, "tap")
    offset = s.offset(replace(x, offset=0), [None, None, None, *at])
    tap = f"{places}\nreturn select({_IN_PADDING}, row[0] + {offset}, {inside});"
    _declare_rows(s, row, f"array<u32, {len(axes) + 1}>", tap)


def _scalar(region: RegionBuilder, s: Shader, value: Value | None) -> str:
    if value is not None and value.constant is not None:
        return f"i32({s.uniform(int(value.constant.item()))})"
    return s.load(region.view(value), [None] * value.rank) if value else ""


def _declare_left(s: Shader, step: steps.Step, four: str) -> None:
    s.declare(f"fn $left(at: u32, tap: u32, quad: u32) -> {step.left} {{\nreturn {four};\n}}")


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
    sums: str = "sums",
) -> None:
    """`batch`, `rows` and `column` say which axes of the results those are."""
    (batches, heights), outer = collapsed(results.views, batch, rows)
    views = [
        replace(
            view,
            shape=(*view.shape, own.shape[column]),
            strides=(*view.strides, own.strides[column]),
        )
        for view, own in zip(outer, results.views, strict=True)
    ]
    parts = s.unravel("g", batches, "g"), s.unravel("m", heights, "m")
    at = [*parts[0][1], *parts[1][1], "n"]
    store = replace(results, views=views).store_four(s, at, len(at) - 1, sums, dtype)
    signature = f"(g: u32, m: u32, column: u32, sums: vec4<{wgsl_type(dtype)}>)"
    body = f"let n = column * 4u;\n{parts[0][0]}\n{parts[1][0]}\n{store}"
    s.declare(f"fn $finish{signature} {{\n{body}\n}}")

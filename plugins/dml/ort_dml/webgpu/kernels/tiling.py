"""The one matrix kernel, in two tilings: registers alone, and workgroup memory for GPUs.

A convolution's windows are gathered as the rows are read, with no copy of the image.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from ort_dml.tensors import Tensor
from ort_dml.webgpu.kernels.epilogue import Epilogue
from ort_dml.webgpu.kernels.sums import Sum
from ort_dml.webgpu.kernels.windows import Slide
from ort_dml.webgpu.shader import Dispatch, Lanes, Shader
from ort_dml.webgpu.storage import wgsl_type
from ort_dml.webgpu.tuning import Tuning

_TILE, _TILE_DEPTH, _SIDE = 64, 16, 16  # a workgroup has _SIDE * _SIDE invocations
_PLAIN_DEPTH = 8192  # blocks double the registers, and up to here the error stays below 1e-4
_OUTSIDE = "0xffffffffu"


@dataclass(frozen=True)
class Product:
    """`output[i, j, *row, n]` sums `a[i, j, *input row, k] * b[i, j, *tap, k, n]` over taps and k.

    `axes` say which input row each tap reads, along the last of the rows' axes. The zero points,
    one for each row of `a` and each column of `b`, broadcast to the output.
    """

    a: Tensor
    b: Tensor
    epilogue: Epilogue
    a_zero: Tensor | None = None
    b_zero: Tensor | None = None
    axes: tuple[Slide, ...] = ()

    @property
    def output(self) -> Tensor:
        return self.epilogue.output

    @property
    def batch(self) -> int:
        return math.prod(self.output.sizes[:2])

    @property
    def rows(self) -> int:
        return math.prod(self.output.sizes[2:-1])

    @property
    def columns(self) -> int:
        return self.output.sizes[-1]

    @property
    def depth(self) -> int:
        return self.a.sizes[-1]

    @property
    def taps(self) -> int:
        return math.prod(axis.taps for axis in self.axes)

    @property
    def sum(self) -> Sum:
        """Of the row `#`."""
        return Sum("sum#", wgsl_type(self.a.dtype, 4), self.taps * self.depth > _PLAIN_DEPTH)


def tiled(product: Product, tuning: Tuning) -> Dispatch:
    shader = Shader(tuning)
    _declare_operands(shader, product)
    is_large = min(product.rows, product.columns) >= _TILE // 2 and product.depth >= _TILE_DEPTH
    if tuning.shared_tiles and is_large:
        return _in_workgroup_memory(shader, product)
    return _in_registers(shader, product, tuning.tile_rows if product.rows > 1 else 1)


def _declare_operands(shader: Shader, product: Product) -> None:
    """The functions through which both tilings see the product. `g` has the two batch indices."""
    a, b, output, axes = product.a, product.b, product.output, product.axes
    scalar, vector = wgsl_type(a.dtype), wgsl_type(a.dtype, 4)
    uint, lanes, count = shader.uint, Lanes(output.rank - 1), len(product.axes)
    unravel_row, row = shader.unravel("m", output.sizes[2:-1], "r")
    unravel_tap, tap = shader.unravel("t", [max(axis.taps, 1) for axis in axes], "t")
    outer, inner = row[: len(row) - count], row[len(row) - count :]
    starts = [f"{r} * {uint(x.stride)} + {uint(x.start)}" for r, x in zip(inner, axes, strict=True)]
    steps = [f"{t} * {uint(x.step)}" for t, x in zip(tap, axes, strict=True)]
    places = [f"(row.start[{n}] + tap.step[{n}])" for n in range(count)]
    inside = [f"{p} < {uint(size)}" for p, size in zip(places, a.sizes[-1 - count :], strict=False)]
    shift = [
        f"{p} * {uint(step)}" for p, step in zip(places, a.strides[-1 - count :], strict=False)
    ]
    a_zero = b_zero = "0"
    if product.a_zero:
        a_zero = shader.load(product.a_zero.broadcast(output.sizes), ["g.x", "g.y", *row, None])
    if product.b_zero:
        at = ["g.x", "g.y", *[None] * len(row), "n"]
        b_zero = shader.load(product.b_zero.broadcast(output.sizes), at, lanes)
    left = f"{shader.reader(a, Lanes(a.rank - 1))}(start + k * {uint(a.strides[-1])})"
    right = f"{shader.reader(b, Lanes(b.rank - 1))}(tap.b + k * {uint(b.strides[-2])})"
    left += " - row.zero" * bool(product.a_zero)
    right += " - zero" * bool(product.b_zero)
    if product.depth % 4:
        depth = uint(product.depth)
        left = f"select({vector}(), {left}, k + vec4u(0, 1, 2, 3) < vec4u({depth}))"
        right = f"select({vector}(), {right}, k < {depth})"
    if axes:
        left = f"select({vector}(), {left}, start != {_OUTSIDE})"
    shader.declare(f"""
struct Row {{ base: u32, start: vec3u, zero: {scalar} }}
struct Tap {{ b: u32, step: vec3u }}
fn batch_at(i: u32) -> vec2u {{
  let inner = {uint(output.sizes[1])};
  return vec2u(i / inner, i % inner);
}}
fn row_at(g: vec2u, wanted: u32) -> Row {{
  let m = min(wanted, {uint(product.rows - 1)});
  {unravel_row}
  let base = {shader.offset(a, ["g.x", "g.y", *outer, *[None] * (count + 1)])};
  return Row(base, {_vec3(starts)}, {a_zero});
}}
fn tap_at(g: vec2u, t: u32, n: u32) -> Tap {{
  {unravel_tap}
  return Tap({shader.offset(b, ["g.x", "g.y", *tap, None, "n"])}, {_vec3(steps)});
}}
fn row_start(row: Row, tap: Tap) -> u32 {{
  return select({_OUTSIDE}, {" + ".join(["row.base", *shift])}, {" && ".join(inside) or "true"});
}}
fn column_zero(g: vec2u, n: u32) -> {vector} {{ return {vector}({b_zero}); }}
fn left(row: Row, start: u32, k: u32) -> {vector} {{ return {left}; }}
fn right(tap: Tap, k: u32, zero: {vector}) -> {vector} {{ return {right}; }}
fn finish(g: vec2u, m: u32, n: u32, total: {vector}) {{
  {unravel_row}
  {product.epilogue.store(shader, ["g.x", "g.y", *row, "n"], "total", lanes)}
}}""")


def _vec3(parts: list[str]) -> str:
    return f"vec3u({', '.join([*parts, '0u', '0u', '0u'][:3])})"


def _each(count: int, template: str) -> str:
    return " ".join(template.replace("#", str(index)) for index in range(count))


def _multiply_add(product: Product, rows: int, left: str) -> str:
    products = " + ".join(f"a#[{k}] * w{k}" for k in range(4))
    return _each(rows, f"let a# = {left}; {product.sum.add(products)}")


def _finish(shader: Shader, product: Product, rows: int) -> str:
    """The sums move up one place each turn, so that the epilogue is compiled only once."""
    shift = " ".join(f"sum{row} = sum{row + 1};" for row in range(rows - 1))
    return f"""{_each(rows, product.sum.end)}
if (n < {shader.uint(product.columns)}) {{
  let end = min(m + {rows}u, {shader.uint(product.rows)});
  for (var row = m; row < end; row++) {{ finish(g, row, n, sum0); {shift} }}
}}"""


def _in_registers(shader: Shader, product: Product, rows: int) -> Dispatch:
    """An invocation has `rows` rows by four columns."""
    sizes = product.batch, -(-product.rows // rows), -(-product.columns // 4)
    unravel, (batch, row, column) = shader.unravel("index", sizes, "c")
    body = f"""{unravel}
let g = batch_at({batch}); let m = {row} * {rows}u; let n = {column} * 4u;
let zero = column_zero(g, n);
{_each(rows, f"let row# = row_at(g, m + #u); {product.sum.start}")}
for (var t = 0u; t < {shader.uint(product.taps)}; t++) {{
  let tap = tap_at(g, t, n);
  {_each(rows, "let start# = row_start(row#, tap);")}
  for (var k = 0u; k < {shader.uint(product.depth)}; k += 4u) {{
    {_each(4, "let w# = right(tap, k + #u, zero);")}
    {_multiply_add(product, rows, "left(row#, start#, k)")}
  }}
}}
{_finish(shader, product, rows)}"""
    return shader.each(math.prod(sizes), body, product.taps * (product.depth // 4 + 3) + rows)


def _in_workgroup_memory(shader: Shader, product: Product) -> Dispatch:
    """A workgroup has 64 by 64 outputs. Each invocation fetches one vector of each operand."""
    vector, quads = wgsl_type(product.a.dtype, 4), _TILE_DEPTH // 4
    shader.declare(f"var<workgroup> lefts: array<{vector}, {_TILE * quads}>;")
    shader.declare(f"var<workgroup> rights: array<{vector}, {_TILE_DEPTH * _SIDE}>;")
    sizes = product.batch, -(-product.rows // _TILE), -(-product.columns // _TILE)
    unravel, (batch, row, column) = shader.unravel("group", sizes, "c")
    depth = shader.uint(product.depth)
    body = f"""{unravel}
let x = lane % {_SIDE}u; let y = lane / {_SIDE}u;
let g = batch_at({batch}); let m = {row} * {_TILE}u + y * 4u; let n = {column} * {_TILE}u + x * 4u;
let zero = column_zero(g, n);
let fetched = row_at(g, {row} * {_TILE}u + lane / {quads}u);
{_each(4, product.sum.start)}
for (var t = 0u; t < {shader.uint(product.taps)}; t++) {{
  let tap = tap_at(g, t, n);
  let start = row_start(fetched, tap);
  for (var first = 0u; first < {depth}; first += {_TILE_DEPTH}u) {{
    let k = first + lane % {quads}u * 4u;
    lefts[lane] = select({vector}(), left(fetched, start, k), k < {depth});
    rights[lane] = select({vector}(), right(tap, first + y, zero), first + y < {depth});
    workgroupBarrier();
    for (var quad = 0u; quad < {quads}u; quad++) {{
      {_each(4, f"let w# = rights[(quad * 4u + #u) * {_SIDE}u + x];")}
      {_multiply_add(product, 4, f"lefts[(y * 4u + #u) * {quads}u + quad]")}
    }}
    workgroupBarrier();
  }}
}}
{_finish(shader, product, 4)}"""
    iterations = product.taps * (product.depth // _TILE_DEPTH + 1) * (quads + 2)
    return shader.each_group(math.prod(sizes), _SIDE * _SIDE, body, iterations)

"""The loop nest of a product whose operands come straight from their buffers."""

from __future__ import annotations

from ort_core.provider.shapes import ceil_div, product
from ort_dml.webgpu.kernels.nest import Nest, Product
from ort_dml.webgpu.shader import Kernel, lines


def direct(nest: Nest) -> Kernel:
    p, s, t = nest.p, nest.s, nest.tiling
    width, rows, columns = t.lanes // t.splits, range(t.rows), range(t.quads)
    grid = p.batch, ceil_div(p.rows, t.rows), ceil_div(p.across, t.quads)
    code, (batch, row, column) = s.unravel("index", grid, "g")
    taps = _tap_splits(p, t.splits)
    quads, last_row, last_column = t.splits // taps, s.size(p.rows - 1), s.size(p.across - 1)
    store = _joined(nest) if t.splits > 1 else f"if (place == index) {{\n{nest.store(1, 1)}\n}}"
    body = f"""let place = group * {width}u + lane % {width}u;
let split = lane / {width}u;
let index = min(place, {s.uniform(product(grid))} - 1u);
{code}
let batch = {batch};
let row = {row} * {t.rows}u;
let column = {column} * {t.quads}u;
{lines(f"let row{i} = $row(batch, min(row + {i}u, {last_row}));" for i in rows)}
{lines(f"let column{j} = min(column + {j}u, {last_column});" for j in columns)}
{nest.start()}
var added = 0u;
for (var tap = split / {quads}u; tap < {s.size(p.taps)}; tap += {taps}u) {{
{lines(f"let at{i} = $tap(row{i}, tap);" for i in rows)}
{lines(f"let scales{j} = $scales(batch, tap, column{j});" for j in columns)}
for (var quad = split % {quads}u; quad < {s.size(p.quads)}; quad += {quads}u) {{
{lines(f"let b{j} = $right(batch, tap, quad, column{j}, scales{j});" for j in columns)}
{nest.step(lambda i: f"$left(at{i}, tap, quad)")}
added++;
{nest.end_of_block("added")}
}}
}}
{nest.end()}
{store}"""
    turns = ceil_div(p.taps, taps) * (ceil_div(p.quads, quads) + 1) + t.splits + t.rows
    return s.each_group(ceil_div(product(grid), width), t.lanes, body, turns)


def _tap_splits(p: Product, splits: int) -> int:
    """How many of the splits take different taps. The others take different quads of a tap."""
    if not isinstance(quads := p.quads, int):
        return 1
    choices = (1 << n for n in range(splits.bit_length()))
    return min(choices, key=lambda n: -(-p.taps // n) * (-(-quads * n // splits) + 1))


def _joined(nest: Nest) -> str:
    """The invocations that shared a tile's depth now share its results."""
    t, sums, kind = nest.tiling, nest.sums, nest.p.step.sums
    width, parts = t.lanes // t.splits, nest.s.scratch(kind, len(sums) * t.lanes)
    return f"""{lines(f"{parts}[lane + {n * t.lanes}u] = {x};" for n, x in enumerate(sums))}
workgroupBarrier();
for (var i = split; i < {len(sums)}u && place == index; i += {t.splits}u) {{
var sum = {kind}();
for (var k = 0u; k < {t.lanes}u; k += {width}u) {{
sum += {parts}[i * {t.lanes}u + lane % {width}u + k];
}}
{nest.finish(f"row + i / {t.quads}u", f"column + i % {t.quads}u", "sum")}
}}"""

"""Running sums and products."""

from __future__ import annotations

from dataclasses import dataclass

from ort_core.provider import Expr, Value
from ort_core.provider.expr import walk
from ort_core.provider.loops import LoopOp
from ort_core.provider.shapes import ceil_div, product
from ort_dml.webgpu.expressions import REDUCTIONS, applied, start_of, widened_if_product
from ort_dml.webgpu.kernels.reductions import BLOCK
from ort_dml.webgpu.lowering import Case, RegionBuilder, lowering
from ort_dml.webgpu.shader import Kernel, collapsed
from ort_dml.webgpu.storage import View, wgsl_type

_LANES = 256


@dataclass(frozen=True)
class Scan(LoopOp):
    """The `reduction` of `x` along `axis`, up to each element, or up to the one before it."""

    reduction: Expr
    axis: int
    exclusive: bool


@lowering(Scan)
def scan(region: RegionBuilder, op: Scan, x: Value) -> View:
    """In a long row each lane totals a segment, and starts from the totals of those before it."""
    result, length = region.output(region.view(x).order), x.shape[op.axis]
    others = [axis for axis in result.order if axis != op.axis]
    (rows, line), (source, out) = collapsed([region.view(x), result], others, [op.axis])
    total = widened_if_product(op.reduction)
    reduction = next(part for part in walk([total]) if part.primitive in REDUCTIONS)
    start = start_of(reduction)

    def joined(a: str, b: str) -> str:
        return applied(reduction.primitive.name, reduction.dtype, a, b)

    def kernel(lanes: int) -> Kernel:
        s, segment = region.shader(), ceil_div(length, lanes)
        code, row = s.unravel("index" if lanes == 1 else "group", rows, "r")
        at = [*row, *["j"] * len(line)]
        terms: dict[Expr, str] = {}
        term = s.evaluate(reduction.arguments[0], terms, [source], at)

        def swept(before: str = "", after: str = "") -> str:
            return f"""for (var block = first; block < end; block += {BLOCK}u) {{
var part = {start};
for (var j = block; j < min(block + {BLOCK}u, end); j++) {{
{term}
{before}
part = {joined("part", terms[reduction.arguments[0]])};
{after}
}}
total = {joined("total", "part")};
}}"""

        known = {reduction: "so_far"}
        store = f"""{{
let so_far = {joined("total", "part")};
{s.evaluate(total, known, [], at)}
{s.store(out, at, known[total])}
}}"""
        writing = swept(before=store) if op.exclusive else swept(after=store)
        head = f"""{code}
let first = {"0u" if lanes == 1 else f"lane * {s.size(segment)}"};
let end = min(first + {s.size(segment)}, {s.size(length)});
var total = {start};"""
        if lanes == 1:
            return s.each(product(rows), f"{head}\n{writing}", 2 * length)
        totals = s.scratch(wgsl_type(reduction.dtype), lanes)
        body = f"""{head}
{swept()}
for (var reach = 1u; reach < {lanes}u; reach *= 2u) {{
{totals}[lane] = total;
workgroupBarrier();
if (lane >= reach) {{
let earlier = {totals}[lane - reach];
total = {joined("earlier", "total")};
}}
workgroupBarrier();
}}
{totals}[lane] = total;
workgroupBarrier();
total = select({start}, {totals}[max(lane, 1u) - 1u], lane > 0u);
{writing}"""
        return s.each_group(product(rows), lanes, body, 3 * segment + 8)

    limit = max(region.target.tuning.serial_row, _LANES)
    region.add_first([Case(length, limit, lambda: kernel(1))], lambda: kernel(_LANES))
    return result

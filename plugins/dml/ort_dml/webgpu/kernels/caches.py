"""Extending a cache of keys or values, in place if a run asks for that."""

from __future__ import annotations

from dataclasses import dataclass

from ort_core.provider import Value
from ort_core.provider.loops import CacheUpdate, LoopOp
from ort_core.provider.shapes import product
from ort_dml.webgpu.kernels.loops import recomputed
from ort_dml.webgpu.lowering import RegionBuilder, lowering
from ort_dml.webgpu.plan import Failure
from ort_dml.webgpu.storage import BOOL, View, wgsl_type


@dataclass(frozen=True)
class CacheScatter(LoopOp):
    """As `CacheUpdate`, but the tokens of `past` stay after a row's end too."""


@lowering(CacheUpdate, CacheScatter)
def update(
    region: RegionBuilder, op: LoopOp, new: Value, ends: Value, past: Value | None = None
) -> View:
    """An invocation has four columns, if those can be a vector."""
    s, out, is_scatter = region.shader(), region.output().narrowed(3), isinstance(op, CacheScatter)
    (batch, heads, capacity, depth), length = out.shape, new.shape[2]
    in_place = region.may_overwrite(past, out) if past else 0
    tokens, kind = in_place * length + (1 - in_place) * capacity, wgsl_type(out.dtype)
    is_wide = out.has_vectors(3) and out.dtype != BOOL
    grid = batch, heads, tokens, depth // 4 if is_wide else depth
    code, (row, head, step, column) = s.unravel("index", grid, "c")
    at, added = [row, head, "token", "column"], s.size(length)
    least = f"i32({added})" if is_scatter else "1"
    fresh = recomputed(region, s, region.view(new), [row, head, "(token - held)", "(column + k)"])
    older = s.load(region.view(past), at) if past else "value"
    if is_wide:
        kind, fresh = f"vec4<{kind}>", f"for (var k = 0u; k < 4u; k++) {{ value[k] = {fresh}; }}"
        if past:
            view = region.view(past)
            older = f"{s.quads(view, 3)}({s.offset(view, [*at[:3], None])}, column)"
    else:
        fresh = f"let k = 0u;\nvalue = {fresh};"
    body = f"""{code}
let column = {column} * {4 if is_wide else 1}u;
let given = {s.load(region.view(ends), [row, None])};
let end = narrowed(given);
let held = u32(max(end - i32({added}), 0));
let is_covered = held <= {s.size(past.shape[2] if past else 0)};
if (end < {least} || !is_covered || held + {added} > {s.size(capacity)}) {{
{s.fail(Failure.LENGTH, "given", s.size(capacity))}
return;
}}
let token = {step} + {s.size(in_place)} * held;
var value = {kind}();
if (token - held < {added}) {{
{fresh}
}} else if ({"true" if is_scatter else "token < held"}) {{
value = {older};
}}
{(s.store_four if is_wide else s.store)(out, at, "value")}"""
    region.add(s.each(product(grid), body))
    return out

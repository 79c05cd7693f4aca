"""Extending a cache of keys or values, in place if a run asks for that."""

from __future__ import annotations

from dataclasses import dataclass

from ort_core.provider import Value
from ort_core.provider.loops import CacheUpdate, LoopOp
from ort_dml.webgpu.kernels.loops import recomputed
from ort_dml.webgpu.lowering import RegionBuilder, lowering
from ort_dml.webgpu.plan import Failure
from ort_dml.webgpu.storage import View, wgsl_type


@dataclass(frozen=True)
class CacheScatter(LoopOp):
    """As `CacheUpdate`, but the tokens of `past` stay after a row's end too."""


@lowering(CacheUpdate, CacheScatter)
def update(
    region: RegionBuilder, op: LoopOp, new: Value, ends: Value, past: Value | None = None
) -> View:
    s, out, is_scatter = region.shader(), region.output(), isinstance(op, CacheScatter)
    (batch, heads, capacity, depth), length = out.shape, new.shape[2]
    in_place = region.may_overwrite(past) if past else 0
    tokens = in_place * length + (1 - in_place) * capacity
    code, (row, head, step, column) = s.unravel("index", (batch, heads, tokens, depth), "c")
    at, added = [row, head, "token", column], s.size(length)
    least = f"i32({added})" if is_scatter else "1"
    older = s.load(region.view(past), at) if past else "value"
    body = f"""{code}
let given = {s.load(region.view(ends), [row, None])};
let end = narrowed(given);
let held = u32(max(end - i32({added}), 0));
let is_covered = held <= {s.size(past.shape[2] if past else 0)};
if (end < {least} || !is_covered || held + {added} > {s.size(capacity)}) {{
{s.fail(Failure.LENGTH, "given", s.size(capacity))}
return;
}}
let token = {step} + {s.size(in_place)} * held;
var value = {wgsl_type(out.dtype)}();
if (token - held < {added}) {{
value = {recomputed(region, s, region.view(new), [row, head, "(token - held)", column])};
}} else if ({"true" if is_scatter else "token < held"}) {{
value = {older};
}}
{s.store(out, at, "value")}"""
    region.add(s.each(batch * heads * tokens * depth, body))
    return out

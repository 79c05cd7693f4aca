"""Pools and depthwise convolutions."""

from __future__ import annotations

import math
from dataclasses import replace

from ort_core.provider import Value
from ort_core.provider.loops import Stencil, identity
from ort_core.provider.shapes import product
from ort_dml.webgpu.expressions import literal
from ort_dml.webgpu.kernels.epilogues import Results
from ort_dml.webgpu.kernels.loops import in_memory
from ort_dml.webgpu.kernels.products import window_origins, window_places
from ort_dml.webgpu.kernels.reductions import sweep
from ort_dml.webgpu.lowering import RegionBuilder, constant, lowering
from ort_dml.webgpu.storage import I64, View, wgsl_type


@lowering(Stencil)
def stencil(region: RegionBuilder, op: Stencil, x: Value, fill: Value | None = None) -> View:
    """An invocation has four channels, if those are neighbours in memory."""
    s, source, dtype = region.shader(is_costly=True), in_memory(region, x), op.reduction.dtype
    out, taps = region.output(source.order), math.prod(axis.kernel for axis in op.axes)
    is_wide = source.strides[1] == 1 and x.shape[1] % 4 == 0 and x.dtype != I64
    out = out.narrowed(1) if is_wide else out
    lanes = range(4 if is_wide else 1)
    grid = replace(out, shape=(out.shape[0], out.shape[1] // len(lanes), *out.shape[2:]))
    code, (image, channel, *pixel) = s.coordinates("index", grid)
    places, inner, inside = window_places(s, op.axes, window_origins(s, op.axes, pixel), "j")

    def read(view: View, at: list[str | None]) -> str:
        """Along the view's axis 1."""
        if is_wide:
            return f"{s.quads(view, 1)}({s.offset(view, [at[0], None, *at[1:]])}, first)"
        return s.load(view, [at[0], "first", *at[1:]])

    kind = f"vec4<{wgsl_type(dtype)}>" if is_wide else wgsl_type(dtype)
    outside = literal(identity(op.reduction), dtype)
    if fill is not None:
        outside = f"{wgsl_type(dtype)}({s.load(region.view(fill), [None] * fill.rank)})"
    body = f"""{places}
var term = {kind}({outside});
if ({inside}) {{ term = {kind}({read(source, [image, *inner])}); }}"""
    if op.weights is not None:
        body += f"\nterm *= {read(constant(op.weights.reshape(-1, taps).T), ['j'])};"
    totals = [(op.reduction, f"total{n}", f"term[{n}]" if is_wide else "term") for n in lanes]
    results, at = Results.of(region, out), [image, "first", *pixel]
    if is_wide:
        store = results.store_four(s, at, 1, "vec4(total0, total1, total2, total3)", dtype)
    else:
        store = results.store(s, at, "total0", dtype)
    main = f"""{code}
let first = {channel} * {len(lanes)}u;
{sweep(s, totals, body, "0u", taps)}
{store}"""
    region.add(s.each(product(grid.shape), main, taps * 65 // 64 + 4))
    return out

"""Pools. Lanes run along the channels, where those are innermost."""

from __future__ import annotations

import math
from collections.abc import Iterator

from ort_dml import operators as dml
from ort_dml.tensors import FLOAT32, Tensor
from ort_dml.webgpu.kernels.epilogue import Epilogue
from ort_dml.webgpu.kernels.rows import Rows
from ort_dml.webgpu.kernels.sums import BLOCK, Sum
from ort_dml.webgpu.kernels.table import dispatches
from ort_dml.webgpu.kernels.windows import loop_count, slides, tap_coordinates, window_loops
from ort_dml.webgpu.shader import ONE_LANE, Dispatch, Lanes, Shader
from ort_dml.webgpu.storage import wgsl_type
from ort_dml.webgpu.tuning import Tuning

Pool = dml.MaxPooling2 | dml.LpPooling1 | dml.AveragePooling1 | dml.QuantizedLinearAveragePooling


class _Pool:
    """One invocation for each output. `element` is the input under the current tap."""

    def __init__(self, operator: Pool, tuning: Tuning, vectorized: bool = True) -> None:
        self._x, output = operator.input_tensor, operator.output_tensor
        self._axes = slides(
            operator.window_size, operator.strides, operator.dilations, operator.start_padding
        )
        self.shader, self.lanes = Shader(tuning), Lanes.of(output, [1] * vectorized)
        self._grid = self.shader.grid(output.sizes, self.lanes)
        self.at, self.kind = self._grid.at, wgsl_type(self._x.dtype, self.lanes.width)
        self.element = self.shader.load(self._x, tap_coordinates(self.at), self.lanes)
        self.total = Sum("total", self.kind, math.prod(operator.window_size) > BLOCK)

    def dispatch(self, before: str, each_tap: str, after: str, inner_loop: int = 1) -> Dispatch:
        loops = window_loops(self.shader, self._x, self.at, self._axes, each_tap)
        body = "\n".join([self._grid.code, before, loops, after])
        return self.shader.each(self._grid.count, body, loop_count(self._axes) * inner_loop)


@dispatches.register
def max_pooling(operator: dml.MaxPooling2, tuning: Tuning) -> Iterator[Dispatch]:
    x, indices = operator.input_tensor, operator.output_indices_tensor
    pool = _Pool(operator, tuning, vectorized=indices is None)
    is_float = x.dtype.kind == "f"
    before = f"var best = {pool.kind}(); var found = -1;"  # each window has an element
    after = pool.shader.store(operator.output_tensor, pool.at, "best", pool.lanes)
    if indices is None:
        pick = "max" if not is_float else "larger" if pool.lanes.width == 1 else "larger_lanes"
        each_tap = (
            f"let v = {pool.element}; best = select({pick}(best, v), v, found < 0); found = 0;"
        )
        yield pool.dispatch(before, each_tap, after)
        return
    here = pool.shader.offset(Tensor.dense(x.buffer, x.sizes), tap_coordinates(pool.at))
    wins = "v > best || found < 0" + " || (is_nan(v) && !is_nan(best))" * is_float
    each_tap = f"let v = {pool.element}; if ({wins}) {{ best = v; found = i32({here}); }}"
    yield pool.dispatch(before, each_tap, after + pool.shader.store(indices, pool.at, "found"))


@dispatches.register
def lp_pooling(operator: dml.LpPooling1, tuning: Tuning) -> Iterator[Dispatch]:
    pool = _Pool(operator, tuning, vectorized=False)
    p = pool.shader.real(operator.p)
    root = f"power({pool.total.value}, 1.0 / {p})"
    after = pool.shader.store(operator.output_tensor, pool.at, root)
    each_tap = pool.total.add(f"power(abs({pool.element}), {p})")
    yield pool.dispatch(pool.total.start, each_tap, after, operator.p.bit_length() + 2)


@dispatches.register
def average_pooling(
    operator: dml.AveragePooling1 | dml.QuantizedLinearAveragePooling, tuning: Tuning
) -> Iterator[Dispatch]:
    x, output = operator.input_tensor, operator.output_tensor
    epilogue, zero_point = Epilogue(output), None
    if isinstance(operator, dml.QuantizedLinearAveragePooling):
        scales = operator.input_scale_tensor, operator.output_scale_tensor
        epilogue = Epilogue(output, scales=scales, zero_point=operator.output_zero_point_tensor)
        zero_point = operator.input_zero_point_tensor
    is_padded = any(operator.start_padding + operator.end_padding)
    if operator.window_size == x.sizes[2:] and not is_padded and math.prod(output.sizes[2:]) == 1:
        yield _whole_image(x, zero_point, epilogue, tuning)
        return
    pool = _Pool(operator, tuning)
    zero = pool.shader.load(zero_point, pool.at, pool.lanes) if zero_point else f"{pool.kind}()"
    count = (
        pool.shader.uint(math.prod(operator.window_size)) if operator.include_padding else "count"
    )
    total = f"{wgsl_type(FLOAT32, pool.lanes.width)}({pool.total.value})"
    divide = "quotient" if pool.lanes.width == 1 else "quotient_lanes"
    mean = f"{divide}({total}, f32(max({count}, 1u)))"
    yield pool.dispatch(
        f"let zero = {zero}; {pool.total.start} var count = 0u;",
        f"{pool.total.add(f'{pool.element} - zero')} count++;",
        epilogue.store(pool.shader, pool.at, mean, pool.lanes),
    )


def _whole_image(
    x: Tensor, zero_point: Tensor | None, epilogue: Epilogue, tuning: Tuning
) -> Dispatch:
    """A window that covers the image is a reduction, which a whole workgroup can share."""
    rows = Rows(tuning, [x], range(2, x.rank), merged=False)
    zero = rows.shader.load(zero_point, [None] * x.rank) if zero_point else "0"
    rows.fold_mean("mean", f"f32({rows.element(x)} - {zero})")
    at = [*rows.outer, *[None] * (x.rank - 2)]
    rows.once(epilogue.store(rows.shader, at, "mean", ONE_LANE))
    return rows.dispatch()

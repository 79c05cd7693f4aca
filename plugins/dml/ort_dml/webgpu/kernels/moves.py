"""Kernels that move elements: slices, joins, padding, gathers and resampling."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from ort_dml import operators as dml
from ort_dml.lowering.emitter import constant
from ort_dml.tensors import INT64, Tensor
from ort_dml.webgpu.kernels.elementwise import copied
from ort_dml.webgpu.kernels.table import dispatches
from ort_dml.webgpu.shader import Dispatch, Lanes, Shader
from ort_dml.webgpu.tuning import Tuning


@dispatches.register
def slice_(operator: dml.Slice1, tuning: Tuning) -> Iterator[Dispatch]:
    view, output = operator.input_tensor, operator.output_tensor
    for axis, step in enumerate(operator.input_window_strides):
        start = operator.input_window_offsets[axis]
        start += operator.input_window_sizes[axis] - 1 if step < 0 else 0
        view = view.sliced(axis, start, output.sizes[axis], step)
    return copied(view, output, tuning)


@dispatches.register
def join(operator: dml.Join, tuning: Tuning) -> Iterator[Dispatch]:
    axis, start = operator.axis, 0
    for part in operator.input_tensors:
        yield from copied(
            part, operator.output_tensor.sliced(axis, start, part.sizes[axis]), tuning
        )
        start += part.sizes[axis]


@dispatches.register
def padding(operator: dml.Padding1, tuning: Tuning) -> Iterator[Dispatch]:
    x, output, shader = operator.input_tensor, operator.output_tensor, Shader(tuning)
    padded = [axis for axis in range(x.rank) if x.sizes[axis] != output.sizes[axis]]
    lanes = Lanes.of(output, [axis for axis in range(x.rank) if axis not in padded])
    grid = shader.grid(output.sizes, lanes)
    lines, at = [grid.code, "var inside = true;"], list(grid.at)
    for axis in padded:
        index, last = f"i{axis}", f"last{axis}"
        lines.append(
            f"let {index} = i32({at[axis]} - {shader.uint(operator.start_padding[axis])});"
            f"let {last} = i32({shader.uint(x.sizes[axis] - 1)});"
            f"inside = inside && {index} >= 0 && {index} <= {last};"
        )
        if operator.padding_mode == dml.PaddingMode.REFLECTION:
            at[axis] = f"u32({last} - abs(abs({index}) % max(2 * {last}, 1) - {last}))"
        else:
            at[axis] = f"u32(clamp({index}, 0, {last}))"
    value = shader.load(x, at, lanes)
    if operator.padding_mode == dml.PaddingMode.CONSTANT:
        fill = constant(operator.padding_value).broadcast(output.sizes)
        value = f"select({shader.load(fill, at, lanes)}, {value}, inside)"
    yield shader.each(grid.count, "\n".join([*lines, shader.store(output, grid.at, value, lanes)]))


def _position(
    shader: Shader, indices: Tensor, at: Sequence[str | None], size: int, read: str = ""
) -> str:
    index = f"{read or shader.reader(indices)}({shader.offset(indices, at)})"
    return f"position(i32({index}{'.x' * (indices.dtype == INT64)}), {shader.uint(size)})"


@dispatches.register
def gather(operator: dml.Gather | dml.GatherElements, tuning: Tuning) -> Iterator[Dispatch]:
    x, output, axis = operator.input_tensor, operator.output_tensor, operator.axis
    shader, takes_slices = Shader(tuning), isinstance(operator, dml.Gather)
    lanes = Lanes.of(output, [other for other in range(x.rank) if other != axis and takes_slices])
    grid = shader.grid(output.sizes, lanes)
    where = [*[None] * (x.rank - 1), grid.at[axis]] if takes_slices else grid.at
    at = list(grid.at)
    at[axis] = _position(shader, operator.indices_tensor, where, x.sizes[axis])
    store = shader.store(output, grid.at, shader.load(x, at, lanes), lanes)
    yield shader.each(grid.count, f"{grid.code}\n{store}")


@dispatches.register
def gather_nd(operator: dml.GatherNd1, tuning: Tuning) -> Iterator[Dispatch]:
    x, shader = operator.input_tensor, Shader(tuning)
    indices, output = (
        t.permuted([-3, -2, -1]) for t in (operator.indices_tensor, operator.output_tensor)
    )
    grid = shader.grid(output.sizes)
    batch, row, inner = grid.at
    read = shader.reader(indices)
    positions = (
        _position(shader, indices, [batch, row, f"{depth}u"], size, read)
        for depth, size in enumerate(x.sizes[1:-1])
    )
    store = shader.store(output, grid.at, shader.load(x, [batch, *positions, inner]))
    yield shader.each(grid.count, f"{grid.code}\n{store}")


@dispatches.register
def max_unpooling(operator: dml.MaxUnpooling, tuning: Tuning) -> Iterator[Dispatch]:
    x, output, shader = operator.input_tensor, operator.output_tensor, Shader(tuning)
    yield from copied(constant(0, x.dtype), output, tuning)
    grid, flat = shader.grid(x.sizes), Tensor.dense(output.buffer, [output.count])
    target = _position(shader, operator.indices_tensor, grid.at, output.count)
    store = shader.store(flat, [target], shader.load(x, grid.at))
    yield shader.each(grid.count, f"{grid.code}\n{store}")


@dispatches.register
def resample(operator: dml.Resample2, tuning: Tuning) -> Iterator[Dispatch]:
    x, output, shader = operator.input_tensor, operator.output_tensor, Shader(tuning)
    moved = [a for a in range(x.rank) if (operator.scales[a], x.sizes[a]) != (1, output.sizes[a])]
    lanes = Lanes.of(output, [axis for axis in range(x.rank) if axis not in moved])
    grid, read = shader.grid(output.sizes, lanes), shader.reader(x, lanes)
    lines = [grid.code]
    for axis in moved:
        last, shift = shader.uint(x.sizes[axis] - 1), operator.output_pixel_offsets[axis]
        place = (
            f"(f32({grid.at[axis]}) - {shader.real(shift)}) / {shader.real(operator.scales[axis])}"
        )
        place += f" - {shader.real(operator.input_pixel_offsets[axis])}"
        lines.append(
            f"let at{axis} = clamp({place}, 0.0, f32({last})); let low{axis} = u32(at{axis});"
            f"let high{axis} = min(low{axis} + 1u, {last});"
            f"let high_share{axis} = fract(at{axis}); let low_share{axis} = 1.0 - high_share{axis};"
        )
    terms = []
    for corner in itertools.product(("low", "high"), repeat=len(moved)):
        sides = dict(zip(moved, corner, strict=True))
        at = [f"{sides[a]}{a}" if a in sides else name for a, name in enumerate(grid.at)]
        shares = [f"{side}_share{axis}" for axis, side in sides.items()]
        terms.append(" * ".join([*shares, f"{read}({shader.offset(x, at)})"]))
    store = shader.store(output, grid.at, " + ".join(terms), lanes)
    yield shader.each(grid.count, "\n".join([*lines, store]))

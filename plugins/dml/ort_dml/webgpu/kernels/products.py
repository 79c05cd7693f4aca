"""Matrix products and convolutions, each turned into a `Product`."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from functools import partial

from ort_dml import operators as dml
from ort_dml.tensors import Tensor
from ort_dml.webgpu.kernels.epilogue import Epilogue
from ort_dml.webgpu.kernels.sums import BLOCK, Sum
from ort_dml.webgpu.kernels.table import dispatches
from ort_dml.webgpu.kernels.tiling import Product, tiled
from ort_dml.webgpu.kernels.windows import Slide, loop_count, slides, tap_coordinates, window_loops
from ort_dml.webgpu.shader import Dispatch, Lanes, Shader
from ort_dml.webgpu.storage import wgsl_type
from ort_dml.webgpu.tuning import Tuning

Convolution = dml.Convolution | dml.ConvolutionInteger | dml.QuantizedLinearConvolution


@dispatches.register
def gemm(operator: dml.Gemm, tuning: Tuning) -> Iterator[Dispatch]:
    epilogue = Epilogue(
        operator.output_tensor,
        operator.c_tensor,
        operator.alpha,
        operator.beta,
        operator.fused_activation,
    )
    yield tiled(Product(operator.a_tensor, operator.b_tensor, epilogue), tuning)


@dispatches.register
def integer_product(
    operator: dml.MatrixMultiplyInteger | dml.QuantizedLinearMatrixMultiply, tuning: Tuning
) -> Iterator[Dispatch]:
    output = operator.output_tensor
    epilogue = Epilogue(output)
    if isinstance(operator, dml.QuantizedLinearMatrixMultiply):
        scales = operator.a_scale_tensor, operator.b_scale_tensor, operator.output_scale_tensor
        epilogue = Epilogue(output, scales=scales, zero_point=operator.output_zero_point_tensor)
    zeros = operator.a_zero_point_tensor, operator.b_zero_point_tensor
    yield tiled(Product(operator.a_tensor, operator.b_tensor, epilogue, *zeros), tuning)


@dispatches.register
def convolution(operator: Convolution, tuning: Tuning) -> Iterator[Dispatch]:
    x, w, output = operator.input_tensor, operator.filter_tensor, operator.output_tensor
    axes = tuple(slides(w.sizes[2:], operator.strides, operator.dilations, operator.start_padding))
    zeros: tuple[Tensor | None, Tensor | None] = (None, None)
    if isinstance(operator, dml.Convolution):
        epilogue = Epilogue(output, operator.bias_tensor, activation=operator.fused_activation)
        if operator.direction == dml.ConvolutionDirection.BACKWARD:
            yield from _transposed(operator, epilogue, tuning)
            return
    else:
        epilogue = Epilogue(output)
        zeros = operator.input_zero_point_tensor, operator.filter_zero_point_tensor
    if isinstance(operator, dml.QuantizedLinearConvolution):
        scales = (
            operator.input_scale_tensor,
            operator.filter_scale_tensor,
            operator.output_scale_tensor,
        )
        zero_point = operator.output_zero_point_tensor
        epilogue = Epilogue(output, operator.bias_tensor, scales=scales, zero_point=zero_point)
    if operator.group_count == x.sizes[1] == output.sizes[1] > 1:
        yield _depthwise(Product(x, w, epilogue, *zeros, axes), tuning)
        return
    group, filters, depth, *taps = range(w.rank + 1)
    b = _grouped(w, 0, operator.group_count).permuted([group, *taps, depth, filters])
    yield tiled(_as_product(Product(x, b, epilogue, *zeros, axes), operator.group_count), tuning)


def _grouped(tensor: Tensor, axis: int, groups: int) -> Tensor:
    """With `axis` split into the groups and what is in each."""
    sizes = tensor.sizes
    view = tensor.viewed([*sizes[:axis], groups, sizes[axis] // groups, *sizes[axis + 1 :]])
    assert view is not None
    return view


def _as_product(conv: Product, groups: int) -> Product:
    """`conv` has images with the axes NCHW, and filters with groups, taps, depth and columns."""
    output = conv.epilogue.output

    def pixels_as_rows(image: Tensor) -> Tensor:
        grouped = _grouped(image, 1, groups)
        return grouped.permuted([1, 0, *range(3, grouped.rank), 2]).with_rank(grouped.rank + 1)

    a_zero, b_zero = (
        z and pixels_as_rows(z.broadcast(output.sizes)) for z in (conv.a_zero, conv.b_zero)
    )
    a, b = pixels_as_rows(conv.a), conv.b.with_rank(conv.b.rank + 1)
    product = Product(a, b, conv.epilogue.viewed(pixels_as_rows), a_zero, b_zero, conv.axes)
    is_pointwise = all((axis.taps, axis.stride, axis.start) == (1, 1, 0) for axis in conv.axes)
    return (
        _flattened(product)
        if is_pointwise and a.sizes[:-1] == product.output.sizes[:-1]
        else product
    )


def _flattened(product: Product) -> Product:
    """A 1x1 convolution as a plain matrix product, if its pixels are evenly spaced."""

    def flat(tensor: Tensor) -> Tensor | None:
        return tensor.viewed([*tensor.sizes[:2], math.prod(tensor.sizes[2:-1]), tensor.sizes[-1]])

    def surely_flat(tensor: Tensor) -> Tensor:
        return flat(tensor) or tensor

    if not (flat(product.a) and flat(product.output)):
        return product
    a_zero, b_zero = (zero and surely_flat(zero) for zero in (product.a_zero, product.b_zero))
    a, b = surely_flat(product.a), surely_flat(product.b)
    return Product(a, b, product.epilogue.viewed(surely_flat), a_zero, b_zero)


def _transposed(
    operator: dml.Convolution, epilogue: Epilogue, tuning: Tuning
) -> Iterator[Dispatch]:
    """Outputs that are a stride apart use the same taps, and so form an ordinary convolution."""
    x, w, output = operator.input_tensor, operator.filter_tensor, operator.output_tensor
    group, depth, filters, *taps = range(w.rank + 1)
    all_taps = _grouped(w, 0, operator.group_count).permuted([group, *taps, depth, filters])
    phases = (
        range(min(s, size)) for s, size in zip(operator.strides, output.sizes[2:], strict=True)
    )
    for firsts in itertools.product(*phases):
        b, part, axes = all_taps, epilogue, []
        for n, first in enumerate(firsts):
            stride, dilation = operator.strides[n], operator.dilations[n]
            reach, common = first + operator.start_padding[n], math.gcd(stride, dilation)
            used = [k for k in range(w.sizes[2 + n]) if (reach - k * dilation) % stride == 0]
            tap = used[0] if used else 0
            b = b.sliced(1 + n, tap, max(len(used), 1), stride // common)
            axes.append(
                Slide(len(used), 1, -dilation // common, (reach - tap * dilation) // stride)
            )
            length = len(range(first, output.sizes[2 + n], stride))
            part = part.viewed(
                partial(Tensor.sliced, axis=2 + n, start=first, length=length, step=stride)
            )
        product = Product(x, b, part, axes=tuple(axes))
        yield tiled(_as_product(product, operator.group_count), tuning)


def _depthwise(conv: Product, tuning: Tuning) -> Dispatch:
    """Each channel has its own filter, so lanes run along the channels and nothing is shared."""
    shader, output = Shader(tuning), conv.output
    lanes = Lanes.of(output, [1])
    grid, kind = shader.grid(output.sizes, lanes), wgsl_type(conv.a.dtype, lanes.width)
    pixel = shader.load(conv.a, tap_coordinates(grid.at), lanes)
    at_tap = [None, grid.at[1], *(f"k{n}" for n in range(len(conv.axes)))]
    weight = shader.load(conv.b.permuted([1, 0, *range(2, output.rank)]), at_tap, lanes)
    total = Sum("total", kind, conv.taps > BLOCK)
    lines = [grid.code, total.start]
    for name, zero in (("a_zero", conv.a_zero), ("b_zero", conv.b_zero)):
        value = shader.load(zero.broadcast(output.sizes), grid.at, lanes) if zero else f"{kind}()"
        lines.append(f"let {name} = {value};")
    body = total.add(f"({pixel} - a_zero) * ({weight} - b_zero)")
    lines.append(window_loops(shader, conv.a, grid.at, conv.axes, body))
    lines.append(conv.epilogue.store(shader, grid.at, total.value, lanes))
    return shader.each(grid.count, "\n".join(lines), loop_count(conv.axes))

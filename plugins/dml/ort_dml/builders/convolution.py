"""Convolutions, of floats and of 8-bit integers."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ort_core.provider import DType, Node, Unsupported
from ort_core.provider.shapes import Window, transposed_windows, windows
from ort_dml import operators as dml
from ort_dml.builders.geometry import Geometry, lifted, unlifted
from ort_dml.builders.quantization import scalar
from ort_dml.builders.registry import BYTES, lowers
from ort_dml.lowering.emitter import Emitter
from ort_dml.tensors import INT32, Sizes, Tensor


@dataclass(frozen=True)
class _Operands:
    x: Tensor
    filter: Tensor
    output: Tensor
    geometry: Geometry
    groups: int

    @staticmethod
    def of(emitter: Emitter, node: Node, x: Tensor, w: Tensor, dtype: DType) -> _Operands:
        groups, is_transposed = node.attributes.get("group", 1), node.op_type == "ConvTranspose"
        if x.rank != w.rank or x.sizes[1] != (w.sizes[0] if is_transposed else w.sizes[1] * groups):
            raise Unsupported(f"the input {list(x.sizes)} does not fit the filter {list(w.sizes)}")
        find_windows = transposed_windows if is_transposed else windows
        axes = find_windows(x.sizes[2:], w.sizes[2:], node.attributes)
        if is_transposed:
            x, axes = _with_plain_padding(emitter, x, axes)
        geometry = Geometry.of(axes)
        channels = w.sizes[1] * groups if is_transposed else w.sizes[0]
        x, w = lifted(x), lifted(w)
        output = emitter.new(dtype, (x.sizes[0], channels, *geometry.outputs))
        return _Operands(x, w, output, geometry, groups)

    @property
    def windows(self) -> tuple[Sizes, Sizes, Sizes, Sizes]:
        geometry = self.geometry
        return geometry.strides, geometry.dilations, geometry.before, geometry.after

    def per_channel(self, parameter: Tensor) -> Tensor:
        if parameter.count not in (1, self.output.sizes[1]):
            raise Unsupported(f"a parameter has {parameter.count} values, not one for each filter")
        return parameter.along(1, self.output.rank)

    def scalar(self, parameter: Tensor) -> Tensor:
        return scalar(parameter, self.output.rank)


def _with_plain_padding(
    emitter: Emitter, x: Tensor, axes: list[Window[int]]
) -> tuple[Tensor, list[Window[int]]]:
    """For ConvTranspose. Zeros around `x` stand for negative pads, and for long output padding."""
    fronts, backs, plain = [], [], []
    for axis in axes:
        beyond = axis.before + axis.output - (axis.size - 1) * axis.stride - axis.span
        fronts.append(max(-(axis.before // axis.stride), 0))
        backs.append(max(beyond // axis.stride, 0))
        before = axis.before + fronts[-1] * axis.stride
        plain.append(replace(axis, before=before, after=max(-beyond, 0)))
    return emitter.padded(x, tuple(fronts), tuple(backs)), plain


@lowers("Conv", "ConvTranspose")
def conv(
    emitter: Emitter, x: Tensor, w: Tensor, bias: Tensor | None = None, *, node: Node
) -> Tensor:
    operands = _Operands.of(emitter, node, x, w, x.dtype)
    direction, extra = dml.ConvolutionDirection.FORWARD, (0,) * len(operands.geometry.kernel)
    if node.op_type == "ConvTranspose":
        direction, extra = dml.ConvolutionDirection.BACKWARD, _output_padding(operands)
    operator = dml.Convolution(
        operands.x,
        operands.filter,
        bias and operands.per_channel(bias),
        operands.output,
        dml.ConvolutionMode.CROSS_CORRELATION,
        direction,
        *operands.windows,
        extra,
        operands.groups,
    )
    return unlifted(emitter.emit(operator), x.rank)


def _output_padding(operands: _Operands) -> Sizes:
    """What the output has beyond the reach of the last input."""
    g, extra = operands.geometry, []
    for i, size in enumerate(operands.x.sizes[2:]):
        reach = (size - 1) * g.strides[i] + (g.kernel[i] - 1) * g.dilations[i] + 1
        extra.append(g.before[i] + g.outputs[i] + g.after[i] - reach)
    return tuple(extra)


@lowers("ConvInteger", types=BYTES)
def conv_integer(
    emitter: Emitter,
    x: Tensor,
    w: Tensor,
    x_zero: Tensor | None = None,
    w_zero: Tensor | None = None,
    *,
    node: Node,
) -> Tensor:
    operands = _Operands.of(emitter, node, x, w, INT32)
    operator = dml.ConvolutionInteger(
        operands.x,
        x_zero and operands.scalar(x_zero),
        operands.filter,
        w_zero and operands.per_channel(w_zero),
        operands.output,
        *operands.windows,
        operands.groups,
    )
    return unlifted(emitter.emit(operator), x.rank)


@lowers("QLinearConv", types=BYTES)
def quantized_conv(
    emitter: Emitter,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor | None,
    y_scale: Tensor,
    y_zero: Tensor,
    bias: Tensor | None = None,
    *,
    node: Node,
) -> Tensor:
    operands = _Operands.of(emitter, node, x, w, y_zero.dtype)
    if w_zero and w_zero.is_constant and not w_zero.array().any():
        w_zero = None
    operator = dml.QuantizedLinearConvolution(
        operands.x,
        operands.scalar(x_scale),
        operands.scalar(x_zero),
        operands.filter,
        operands.per_channel(w_scale),
        w_zero and operands.per_channel(w_zero),
        bias and operands.per_channel(bias),
        operands.scalar(y_scale),
        operands.scalar(y_zero),
        operands.output,
        *operands.windows,
        operands.groups,
    )
    return unlifted(emitter.emit(operator), x.rank)

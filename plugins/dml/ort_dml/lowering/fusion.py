"""Folding a bias, a factor or an activation into the operator before it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from ort_dml import operators as dml
from ort_dml.directml.backend import DirectMlBackend
from ort_dml.tensors import FLOAT16, Buffer, Tensor

_TAKE_ACTIVATIONS = (
    dml.Convolution,
    dml.Gemm,
    dml.BatchNormalization,
    dml.MeanVarianceNormalization1,
)


def fused(
    operators: Sequence[dml.Operator], outputs: Sequence[Tensor], backend: DirectMlBackend
) -> list[dml.Operator]:
    """Those of `operators` that the outputs need, fused where the device accepts the result."""
    readers = Counter(tensor.buffer for tensor in outputs)
    needed = []
    for operator in reversed(operators):
        if any(readers[tensor.buffer] for tensor in operator.writes):
            needed.append(operator)
            readers.update(tensor.buffer for tensor in operator.reads)
    by_output: dict[Buffer, dml.Operator] = {}
    for operator in reversed(needed):
        for operand in operator.reads:
            first = by_output.get(operand.buffer) if readers[operand.buffer] == 1 else None
            both = first and _joined(first, operator, operand)
            if both and not backend.refusal(both):
                del by_output[operand.buffer]
                operator = both
                break
        by_output[operator.writes[0].buffer] = operator
    return list(by_output.values())


def _joined(first: dml.Operator, second: dml.Operator, operand: Tensor) -> dml.Operator | None:
    """One operator for the two, of which `second` reads the result of `first` as `operand`."""
    result = second.writes[0]
    is_in_place = operand.strides == result.strides and operand.buffer.count == result.count
    if not is_in_place or result.dtype.kind != "f" or getattr(first, "fused_activation", None):
        return None
    if getattr(first, "trans_b", None):  # it must stay as DirectML expects one after Dequantize
        return None
    output = replace(first.writes[0], buffer=result.buffer)
    match first, second:
        case dml.ElementWiseAdd(a, b), dml.ActivationRelu() | dml.ActivationLeakyRelu():
            return dml.ElementWiseAdd1(a, b, output, second)
        case dml.Convolution() | dml.Gemm(), dml.ElementWiseClip():
            return replace(first, output_tensor=output, fused_activation=second)
        case dml.Gemm(c_tensor=None), _ if factor := _factor(second, operand):
            return replace(first, output_tensor=output, alpha=first.alpha * factor)
        case _, dml.Activation() if isinstance(first, _TAKE_ACTIVATIONS):
            return replace(first, output_tensor=output, fused_activation=second)
        case _, dml.ElementWiseAdd(a, b) if operand.viewed(output.sizes) == first.writes[0]:
            addend = (b if operand is a else a).viewed(output.sizes)
            return _with_addend(first, addend, output) if addend else None
    return None


def _factor(operator: dml.Operator, x: Tensor) -> float | None:
    """By which it scales `x`, if that is float16. Attention's scores may fit only once scaled."""
    if x.dtype != FLOAT16 or not isinstance(
        operator, dml.ElementWiseMultiply | dml.ElementWiseDivide
    ):
        return None
    other = operator.b_tensor if x is operator.a_tensor else operator.a_tensor
    if not other.buffer.content or other.buffer.count != 1:
        return None
    value = float(other.buffer.content.load().item())
    if isinstance(operator, dml.ElementWiseMultiply):
        return value
    return 1 / value if value and x is operator.a_tensor else None


def _with_addend(operator: dml.Operator, addend: Tensor, output: Tensor) -> dml.Operator | None:
    match operator:
        case dml.Gemm(c_tensor=None):
            return replace(operator, c_tensor=addend, beta=1.0, output_tensor=output)
        case dml.Convolution(bias_tensor=None):
            bias = addend.permuted([1]).along(1, output.rank)
            if bias.broadcast(output.sizes) == addend:
                return replace(operator, bias_tensor=bias, output_tensor=output)
    return None

"""The encodings for which the HTP's integer ops are right. The library accepts any.

Its ops rescale by fixed-point factors, which overflow or lose bits where the output spans far less
than an input, and its 16-bit functions are interpolated tables. Each limit lies inside the region
that was measured without a fault. `tests/test_encodings.py` draws encodings on both sides of it.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ort_core.provider import Unsupported
from ort_qnn.network.dtypes import TINY
from ort_qnn.network.ops import Op, Tensor


@dataclass(frozen=True)
class _Region:
    """`zoom` is the most by which an input's range may exceed the output's."""

    zoom: float = math.inf
    finest_input: float = 0
    coarsest_input: float = math.inf
    finest_output: float = 0


def _each(names: str, region: _Region | None) -> dict[str, _Region | None]:
    return dict.fromkeys(names.split(), region)


_RESCALING = _each("Abs Relu ReluMinMax Select", _Region(zoom=2**8))
_RESCALING |= _each("ReduceMax ReduceMean ReduceMin ReduceSum", _Region(zoom=2**9))
_RESCALING |= {"Convert": _Region(zoom=2**12), "GridSample": _Region(zoom=2**2)}
_RESCALING |= _each("Add Subtract", _Region(zoom=2**5))
_TWO_SCALES = ("Add", "Maximum", "Minimum", "Subtract")
# By the bytes of the first input, and the op's name without "ElementWise". None is nowhere.
_REGIONS = {
    1: _RESCALING
    | _each("Maximum Minimum Neg Prelu", _Region(zoom=2**6))
    | {
        "Divide": _Region(zoom=2**10),
        "LogSoftmax": _Region(zoom=4, coarsest_input=1, finest_output=2**-8),
        "Softmax": _Region(finest_input=2**-12, finest_output=2**-10),
    },
    2: _RESCALING
    | _each("Maximum Minimum Neg", _Region(zoom=2**8))
    | _each("Atan Cos Sin Tanh", _Region(finest_input=2**-18))
    | _each("Asin Divide L2Norm Log LogSoftmax", None)
    | {
        "Elu": _Region(zoom=2**6, coarsest_input=2**-8),
        "Exp": _Region(coarsest_input=2**-4),
        "Gelu": _Region(zoom=2**4),
        "Prelu": _Region(zoom=2**5),
    },
}


def check_encodings(op: Op) -> None:
    inputs, y = [x for x in op.inputs if x and x.encoding], op.outputs[0]
    if op.type == "Dequantize" and _span(op.source) < TINY:
        raise Unsupported("its range is too small for the HTP's 16-bit floats")
    if not (inputs and y.encoding):
        return
    name, size = op.type.removeprefix("ElementWise"), inputs[0].dtype.itemsize
    if name == "Multiply" and math.prod(map(_step, inputs)) > (2 if size == 1 else 32) * _step(y):
        raise Unsupported("the HTP's products are too coarse for so small a range of outputs")
    if (name, size) == ("DepthWiseConv2d", 2) and np.max(op.parameters["stride"]) > 1:
        _check_strided_sums(inputs[0], inputs[1], y)
    if name not in _REGIONS.get(size, ()):
        return
    subject = f"the HTP's {8 * size}-bit {op.type}"
    if (region := _REGIONS[size][name]) is None:
        raise Unsupported(f"{subject} is not accurate")
    if not region.finest_input <= _step(inputs[0]) <= region.coarsest_input:
        raise Unsupported(f"{subject} goes wrong for inputs in steps of {_step(inputs[0]):.3g}")
    widest = max(map(_span, inputs[: 1 if name in ("GridSample", "Prelu") else None]))
    if _step(y) < region.finest_output or widest > region.zoom * _span(y):
        raise Unsupported(f"{subject} goes wrong for so small a range of outputs")
    is_lopsided = name in _TWO_SCALES and widest > 2**7 * min(map(_span, inputs))
    if size == 2 and is_lopsided and widest > 1.5 * _span(y):
        raise Unsupported(f"{subject} keeps too few bits of an input with so small a range")
    if name == "Prelu" and len(inputs) == 2:
        _check_slopes(inputs[0], inputs[1], y)
    if name == "Convert" and size != y.dtype.itemsize:
        _check_change_of_width(inputs[0], y)


def _check_strided_sums(x: Tensor, filters: Tensor, y: Tensor) -> None:
    assert filters.encoding
    if _step(y) >= 2**15 * _step(x) * filters.encoding.scale.min():
        raise Unsupported("the HTP's strided depthwise sums wrap around in so wide a range")


def _check_change_of_width(x: Tensor, y: Tensor) -> None:
    if not 2**-7 <= _span(x) / _span(y) <= 2**7:
        raise Unsupported("the HTP's Convert to another width goes wrong for so different a range")
    if x.has_16_bit_steps and _span(x) < _span(y) and _top(x) > _top(y) + 2 * _step(y):
        raise Unsupported("the HTP's Convert to 8 bits does not saturate at the top of this range")


def _check_slopes(x: Tensor, slopes: Tensor, y: Tensor) -> None:
    if _span(slopes) > 16:
        raise Unsupported("the HTP's quantized Prelu goes wrong for so large a slope")
    if x.has_16_bit_steps and _span(slopes) < 2**-7:
        raise Unsupported("the HTP's 16-bit Prelu keeps too few bits of so small a slope")
    is_high = _zero(y) >= 2**15 and not _zero(x) == _zero(y) == 2**15
    highest = max(_top(x) * is_high, -_zero(x) * _step(x) * slopes.array.min())
    if x.has_16_bit_steps and highest > _top(y):
        raise Unsupported("the HTP's 16-bit Prelu wraps around above the range of this output")


def _zero(x: Tensor) -> int:
    assert x.encoding
    return int(x.encoding.zero_point)


def _top(x: Tensor) -> float:
    return _span(x) - _zero(x) * _step(x)


def _step(x: Tensor) -> float:
    assert x.encoding
    return float(x.encoding.scale.max())


def _span(x: Tensor) -> float:
    return math.ldexp(_step(x), 8 * x.dtype.itemsize)

"""What builders write with: arithmetic, constants and changes of encoding, as QNN ops."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ort_core.provider import Unsupported
from ort_core.provider.qdq import Quantization
from ort_qnn.network.draws import Draw
from ort_qnn.network.dtypes import BOOL, FLOAT32
from ort_qnn.network.ops import CONVOLUTIONS, MATRIX_PRODUCTS, USUAL_RANK, Parameter, Shape, Tensor
from ort_qnn.network.rearranger import Rearranger

_FINEST_STEP = 2**-18  # of 16-bit inputs: below it Softmax, Elu, Ceil and convolutions go wrong
_FOLDED = {"Add": np.add, "Multiply": np.multiply}


class Emitter(Rearranger):
    """In a quantized unit, `result_encoding` is that of its output. The model gives no encoding
    for anything in between, so such a unit can `compute` only once.
    """

    def __init__(
        self,
        origin: str = "",
        result_encoding: Quantization | None = None,
        has_16_bit_floats: bool = True,
    ) -> None:
        super().__init__(origin)
        self.result_encoding, self.has_16_bit_floats = result_encoding, has_16_bit_floats
        self.index_limits: dict[Tensor, int] = {}  # indices must lie in [-limit, limit)
        self.draws: dict[Tensor, Draw] = {}
        self._has_computed = False

    def compute(
        self, op_type: str, inputs: Sequence[Tensor], shape: Sequence[int], **parameters: Parameter
    ) -> Tensor:
        """An op that makes new numbers, of the kind of its first input."""
        x = inputs[0]
        if x.encoding and x.has_16_bit_steps and x.data is None and x.encoding.scale < _FINEST_STEP:
            raise Unsupported("the HTP's 16-bit ops go wrong for so small a range of inputs")
        y = self.result(x, shape)
        if op_type in CONVOLUTIONS + MATRIX_PRODUCTS:
            _check_quantized_product(x, inputs[1], y)
        return self.emit(op_type, inputs, y, **parameters)

    def result(self, like: Tensor, shape: Sequence[int]) -> Tensor:
        if like.encoding is None and (self.result_encoding is None or not like.is_real):
            return Tensor(like.dtype, tuple(shape))
        if self.result_encoding is None:
            raise Unsupported(f"QNN computes on {like.dtype} only where the result is quantized")
        if self._has_computed:
            raise Unsupported("it takes several QNN ops, with no quantization given between them")
        self._has_computed = True
        return Tensor(self.result_encoding.dtype, tuple(shape), self.result_encoding)

    def constant(self, data: ArrayLike, like: Tensor) -> Tensor:
        if like.encoding:
            raise Unsupported("it needs a constant for which the model gives no quantization")
        with np.errstate(over="ignore"):
            return Tensor.of(np.asarray(data).astype(like.dtype))

    def weights(self, data: ArrayLike, like: Tensor) -> Tensor:
        """A constant that is quantized over its own range if `like` is quantized."""
        if like.encoding is None:
            return self.constant(data, like)
        reals, limits = np.asarray(data, FLOAT32), np.iinfo(like.dtype)
        low, high = min(reals.min(), 0), max(reals.max(), 0)
        scale = np.asarray((high - low) / (limits.max - limits.min) or 1, FLOAT32)
        zero_point = np.asarray(np.rint(limits.min - low / scale)).astype(like.dtype)
        return self.quantize(Tensor.of(reals), Quantization(scale, zero_point))

    def unary(self, name: str, x: Tensor) -> Tensor:
        return self.compute(f"ElementWise{name}", [x], x.shape)

    def bounded(self, op_type: str, x: Tensor, low: float, high: float) -> Tensor:
        """A function with results in this range. The HTP's 16-bit tables wrap around where they
        leave the output's encoding, so they get one that spans them.
        """
        if not x.has_16_bit_steps:
            return self.compute(op_type, [x], x.shape)
        step = (high - low) / 2**16
        encoding = Quantization(np.array(step, FLOAT32), np.array(-low / step, x.dtype))
        return self.emit(op_type, [x], Tensor(x.dtype, x.shape, encoding))

    def binary(self, name: str, a: Tensor, b: Tensor | float) -> Tensor:
        operands, shape = self._broadcast(a, b)
        if name in _FOLDED and all(x.data is not None and not x.encoding for x in operands):
            return Tensor.of(np.asarray(_FOLDED[name](*(x.array for x in operands))))
        return self.compute(f"ElementWise{name}", operands, shape)

    def clipped(self, x: Tensor, low: float, high: float) -> Tensor:
        return self.compute("ReluMinMax", [x], x.shape, min_value=low, max_value=high)

    def is_half(self, x: Tensor) -> bool:
        """Whether it holds floats of which the device keeps 16 bits."""
        return self.has_16_bit_floats and x.dtype.kind == "f"

    def compare(self, name: str, a: Tensor, b: Tensor | float) -> Tensor:
        operands, shape = self._broadcast(a, b)
        return self.emit(f"ElementWise{name}", operands, Tensor(BOOL, shape))

    def select(self, condition: Tensor, a: Tensor, b: Tensor | float) -> Tensor:
        operands, shape = self._broadcast(a, b)
        result = self.result(a, np.broadcast_shapes(shape, condition.shape))
        return self.emit("ElementWiseSelect", [condition, *operands], result)

    def _broadcast(self, a: Tensor, b: Tensor | float) -> tuple[list[Tensor], Shape]:
        b = b if isinstance(b, Tensor) else self.constant(b, a)
        if any(x.encoding and x.encoding.axis is not None for x in (a, b)):
            raise Unsupported("QNN's element-wise ops take no tensor that is quantized by channel")
        return [a, b], a.shape if a.shape == b.shape else np.broadcast_shapes(a.shape, b.shape)

    def cast(self, x: Tensor, dtype: DTypeLike) -> Tensor:
        if x.encoding:
            raise Unsupported("QNN's Cast ignores quantization")
        if x.dtype == dtype:
            return x
        if x.data is not None:
            return Tensor.of(x.data.astype(dtype))
        return self.emit("Cast", [x], Tensor(np.dtype(dtype), x.shape))

    def encoded_as(self, x: Tensor, encoding: Quantization | None) -> Tensor:
        """The same integers under another encoding. In ONNX each reader brings its own."""
        if x.encoding == encoding:
            return x
        if x.data is not None:
            return Tensor.of(x.data, encoding)
        if not (encoding and x.encoding) or x.dtype.itemsize > 2:
            raise Unsupported(f"QNN cannot read the same {x.dtype} values plain and quantized")
        zero_point = x.encoding.zero_point
        # Cast would requantize. These steps change the real numbers just as the encoding does.
        if (factor := encoding.scale / x.encoding.scale) != 1:
            rescaled = Tensor(x.dtype, x.shape, replace(x.encoding, scale=encoding.scale))
            x = self.emit("ElementWiseMultiply", [x, self.weights(factor, x)], rescaled)
        if shift := (int(zero_point) - int(encoding.zero_point)) * encoding.scale:
            shifted = Tensor(x.dtype, x.shape, encoding)
            x = self.emit("ElementWiseAdd", [x, self.weights(shift, x)], shifted)
        return x

    def dequantize(self, x: Tensor, dtype: DTypeLike | None = None) -> Tensor:
        if x.encoding is None:
            return x
        floats = np.dtype(dtype or x.encoding.scale.dtype)
        if x.data is not None:
            return Tensor.of(x.array.astype(floats, copy=False))
        return self.emit("Dequantize", [x], Tensor(floats, x.shape))

    def quantize(self, x: Tensor, encoding: Quantization) -> Tensor:
        """Floats or quantized values, in `encoding`."""
        if x.encoding == encoding:
            return x
        if x.data is not None:
            return Tensor.of(encoding.quantize(x.array), encoding)
        if x.dtype == np.float16 and self.has_16_bit_floats:  # which the HTP would round down
            x = self.cast(x, FLOAT32)
        result = Tensor(encoding.dtype, x.shape, encoding)
        return self.emit("Convert" if x.encoding else "Quantize", [x], result)

    def concat(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        first, *others = parts
        if not others:
            return first
        shape = list(first.shape)
        shape[axis] = sum(part.shape[axis] for part in parts)
        if first.rank > USUAL_RANK:
            rows = math.prod(shape[:axis])
            flat = [self.reshape(part, (rows, part.size // rows)) for part in parts]
            return self.reshape(self.concat(flat, 1), shape)
        if any(part.encoding != first.encoding for part in others):
            common = self.result(first, shape).encoding  # the HTP does not always rescale by itself
            parts = [self.quantize(part, common) if common else part for part in parts]
        return self.move("Concat", parts, shape, axis=axis)


def _check_quantized_product(x: Tensor, weights: Tensor, y: Tensor) -> None:
    """With 16-bit weights the HTP drops the low bits of a sum. With 16-bit inputs, a channel whose
    weights are next to nothing saturates.
    """
    if not (x.encoding and weights.encoding and y.encoding):
        return
    if x.size == 1 and weights.encoding.axis is not None:
        raise Unsupported("the HTP never ends compiling one input times weights by channel")
    ratios = weights.encoding.scale.astype(float) * x.encoding.scale / y.encoding.scale
    if ratios.max() > (2**-9 if weights.has_16_bit_steps else 1):
        raise Unsupported("the HTP's sums are too coarse for so small a range of outputs")
    if x.has_16_bit_steps and ratios.min() < 2**-24:
        raise Unsupported("the HTP's 16-bit sums go wrong for so small a range of weights")

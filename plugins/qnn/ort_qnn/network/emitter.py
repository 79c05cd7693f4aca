"""Collecting QNN ops. Reshapes and transposes are folded, merged and cancelled on the way."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ort_core.provider import Unsupported
from ort_core.provider.qdq import Quantization
from ort_qnn.network.ops import MAX_RANK, USUAL_RANK, Op, Parameter, Shape, Tensor

FLOAT32, INT32, BOOL = np.dtype(np.float32), np.dtype(np.int32), np.dtype(bool)
_FOLDED = {"Add": np.add, "Multiply": np.multiply}


class Emitter:
    """In a quantized unit, `result_encoding` is that of its output. The model gives no encoding
    for anything in between, so such a unit can `compute` only once.
    """

    def __init__(self, origin: str = "", result_encoding: Quantization | None = None) -> None:
        self.origin, self.result_encoding = origin, result_encoding
        self.ops: list[Op] = []
        self.index_limits: dict[Tensor, int] = {}  # indices must lie in [-limit, limit)
        self._producers: dict[Tensor, Op] = {}
        self._rearranged: dict[tuple[Tensor, str, Shape], Tensor] = {}
        self._has_computed = False

    def add(self, op: Op) -> None:
        rank = max(tensor.rank for tensor in op.inputs + op.outputs if tensor)
        if op.is_elementwise and rank > USUAL_RANK and (merged := self._with_merged_axes(op)):
            self.add(merged)
            op = Op("Reshape", merged.outputs, op.outputs, origin=op.origin)
        elif rank > MAX_RANK and op.type != "Reshape":
            raise Unsupported(f"QNN's {op.type} takes no rank above {MAX_RANK}")
        self.ops.append(op)
        self._producers.update(dict.fromkeys(op.outputs, op))

    def producer(self, tensor: Tensor, op_type: str) -> Op | None:
        op = self._producers.get(tensor)
        return op if op and op.type == op_type else None

    def emit(
        self, op_type: str, inputs: Sequence[Tensor | None], output: Tensor, **parameters: Parameter
    ) -> Tensor:
        self.add(Op(op_type, tuple(inputs), (output,), parameters, self.origin))
        return output

    def move(
        self, op_type: str, inputs: Sequence[Tensor], shape: Sequence[int], **parameters: Parameter
    ) -> Tensor:
        """An op that selects among the elements of its first input, and so keeps their encoding."""
        x = inputs[0]
        if x.encoding and x.encoding.axis is not None:
            raise Unsupported(f"QNN's {op_type} takes no tensor that is quantized by channel")
        return self.emit(op_type, inputs, Tensor(x.dtype, tuple(shape), x.encoding), **parameters)

    def compute(
        self, op_type: str, inputs: Sequence[Tensor], shape: Sequence[int], **parameters: Parameter
    ) -> Tensor:
        """An op that makes new numbers, of the kind of its first input."""
        return self.emit(op_type, inputs, self.result(inputs[0], shape), **parameters)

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

    def binary(self, name: str, a: Tensor, b: Tensor | float) -> Tensor:
        operands, shape = self._broadcast(a, b)
        if name in _FOLDED and all(x.data is not None and not x.encoding for x in operands):
            return Tensor.of(np.asarray(_FOLDED[name](*(x.array for x in operands))))
        return self.compute(f"ElementWise{name}", operands, shape)

    def compare(self, name: str, a: Tensor, b: Tensor | float) -> Tensor:
        operands, shape = self._broadcast(a, b)
        return self.emit(f"ElementWise{name}", operands, Tensor(BOOL, shape))

    def select(self, condition: Tensor, a: Tensor, b: Tensor | float) -> Tensor:
        operands, shape = self._broadcast(a, b)
        result = self.result(a, np.broadcast_shapes(shape, condition.shape))
        return self.emit("ElementWiseSelect", [condition, *operands], result)

    def _broadcast(self, a: Tensor, b: Tensor | float) -> tuple[list[Tensor], Shape]:
        b = b if isinstance(b, Tensor) else self.constant(b, a)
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
        result = Tensor(encoding.dtype, x.shape, encoding)
        return self.emit("Convert" if x.encoding else "Quantize", [x], result)

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        shape = tuple(shape)
        while x.shape != shape and (op := self._producers.get(x)) and _only_reshapes(op):
            x = op.source
        if x.shape == shape:
            return x
        if x.data is not None:
            return Tensor.of(x.data.reshape(shape), _reshaped_encoding(x, shape))
        return self._rearrange("Reshape", x, shape, shape)

    def transpose(self, x: Tensor, perm: Sequence[int]) -> Tensor:
        perm = tuple(perm)
        if op := self.producer(x, "Transpose"):
            x, perm = op.source, tuple(permutation_of(op)[axis] for axis in perm)
        shape = tuple(x.shape[axis] for axis in perm)
        if perm == tuple(range(x.rank)):
            return x
        if x.data is not None:
            return Tensor.of(x.data.transpose(perm), _transposed_encoding(x, perm))
        if x.rank > MAX_RANK:
            return self.reshape(self._transpose_in_low_rank(x, perm), shape)
        return self._rearrange("Transpose", x, shape, perm, perm=perm)

    def move_axis(self, x: Tensor, source: int, destination: int) -> Tensor:
        perm = [axis for axis in range(x.rank) if axis != source % x.rank]
        perm.insert(destination % x.rank, source % x.rank)
        return self.transpose(x, perm)

    def channels_last(self, x: Tensor) -> Tensor:
        return self.move_axis(x, 1, -1)

    def channels_first(self, x: Tensor) -> Tensor:
        return self.move_axis(x, -1, 1)

    def with_rank(self, x: Tensor, rank: int) -> Tensor:
        return self.reshape(x, (1,) * (rank - x.rank) + x.shape)

    def slice(self, x: Tensor, ranges: dict[int, range]) -> Tensor:
        """`ranges` has the indices to keep along some axes."""
        kept = [ranges.get(axis, range(size)) for axis, size in enumerate(x.shape)]
        if kept == list(map(range, x.shape)):
            return x
        if x.data is not None and not (x.encoding and x.encoding.axis is not None):
            keys = (slice(r.start, r.stop if r.stop >= 0 else None, r.step) for r in kept)
            return Tensor.of(x.data[tuple(keys)], x.encoding)
        bounds = np.array([(r.start, r[-1] + np.sign(r.step), r.step) for r in kept], np.int32)
        return self.move("StridedSlice", [x], [len(r) for r in kept], ranges=bounds)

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

    def _with_merged_axes(self, op: Op) -> Op | None:
        """An element-wise op of lower rank: neighbouring axes that broadcast alike become one."""
        (y,), inputs = op.outputs, list(filter(None, op.inputs))
        shapes = [(1,) * (y.rank - x.rank) + x.shape for x in inputs]
        axes = (axis for axis, size in enumerate(y.shape) if size > 1)
        runs = [list(run) for _, run in groupby(axes, lambda a: [s[a] > 1 for s in shapes])]
        if len(runs) == y.rank:
            return None
        *merged, result = (
            [math.prod(s[a] for a in run) for run in runs] for s in [*shapes, y.shape]
        )
        operands = tuple(map(self.reshape, inputs, merged))
        return replace(op, inputs=operands, outputs=(replace(y, shape=tuple(result)),))

    def _rearrange(
        self, op_type: str, x: Tensor, shape: Shape, how: Shape, **parameters: Parameter
    ) -> Tensor:
        if (key := (x, op_type, how)) not in self._rearranged:
            self._rearranged[key] = self.move(op_type, [x], shape, **parameters)
        return self._rearranged[key]

    def _transpose_in_low_rank(self, x: Tensor, perm: Shape) -> Tensor:
        """Axes that stay together count as one. If too many remain, the first is moved alone."""
        order = sorted(axis for axis in perm if x.shape[axis] != 1)
        runs: list[list[int]] = []
        for axis in (axis for axis in perm if axis in order):
            if runs and order.index(axis) == order.index(runs[-1][-1]) + 1:
                runs[-1].append(axis)
            else:
                runs.append([axis])
        sizes = [math.prod(x.shape[axis] for axis in run) for run in sorted(runs)]
        merged = [sorted(runs).index(run) for run in runs]
        if len(runs) <= MAX_RANK:
            return self.transpose(self.reshape(x, sizes), merged)
        axes = list(range(len(runs)))
        for place, axis in enumerate(merged):
            now, current = axes.index(axis), [sizes[other] for other in axes]
            groups = current[:place], current[place:now], [sizes[axis]], current[now + 1 :]
            if now != place:
                x = self.transpose(self.reshape(x, list(map(math.prod, groups))), (0, 2, 1, 3))
                axes.insert(place, axes.pop(now))
        return x


def permutation_of(transpose: Op) -> Shape:
    perm: Any = transpose.parameters["perm"]
    return tuple(perm)


def _only_reshapes(op: Op) -> bool:
    if op.type != "Transpose":
        return op.type == "Reshape"
    moved = [axis for axis in permutation_of(op) if op.source.shape[axis] != 1]
    return moved == sorted(moved)


def _reshaped_encoding(x: Tensor, shape: Shape) -> Quantization | None:
    if x.encoding is None or (axis := x.encoding.axis) is None:
        return x.encoding
    for new_axis, size in enumerate(shape):
        is_same = (math.prod(shape[:new_axis]), size) == (math.prod(x.shape[:axis]), x.shape[axis])
        if is_same and not x.encoding.block_size:
            return replace(x.encoding, axis=new_axis)
    raise Unsupported("a reshape would break up the channels of a quantized constant")


def _transposed_encoding(x: Tensor, perm: Shape) -> Quantization | None:
    if x.encoding is None or x.encoding.axis is None:
        return x.encoding
    if x.encoding.block_size:
        raise Unsupported("QNN has no tensors with a float scale for each block")
    return replace(x.encoding, axis=perm.index(x.encoding.axis))

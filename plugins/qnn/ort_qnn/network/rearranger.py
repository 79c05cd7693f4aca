"""Collecting QNN ops. Reshapes and transposes are folded, merged and cancelled on the way."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from ort_core.provider import Unsupported
from ort_core.provider.qdq import Quantization
from ort_qnn.network.ops import MAX_RANK, USUAL_RANK, Op, Parameter, Shape, Tensor


class Rearranger:
    """`origin` is the name of the ONNX node that new ops come from."""

    def __init__(self, origin: str = "") -> None:
        self.origin = origin
        self.ops: list[Op] = []
        self._producers: dict[Tensor, Op] = {}
        self._rearranged: dict[tuple[Tensor, str, Shape], Tensor] = {}

    def add(self, op: Op) -> None:
        rank = max(tensor.rank for tensor in op.inputs + op.outputs if tensor)
        if (op.is_elementwise and rank > USUAL_RANK) or _scales_batch_of_lines(op):
            self.add(merged := self._with_merged_axes(op))
            op = Op("Reshape", merged.outputs, op.outputs, origin=op.origin)
        elif rank > MAX_RANK and op.type != "Reshape":
            raise Unsupported(f"QNN's {op.type} takes no rank above {MAX_RANK}")
        self.record(op)

    def record(self, op: Op) -> None:
        """Add `op` just as it is."""
        self.ops.append(op)
        self._producers.update(dict.fromkeys(op.outputs, op))

    def producer(self, tensor: Tensor, op_type: str | None = None) -> Op | None:
        op = self._producers.get(tensor)
        return op if op and op_type in (None, op.type) else None

    def unarranged(self, x: Tensor) -> Tensor:
        """`x` before any reshapes and transposes."""
        while op := self.producer(x, "Reshape") or self.producer(x, "Transpose"):
            x = op.source
        return x

    def computed_by(self, x: Tensor, op_type: str) -> Op | None:
        return self.producer(self.unarranged(x), op_type)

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

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        shape = tuple(shape)
        while x.shape != shape and (op := self._producers.get(x)) and op.only_reshapes:
            x = op.source
        if x.shape == shape:
            return x
        if x.data is not None:
            return Tensor.of(x.data.reshape(shape), _reshaped_encoding(x, shape))
        return self._rearrange("Reshape", x, shape, shape)

    def transpose(self, x: Tensor, perm: Sequence[int]) -> Tensor:
        perm = tuple(perm)
        if op := self.producer(x, "Transpose"):
            x, perm = op.source, tuple(op.permutation[axis] for axis in perm)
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
        if not all(kept):
            raise Unsupported("a step leaves no elements, and QNN has no empty tensors")
        if x.data is not None and not (x.encoding and x.encoding.axis is not None):
            keys = (slice(r.start, r.stop if r.stop >= 0 else None, r.step) for r in kept)
            return Tensor.of(x.data[tuple(keys)], x.encoding)
        if x.rank > USUAL_RANK:  # in which the HTP can crash
            for axis, size in enumerate(shape := list(x.shape)):
                rows = self.reshape(
                    x, (math.prod(shape[:axis]), size, math.prod(shape[axis + 1 :]))
                )
                x, shape[axis] = self.slice(rows, {1: kept[axis]}), len(kept[axis])
            return self.reshape(x, shape)
        bounds = np.array([(r.start, r[-1] + np.sign(r.step), r.step) for r in kept], np.int32)
        return self.move("StridedSlice", [x], [len(r) for r in kept], ranges=bounds)

    def _with_merged_axes(self, op: Op) -> Op:
        """An element-wise op of lower rank: neighbouring axes that broadcast alike become one."""
        (y,), inputs = op.outputs, list(filter(None, op.inputs))
        shapes = [(1,) * (y.rank - x.rank) + x.shape for x in inputs]
        axes = (axis for axis, size in enumerate(y.shape) if size > 1)
        runs = [list(run) for _, run in groupby(axes, lambda a: [s[a] > 1 for s in shapes])]
        *merged, result = (
            [math.prod(s[a] for a in run) for run in runs] for s in [*shapes, y.shape]
        )
        operands = tuple(map(self.reshape, inputs, merged))
        if len(runs) > USUAL_RANK:  # in which the HTP can broadcast the wrong elements
            operands = tuple(self._with_joined_start(x, result[:2]) for x in operands)
            result = [result[0] * result[1], *result[2:]]
        return replace(op, inputs=operands, outputs=(replace(y, shape=tuple(result)),))

    def _with_joined_start(self, x: Tensor, sizes: Sequence[int]) -> Tensor:
        """`x` with its first two axes as one, which has their `sizes` unless both broadcast."""
        start, rest = x.shape[:2], x.shape[2:]
        if start not in ((1, 1), tuple(sizes)):
            x = self.reshape(x, (*start, math.prod(rest)))
            axis = start.index(1)
            x = self.move("Concat", [x] * sizes[axis], (*sizes, x.shape[2]), axis=axis)
        return self.reshape(x, (x.size // math.prod(rest), *rest))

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


def _scales_batch_of_lines(op: Op) -> bool:
    """In images of one row, the HTP can take the factors of the first for all."""
    shape = op.outputs[0].shape
    is_batch = len(shape) == USUAL_RANK and shape[0] > 1 == shape[1]
    is_spread = any(x and x.size > 1 and x.shape != shape for x in op.inputs)
    return op.type == "ElementWiseMultiply" and is_batch and is_spread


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

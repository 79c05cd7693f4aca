"""Single ops in a form that means the same, and that suits the HTP."""

from __future__ import annotations

from dataclasses import replace
from typing import cast

import numpy as np

from ort_core.provider import Array
from ort_qnn.network.adjustments.table import Adjustments
from ort_qnn.network.dtypes import LARGEST, LOWEST_SCORE
from ort_qnn.network.emitter import Emitter
from ort_qnn.network.ops import Op, Parameter, Shape, Tensor

adjusts = Adjustments()
_SHORT_ROWS = (4, 8, 16, 32, 64)
_CHANNEL_GROUP = 32


@adjusts("FullyConnected")
def _without_flattening(g: Emitter, op: Op) -> Op:
    """FullyConnected flattens its input's leading axes by itself."""
    reshape = g.producer(op.source, "Reshape")
    if reshape and 2 < reshape.source.rank <= 4 and reshape.source.shape[-1] == op.source.shape[-1]:
        return replace(op, inputs=(reshape.source, *op.inputs[1:]))
    return op


@adjusts("Softmax")
def _with_equal_masked_scores(g: Emitter, op: Op) -> Op:
    """In 32 bits the lowest float swallows any score, so a wholly masked row has equal shares."""
    is_sum = any(g.computed_by(op.source, f"ElementWise{name}") for name in ("Add", "Subtract"))
    if not (is_sum and g.is_half(op.source)):
        return op
    return replace(op, inputs=(g.clipped(op.source, LOWEST_SCORE, LARGEST),))


@adjusts("Softmax")
def _below_top_score(g: Emitter, op: Op) -> Op:
    """The HTP scales the scores in 16 bits before it subtracts the top one, and so loses bits."""
    x = op.source
    if not g.is_half(x) or x.shape[-1] == 1:
        return op
    top = g.compute("ReduceMax", [x], (*x.shape[:-1], 1), axes=[x.rank - 1], keep_dims=True)
    return replace(op, inputs=(g.binary("Subtract", x, top),))


@adjusts("ElementWiseDivide")
def _without_shift(g: Emitter, op: Op) -> Op:
    """The HTP divides integers by a positive power of 2 with a shift, which rounds down."""
    a, b = filter(None, op.inputs)
    if (
        a.is_real
        or b.data is None
        or b.size > 1
        or b.data.item() < 2
        or b.data.item().bit_count() > 1
    ):
        return op
    negated = g.binary("Divide", a, g.constant(-b.data, b))  # its Neg would go through float32
    return replace(op, type="ElementWiseSubtract", inputs=(g.constant(0, b), negated))


@adjusts("ElementWiseSubtract")
def _as_addition(g: Emitter, op: Op) -> Op:
    """The HTP's quantized differences wrap around if its zero points add up to more than fits."""
    (a, b), out = filter(None, op.inputs), op.outputs[0].encoding
    if not (out and a.encoding and b.encoding):
        return op
    first, second = (float(q.zero_point) * q.scale / out.scale for q in (a.encoding, b.encoding))
    if float(out.zero_point) + second - first < np.iinfo(out.dtype).max - 1:
        return op
    top = np.iinfo(b.dtype).max
    mirrored = replace(b.encoding, zero_point=np.asarray(top - b.encoding.zero_point))
    if b.data is None:
        negated = g.emit("ElementWiseNeg", [b], replace(b, encoding=mirrored))
    else:
        negated = Tensor.of(np.asarray(top - b.data), mirrored)
    return replace(op, type="ElementWiseAdd", inputs=(a, negated))


@adjusts("ElementWiseAdd")
def _as_subtraction(g: Emitter, op: Op) -> Op:
    """Adding constants to reshaped integers, the HTP can repeat one row. It subtracts rightly."""
    x, constant = sorted(filter(None, op.inputs), key=lambda operand: operand.data is not None)
    if x.is_real or constant.data is None or constant.size == 1:
        return op
    return replace(op, type="ElementWiseSubtract", inputs=(x, g.constant(-constant.data, constant)))


@adjusts("DepthWiseConv2d")
def _with_wider_filters(g: Emitter, op: Op) -> Op:
    """With 16 bits and many channels, filters of one element crash the HTP."""
    x, w, *_ = filter(None, op.inputs)
    if not (x.has_16_bit_steps and w.shape[:2] == (1, 1) and w.data is not None and w.encoding):
        return op
    return _with_square_filters(replace(op, parameters={**op.parameters, "dilation": [1, 1]}), 3)


@adjusts("DepthWiseConv2d")
def _with_regular_filters(g: Emitter, op: Op) -> Op:
    """With one stride for both axes, the HTP gets quantized filters wrong that are not square, and
    those of 2 by 2 past a whole group of channels.
    """
    _, w, *_ = filter(None, op.inputs)
    (down, across), (height, width, _, channels) = cast(Shape, op.parameters["stride"]), w.shape
    is_ragged = height == 2 and channels > _CHANNEL_GROUP and channels % _CHANNEL_GROUP
    is_prone = w.encoding and down == across > 1 and (height != width or is_ragged)
    return _with_square_filters(op, max(height, width, 3)) if is_prone else op


@adjusts("DepthWiseConv2d")
def _with_one_dilation(g: Emitter, op: Op) -> Op:
    """Dilating only along the lines of a quantized batch, the HTP mixes them up after a reshape."""
    x, w, *_ = filter(None, op.inputs)
    _, across = cast(Shape, op.parameters.get("dilation", (1, 1)))
    if not (x.encoding and across > 1 and x.shape[0] > 1 == x.shape[1] == w.shape[0]):
        return op
    return replace(op, parameters={**op.parameters, "dilation": [across, across]})


def _with_square_filters(op: Op, size: int) -> Op:
    """Zeros are put around the filters, and as much padding around the input."""
    x, w, *bias = filter(None, op.inputs)
    assert w.encoding and w.data is not None
    added = size - np.array(w.shape[:2])
    (top, left), (height, width) = added // 2, w.shape[:2]
    wide = np.broadcast_to(w.encoding.zero_point, (size, size, *w.shape[2:])).astype(w.dtype)
    wide[top : top + height, left : left + width] = w.data
    margins = np.stack([added // 2, added - added // 2]) * op.parameters.get("dilation", 1)
    pads = (op.parameters["pad_amount"] + margins.T).astype(np.uint32)
    parameters: dict[str, Parameter] = {**op.parameters, "pad_amount": pads}
    return replace(op, inputs=(x, Tensor.of(wide, w.encoding), *bias), parameters=parameters)


@adjusts("StridedSlice")
def _quarter_as_column(g: Emitter, op: Op) -> Op:
    """Taking the first quarter of short rows, the HTP can miss the last row. Columns are right."""
    x, (y,), ranges = op.source, op.outputs, cast(Array, op.parameters["ranges"])
    *others, depth = x.shape
    if depth not in _SHORT_ROWS or ranges[-1].tolist() != [0, depth // 4, 1] or x.size == depth:
        return op
    columns = g.slice(g.reshape(x, (x.size // depth, depth, 1)), {1: range(depth // 4)})
    if y.shape[:-1] == tuple(others) and (ranges[:, 2] == 1).all():
        return Op("Reshape", (columns,), (y,), origin=op.origin)
    return replace(op, inputs=(g.reshape(columns, (*others, depth // 4)),))


@adjusts("Concat")
def _unlike_padding(g: Emitter, op: Op) -> Op:
    """The HTP takes a uniform constant for padding, and may leave stale data in its place. So it
    gets a slice of other numbers, which is cut off again.
    """
    parts, (y,), axis = list(filter(None, op.inputs)), op.outputs, cast(int, op.parameters["axis"])
    first, last = (_is_uniform(parts[end]) for end in (0, -1))
    if not (first or last):
        return op
    for end, amounts in [(0, (1, 0))] * first + [(-1, (0, 1))] * last:
        data = cast(Array, parts[end].data)
        pads = [amounts if other == axis else (0, 0) for other in range(y.rank)]
        longer = np.pad(data, pads, constant_values=not data.flat[0])
        parts[end] = Tensor.of(longer, parts[end].encoding)
    shape = *y.shape[:axis], y.shape[axis] + first + last, *y.shape[axis + 1 :]
    joined = g.emit("Concat", parts, replace(y, shape=shape), axis=axis)
    ranges = np.array([(0, size, 1) for size in y.shape], np.int32)
    ranges[axis, :2] += first
    return replace(op, type="StridedSlice", inputs=(joined,), parameters={"ranges": ranges})


def _is_uniform(x: Tensor) -> bool:
    return x.data is not None and bool((x.data == x.data.flat[0]).all())

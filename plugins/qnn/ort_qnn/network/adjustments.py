"""The last pass: changes to QNN ops, whichever builder made them.

The HTP merges neighbouring ops, and gets some pairs wrong. Most adjustments keep such a pair apart.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import cast

import numpy as np

from ort_core.provider import Array
from ort_qnn.network.dtypes import LARGEST, LOWEST_SCORE
from ort_qnn.network.emitter import Emitter
from ort_qnn.network.ops import CONVOLUTIONS, MATRIX_PRODUCTS, USUAL_RANK, Op, Parameter, Tensor

_Adjustment = Callable[[Emitter, Op], Op]
_ADJUSTMENTS: dict[str, list[_Adjustment]] = {}
_SHORT_ROWS = (4, 8, 16, 32, 64)
_REDUCTIONS = ("ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum")


def adjusted(ops: Iterable[Op], has_16_bit_floats: bool) -> list[Op]:
    g = Emitter(has_16_bit_floats=has_16_bit_floats)
    for op in ops:
        g.origin = op.origin
        for adjust in _ADJUSTMENTS.get(op.type, ()):
            op = adjust(g, op)
        g.record(op)
    return g.ops


def _adjusts(*op_types: str) -> Callable[[_Adjustment], _Adjustment]:
    def register(adjustment: _Adjustment) -> _Adjustment:
        for op_type in op_types:
            _ADJUSTMENTS.setdefault(op_type, []).append(adjustment)
        return adjustment

    return register


@_adjusts("FullyConnected")
def _without_flattening(g: Emitter, op: Op) -> Op:
    """FullyConnected flattens its input's leading axes by itself."""
    reshape = g.producer(op.source, "Reshape")
    if reshape and 2 < reshape.source.rank <= 4 and reshape.source.shape[-1] == op.source.shape[-1]:
        return replace(op, inputs=(reshape.source, *op.inputs[1:]))
    return op


@_adjusts("Reshape", "Transpose")
def _apart_from_product(g: Emitter, op: Op) -> Op:
    """The HTP has a product write in the new shape. For an unusual one it can then crash."""
    x, y = op.source, op.outputs[0]
    is_usual = 1 < y.rank <= USUAL_RANK and not (y.shape[0] > 1 and y.shape[1:-1] == (1, 1))
    if any(g.producer(x, op_type) for op_type in CONVOLUTIONS):
        is_usual = is_usual and x.rank == USUAL_RANK and x.shape[-2] > 1
    elif not any(g.producer(x, op_type) for op_type in MATRIX_PRODUCTS):
        return op
    return op if is_usual or not op.only_reshapes else _behind_barrier(g, op)


@_adjusts("Sigmoid", "Tanh")
def _apart_from_sums(g: Emitter, op: Op) -> Op:
    """In float, one that the HTP joins to a product is off by up to 0.008."""
    joinable = ("ElementWiseAdd", *CONVOLUTIONS, *MATRIX_PRODUCTS)
    is_joined = any(_computed_by(g, op.source, op_type) for op_type in joinable)
    return _behind_barrier(g, op) if is_joined and g.is_half(op.source) else op


@_adjusts("Sigmoid")
def _apart_from_high_rank(g: Emitter, op: Op) -> Op:
    """The HTP drops the reshapes around it, and in rank 5 then computes only part of a batch."""
    reshape = g.producer(op.source, "Reshape")
    is_prone = reshape and reshape.source.rank > USUAL_RANK and g.is_half(op.source)
    return _behind_barrier(g, op) if is_prone else op


@_adjusts("Prelu")
def _apart_from_transposition(g: Emitter, op: Op) -> Op:
    """The HTP can drop one that only reshapes, and then takes the first slope for all."""
    before = g.producer(op.source, "Transpose")
    is_prone = op.source.encoding and not op.is_elementwise and before and before.only_reshapes
    return _behind_barrier(g, op) if is_prone else op


@_adjusts("Softmax")
def _with_equal_masked_scores(g: Emitter, op: Op) -> Op:
    """In 32 bits the lowest float swallows any score, so a wholly masked row has equal shares."""
    is_sum = any(_computed_by(g, op.source, f"ElementWise{name}") for name in ("Add", "Subtract"))
    if not (is_sum and g.is_half(op.source)):
        return op
    return replace(op, inputs=(g.clipped(op.source, LOWEST_SCORE, LARGEST),))


@_adjusts("Softmax")
def _below_top_score(g: Emitter, op: Op) -> Op:
    """The HTP scales the scores in 16 bits before it subtracts the top one, and so loses bits."""
    x = op.source
    if not g.is_half(x) or x.shape[-1] == 1:
        return op
    top = g.compute("ReduceMax", [x], (*x.shape[:-1], 1), axes=[x.rank - 1], keep_dims=True)
    return replace(op, inputs=(g.binary("Subtract", x, top),))


@_adjusts("ElementWiseMultiply")
def _apart_from_addition(g: Emitter, op: Op) -> Op:
    """In `(x + constants) * scalar` the HTP adds the first constant to every element."""
    for x in filter(None, op.inputs):
        add = _computed_by(g, x, "ElementWiseAdd") if x.dtype.kind == "f" else None
        if add and any(t and t.data is not None and t.size > 1 for t in add.inputs):
            return _with_spread_scalar(op)
    return op


@_adjusts("ElementWiseDivide", "ElementWiseMultiply")
def _apart_from_filters(g: Emitter, op: Op) -> Op:
    """The HTP folds a scalar into float depthwise filters, and misses some of them."""
    a, b = filter(None, op.inputs)
    if op.type == "ElementWiseMultiply" and a.data is not None:
        a, b = b, a
    is_scaled = g.is_half(a) and b.data is not None and b.size == 1
    if is_scaled and _computed_by(g, a, "DepthWiseConv2d"):
        return _behind_barrier(g, replace(op, inputs=(a, b)))
    return op


@_adjusts("ElementWiseDivide")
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
    return replace(
        op, type="ElementWiseNeg", inputs=(g.binary("Divide", a, g.constant(-b.data, b)),)
    )


@_adjusts("ElementWiseSubtract")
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


@_adjusts("ElementWiseAdd", "ElementWiseSubtract")
def _apart_from_encodings(g: Emitter, op: Op) -> Op:
    """With 16 bits the HTP folds a scalar into its neighbours' zero points, and loses some."""
    return _with_spread_scalar(op) if op.source.has_16_bit_steps else op


@_adjusts("ElementWiseAdd")
def _apart_from_subtraction(g: Emitter, op: Op) -> Op:
    """The HTP shortens a quantized `(c - x) + x` to `c`, and does not broadcast it."""
    difference = g.producer(op.source, "ElementWiseSubtract")
    cancels = op.source.encoding and difference and difference.inputs[1] is op.inputs[1]
    return _behind_barrier(g, op) if cancels else op


@_adjusts("ElementWiseAdd")
def _as_subtraction(g: Emitter, op: Op) -> Op:
    """Adding constants to reshaped integers, the HTP can repeat one row. It subtracts rightly."""
    x, constant = sorted(filter(None, op.inputs), key=lambda operand: operand.data is not None)
    if x.is_real or constant.data is None or constant.size == 1:
        return op
    return replace(op, type="ElementWiseSubtract", inputs=(x, g.constant(-constant.data, constant)))


@_adjusts("Dequantize")
def _apart_from_quantization(g: Emitter, op: Op) -> Op:
    """The HTP may drop the pair, and with it the rounding and the saturation."""
    is_prone = any(_computed_by(g, op.source, op_type) for op_type in ("Quantize", "Softmax"))
    return _behind_barrier(g, op) if is_prone else op


@_adjusts("Quantize")
def _apart_from_movement(g: Emitter, op: Op) -> Op:
    """The HTP rounds down what it has only moved or selected, and not computed."""
    is_prone = g.is_half(op.source) and g.producer(op.source)
    return _behind_barrier(g, op) if is_prone else op


@_adjusts("DepthWiseConv2d")
def _with_wider_filters(g: Emitter, op: Op) -> Op:
    """With 16 bits and many channels, filters of one element crash the HTP. Zeros are added."""
    x, w, *bias = filter(None, op.inputs)
    if not (x.has_16_bit_steps and w.shape[:2] == (1, 1) and w.data is not None and w.encoding):
        return op
    wide = np.broadcast_to(w.encoding.zero_point, (3, 3, *w.shape[2:])).astype(w.dtype)
    wide[1, 1] = w.data
    pads = np.asarray(op.parameters["pad_amount"]) + 1
    parameters: dict[str, Parameter] = {**op.parameters, "pad_amount": pads, "dilation": [1, 1]}
    return replace(op, inputs=(x, Tensor.of(wide, w.encoding), *bias), parameters=parameters)


@_adjusts("Conv2d")
def _apart_from_conversion(g: Emitter, op: Op) -> Op:
    """The HTP drops a Convert to 16 bits, and does not rescale a bias that is by channel."""
    is_prone = op.source.has_16_bit_steps and _computed_by(g, op.source, "Convert")
    return _behind_barrier(g, op) if is_prone else op


@_adjusts("StridedSlice")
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


@_adjusts("Concat")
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


@_adjusts("Pad", "PoolAvg2d", "PoolMax2d", *CONVOLUTIONS, *_REDUCTIONS)
def _apart_from_padding(g: Emitter, op: Op) -> Op:
    """The HTP pads and crops in place, and the next op may then read what was there before."""
    spread = _computed_by(g, op.source, "TransposeConv2d")
    crops = spread and spread.parameters["group"] != 1
    is_prone = op.source.is_real and (crops or _computed_by(g, op.source, "Pad"))
    return _behind_barrier(g, op) if is_prone else op


def _computed_by(g: Emitter, x: Tensor, op_type: str) -> Op | None:
    """The op that makes `x`, but for reshapes and transposes, if it is of this type."""
    while before := g.producer(x, "Reshape") or g.producer(x, "Transpose"):
        x = before.source
    return g.producer(x, op_type)


def _with_spread_scalar(op: Op) -> Op:
    """A scalar constant repeated along an axis, which the HTP then takes for any other tensor."""
    shape = op.outputs[0].shape
    last = max((axis for axis, size in enumerate(shape) if size > 1), default=len(shape))
    inputs = (
        Tensor.of(np.full(shape[last:], x.data.flat[0]), x.encoding)
        if x and x.data is not None and x.size == 1
        else x
        for x in op.inputs
    )
    return replace(op, inputs=tuple(inputs))


def _behind_barrier(g: Emitter, op: Op) -> Op:
    """`op` reading its input through one that changes nothing, and that the HTP does not drop."""
    x = op.source
    if x.encoding:
        same = g.emit("ElementWiseMultiply", [x, g.weights(np.ones(x.shape[-1:]), x)], replace(x))
    else:
        largest = float(np.finfo(x.dtype).max)
        same = g.emit("ReluMinMax", [x], replace(x), min_value=-largest, max_value=largest)
    return replace(op, inputs=(same, *op.inputs[1:]))

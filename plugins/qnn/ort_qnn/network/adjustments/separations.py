"""The HTP merges neighbouring ops, and gets some pairs wrong. These keep such a pair apart."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ort_qnn.network.adjustments.table import Adjustments
from ort_qnn.network.dtypes import BOOL
from ort_qnn.network.emitter import Emitter
from ort_qnn.network.ops import CONVOLUTIONS, MATRIX_PRODUCTS, USUAL_RANK, Op, Tensor

adjusts = Adjustments()
_REDUCTIONS = ("ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum")
_RECTIFIERS = {"Gelu", "HardSwish", "Prelu", "Relu", "ReluMinMax"}
_ARITHMETIC = ("Add", "Divide", "Maximum", "Minimum", "Multiply", "Power", "Select", "Subtract")
_COMPARISONS = ("Equal", "Greater", "GreaterEqual", "Less", "LessEqual", "NotEqual")
_COMBINATIONS = [f"ElementWise{name}" for name in _ARITHMETIC + _COMPARISONS]


@adjusts("Reshape", "Transpose")
def _apart_from_product(g: Emitter, op: Op) -> Op:
    """The HTP has a product write in the new shape. For an unusual one it can then crash."""
    x, y = op.source, op.outputs[0]
    is_usual = 1 < y.rank <= USUAL_RANK and not (y.shape[0] > 1 and y.shape[1:-1] == (1, 1))
    if any(g.producer(x, op_type) for op_type in CONVOLUTIONS):
        is_usual = is_usual and x.rank == USUAL_RANK and x.shape[-2] > 1
    elif not any(g.producer(x, op_type) for op_type in MATRIX_PRODUCTS):
        return op
    return op if is_usual or not op.only_reshapes else _behind_barrier(g, op)


@adjusts("Reshape")
def _apart_from_offset(g: Emitter, op: Op) -> Op:
    """The HTP can move new axes ahead of a quantized Add, and leave its constant as it was."""
    x, add = op.source, g.producer(op.source, "ElementWiseAdd")
    before, after = ([size for size in t.shape if size > 1] for t in (x, op.outputs[0]))
    is_offset = x.encoding and add and any(t and t.data is not None for t in add.inputs)
    is_prone = is_offset and before == after and op.outputs[0].rank > x.rank
    return _behind_barrier(g, op) if is_prone else op


@adjusts("Reshape")
def _apart_from_flattening(g: Emitter, op: Op) -> Op:
    """The HTP drops the reshapes of images around a float product, also where rows change."""
    product = g.producer(op.source, "FullyConnected")
    if not (product and g.is_half(op.source) and (before := g.producer(product.source, "Reshape"))):
        return op
    are_images = before.source.rank == op.outputs[0].rank == USUAL_RANK
    changes_rows = before.source.shape[-1] != product.source.shape[-1]
    return _behind_barrier(g, op) if are_images and changes_rows else op


@adjusts("LogSoftmax", "Softmax")
def _apart_from_negative_factor(g: Emitter, op: Op) -> Op:
    """The HTP folds a scalar factor into `beta`, where a negative one goes wrong."""
    product = g.computed_by(op.source, "ElementWiseMultiply")
    is_prone = product and any(factor < 0 for factor in _scalars(product))
    return _behind_barrier(g, op) if is_prone else op


@adjusts("ElementWiseMaximum", "ElementWiseMinimum")
def _apart_from_other_bound(g: Emitter, op: Op) -> Op:
    """The HTP joins two scalar bounds into a clamp, also where they cross."""
    (other,) = {"ElementWiseMaximum", "ElementWiseMinimum"} - {op.type}
    for position, x in enumerate(filter(None, op.inputs)):
        if x.encoding and (before := g.computed_by(x, other)):
            bounds = {op.type: _scalars(op), other: _scalars(before)}
            lows, highs = bounds["ElementWiseMaximum"], bounds["ElementWiseMinimum"]
            if lows and highs and lows[0] >= highs[0]:
                return _behind_barrier(g, op, position)
    return op


@adjusts("Sigmoid", "Tanh")
def _apart_from_sums(g: Emitter, op: Op) -> Op:
    """One that the HTP joins to a product is off by 0.008 in float, and a 16-bit Tanh by more."""
    joinable = ("ElementWiseAdd", *CONVOLUTIONS, *MATRIX_PRODUCTS)
    is_joined = any(g.computed_by(op.source, op_type) for op_type in joinable)
    is_coarse = g.is_half(op.source) or (op.type == "Tanh" and op.source.has_16_bit_steps)
    return _behind_barrier(g, op) if is_joined and is_coarse else op


@adjusts("Sigmoid")
def _apart_from_high_rank(g: Emitter, op: Op) -> Op:
    """The HTP drops the reshapes around it, and in rank 5 then computes only part of a batch."""
    reshape = g.producer(op.source, "Reshape")
    is_prone = reshape and reshape.source.rank > USUAL_RANK and g.is_half(op.source)
    return _behind_barrier(g, op) if is_prone else op


@adjusts("Prelu")
def _apart_from_transposition(g: Emitter, op: Op) -> Op:
    """The HTP can drop one that only reshapes, and then takes the first slope for all."""
    before = g.producer(op.source, "Transpose")
    is_prone = op.source.encoding and not op.is_elementwise and before and before.only_reshapes
    return _behind_barrier(g, op) if is_prone else op


@adjusts("ElementWiseMultiply")
def _apart_from_addition(g: Emitter, op: Op) -> Op:
    """In `(x + constants) * scalar` the HTP adds the first constant to every element."""
    for x in filter(None, op.inputs):
        add = g.computed_by(x, "ElementWiseAdd") if x.dtype.kind == "f" else None
        if add and any(t and t.data is not None and t.size > 1 for t in add.inputs):
            return _with_spread_scalar(op)
    return op


@adjusts(*_COMBINATIONS)
def _apart_from_reshapes(g: Emitter, op: Op) -> Op:
    """The HTP may combine operands of one size before it rearranges them, and lose a broadcast."""
    *others, a, b = filter(None, op.inputs)
    is_outer = a.size == b.size < op.outputs[0].size and a.data is None and b.data is None
    if not is_outer or a.dtype == BOOL:
        return op
    return _behind_barrier(g, op, len(others) + (a.shape[-1:] < b.shape[-1:]))


@adjusts(*_COMBINATIONS)
def _apart_from_sibling(g: Emitter, op: Op) -> Op:
    """Combining two float rectifiers of one tensor, the HTP crashes."""
    *others, a, b = (g.producer(g.unarranged(x)) for x in filter(None, op.inputs))
    if not (a and b and a is not b and g.is_half(a.source) and {a.type, b.type} <= _RECTIFIERS):
        return op
    are_siblings = g.unarranged(a.source) is g.unarranged(b.source)
    return _behind_barrier(g, op, len(others)) if are_siblings else op


@adjusts("ElementWiseDivide", "ElementWiseMultiply")
def _apart_from_filters(g: Emitter, op: Op) -> Op:
    """The HTP folds a scalar into float depthwise filters, and misses some of them."""
    a, b = filter(None, op.inputs)
    if op.type == "ElementWiseMultiply" and a.data is not None:
        a, b = b, a
    is_scaled = g.is_half(a) and b.data is not None and b.size == 1
    if is_scaled and g.computed_by(a, "DepthWiseConv2d"):
        return _behind_barrier(g, replace(op, inputs=(a, b)))
    return op


@adjusts("ElementWiseAdd", "ElementWiseSubtract")
def _apart_from_encodings(g: Emitter, op: Op) -> Op:
    """With 16 bits the HTP folds a scalar into its neighbours' zero points, and loses some."""
    return _with_spread_scalar(op) if op.source.has_16_bit_steps else op


@adjusts("ElementWiseAdd")
def _apart_from_subtraction(g: Emitter, op: Op) -> Op:
    """The HTP shortens a quantized `(c - x) + x` to `c`, and does not broadcast it."""
    difference = g.producer(op.source, "ElementWiseSubtract")
    cancels = op.source.encoding and difference and difference.inputs[1] is op.inputs[1]
    return _behind_barrier(g, op) if cancels else op


@adjusts("Dequantize")
def _apart_from_quantization(g: Emitter, op: Op) -> Op:
    """The HTP may drop the pair, and with it the rounding and the saturation."""
    is_prone = any(g.computed_by(op.source, op_type) for op_type in ("Quantize", "Softmax"))
    return _behind_barrier(g, op) if is_prone else op


@adjusts("Quantize")
def _apart_from_movement(g: Emitter, op: Op) -> Op:
    """The HTP rounds down what it has only moved or selected, and not computed."""
    is_prone = g.is_half(op.source) and g.producer(op.source)
    return _behind_barrier(g, op) if is_prone else op


@adjusts("Conv2d")
def _apart_from_conversion(g: Emitter, op: Op) -> Op:
    """The HTP drops a Convert to 16 bits, and does not rescale a bias that is by channel."""
    is_prone = op.source.has_16_bit_steps and g.computed_by(op.source, "Convert")
    return _behind_barrier(g, op) if is_prone else op


@adjusts("Pad", "PoolAvg2d", "PoolMax2d", *CONVOLUTIONS, *_REDUCTIONS)
def _apart_from_padding(g: Emitter, op: Op) -> Op:
    """The HTP pads and crops in place, and the next op may then read what was there before."""
    spread, cut = (g.computed_by(op.source, name) for name in ("TransposeConv2d", "StridedSlice"))
    is_grouped = spread and spread.parameters["group"] != 1
    is_cropped = cut and cut.source.shape[:-1] != cut.outputs[0].shape[:-1]
    is_padded = any(g.computed_by(op.source, name) for name in ("Pad", "Tile"))
    is_prone = op.source.is_real and (is_grouped or is_cropped or is_padded)
    return _behind_barrier(g, op) if is_prone else op


def _scalars(op: Op) -> list[float]:
    return [x.array.item() for x in op.inputs if x and x.data is not None and x.size == 1]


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


def _behind_barrier(g: Emitter, op: Op, position: int = 0) -> Op:
    """`op` reading an input through one that changes nothing, and that the HTP does not drop."""
    x = op.inputs[position]
    assert x
    if x.encoding:
        same = g.emit("ElementWiseMultiply", [x, g.weights(np.ones(x.shape[-1:]), x)], replace(x))
    elif not x.is_real:
        same = g.emit("ElementWiseSubtract", [x, g.constant(np.zeros(x.shape[-1:]), x)], replace(x))
    else:
        largest = float(np.finfo(x.dtype).max)
        same = g.emit("ReluMinMax", [x], replace(x), min_value=-largest, max_value=largest)
    return replace(op, inputs=(*op.inputs[:position], same, *op.inputs[position + 1 :]))

"""Quantizing, dequantizing and adding quantized tensors."""

from __future__ import annotations

import numpy as np

from ort_core.provider import Node, Unsupported
from ort_core.provider.qdq import Quantization
from ort_core.provider.shapes import normal_axis
from ort_dml import operators as dml
from ort_dml.builders.registry import BYTES, FLOATS, INTEGERS, MICROSOFT, lowers
from ort_dml.lowering.emitter import Emitter, constant
from ort_dml.tensors import FLOAT32, INT4, INT32, UINT4, Tensor

_NIBBLES = UINT4, INT4


def scalar(parameter: Tensor, rank: int) -> Tensor:
    """A scale or a zero point that must hold for a whole tensor of `rank`."""
    if parameter.count != 1:
        raise Unsupported(f"a scale or a zero point has {parameter.count} values, and not one")
    return parameter.along(0, rank)


def _spread(emitter: Emitter, parameter: Tensor, x: Tensor, node: Node) -> Tensor:
    """A scale or a zero point, broadcast to `x`."""
    if parameter.count == 1:
        return emitter.reshape(parameter, ())
    axis = normal_axis(node.attributes.get("axis", 1), x.rank)
    if block_size := node.attributes.get("block_size"):
        blocks = constant(np.arange(x.sizes[axis]) // block_size, INT32)
        return emitter.gather(parameter, blocks, axis).broadcast(x.sizes)
    return parameter.along(axis, x.rank).broadcast(x.sizes)


@lowers("QuantizeLinear", types=(*FLOATS, INT32))
@lowers("QuantizeLinear", domain=MICROSOFT)
def quantize(
    emitter: Emitter, x: Tensor, scale: Tensor, zero: Tensor | None = None, *, node: Node
) -> Tensor:
    if node.output.dtype not in BYTES:
        raise Unsupported(f"it quantizes to {node.output.dtype}, not to int8 or uint8")
    x, scale = emitter.cast(x, FLOAT32), emitter.cast(scale, FLOAT32)
    zero = zero or constant(0, node.output.dtype)  # it is optional only from level 6.2
    scale, zero = _spread(emitter, scale, x, node), _spread(emitter, zero, x, node)
    return emitter.map(dml.ElementWiseQuantizeLinear, x, scale, zero, dtype=node.output.dtype)


@lowers("DequantizeLinear", types=(*INTEGERS, *_NIBBLES))
@lowers("DequantizeLinear", types=INTEGERS, domain=MICROSOFT)
def dequantize(
    emitter: Emitter, x: Tensor, scale: Tensor, zero: Tensor | None = None, *, node: Node
) -> Tensor:
    if all(value.constant is not None for value in node.reads):
        y = x.prepared(how=Quantization.of(node))
    elif x.dtype in _NIBBLES:
        raise Unsupported(f"DequantizeLinear is not supported for {x.dtype}, but of constants")
    else:
        scale, zero = (_spread(emitter, p, x, node) for p in (scale, zero or constant(0, x.dtype)))
        y = emitter.map(dml.ElementWiseDequantizeLinear, x, scale, zero, dtype=scale.dtype)
    return emitter.cast(y, node.output.dtype)


@lowers("QLinearAdd", types=BYTES, domain=MICROSOFT)
def quantized_add(
    emitter: Emitter,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor | None,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor | None,
    y_scale: Tensor,
    y_zero: Tensor | None = None,
    *,
    node: Node,
) -> Tensor:
    sizes = node.output.fixed_shape or (1,)
    a, b, rank = a.broadcast(sizes), b.broadcast(sizes), len(sizes)
    operator = dml.ElementWiseQuantizedLinearAdd(
        a,
        scalar(a_scale, rank),
        a_zero and scalar(a_zero, rank),
        b,
        scalar(b_scale, rank),
        b_zero and scalar(b_zero, rank),
        scalar(y_scale, rank),
        y_zero and scalar(y_zero, rank),
        emitter.new(node.output.dtype, sizes, max(a, b, key=lambda t: t.buffer.count).order),
    )
    return emitter.reshape(emitter.emit(operator), node.output.fixed_shape)

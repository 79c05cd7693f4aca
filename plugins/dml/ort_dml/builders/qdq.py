"""QDQ units that DirectML can run on integers. The nodes of any other run one by one, on floats."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ort_core.provider import Node, Unsupported
from ort_core.provider.op_tables import bind_attributes
from ort_core.provider.qdq import QDQ_DOMAIN, QdqUnit, Quantization
from ort_dml.builders.convolution import quantized_conv
from ort_dml.builders.matrices import quantized_matmul
from ort_dml.builders.pooling import quantized_average_pool
from ort_dml.builders.quantization import quantized_add
from ort_dml.builders.registry import BYTES, lowers, rules
from ort_dml.lowering.emitter import Emitter, constant
from ort_dml.tensors import FLOAT32, INT32, Tensor

_MOVES = ("Flatten", "Reshape", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Gather", "MaxPool")


def _plain(how: Quantization | None, axis: int | None = None) -> Quantization:
    """8-bit, with one scale or with one for each index along `axis`."""
    if how is None or how.dtype not in BYTES or how.block_size or how.axis not in (None, axis):
        raise Unsupported("an operand is not quantized as DirectML's integer operators need")
    return how


def _parameters(how: Quantization | None, axis: int | None = None) -> tuple[Tensor, Tensor]:
    how = _plain(how, axis)
    return constant(how.scale, FLOAT32), constant(how.zero_point)


@lowers("Conv", types=BYTES, domain=QDQ_DOMAIN)
def conv(
    emitter: Emitter, x: Tensor, w: Tensor, bias: Tensor | None = None, *, node: Node, unit: QdqUnit
) -> Tensor:
    of_x, of_w = _plain(unit.inputs[0]), _plain(unit.inputs[1], 0)
    if bias:
        of_bias = unit.inputs[2]
        if of_bias is None or of_bias.dtype != INT32 or of_bias.zero_point.any():
            raise Unsupported("its bias is not quantized to int32")
        if not np.allclose(of_bias.scale, of_x.scale * of_w.scale, rtol=1e-5, atol=0):
            raise Unsupported("the scale of its bias is not that of the products")
    operands = (x, *_parameters(of_x), w, *_parameters(of_w, 0), *_parameters(unit.outputs[0]))
    return quantized_conv(emitter, *operands, bias, node=node)


@lowers("MatMul", types=BYTES, domain=QDQ_DOMAIN)
def matmul(emitter: Emitter, a: Tensor, b: Tensor, *, node: Node, unit: QdqUnit) -> Tensor:
    of_a, of_b = _parameters(unit.inputs[0]), _parameters(unit.inputs[1], max(b.rank - 1, 1))
    return quantized_matmul(emitter, a, *of_a, b, *of_b, *_parameters(unit.outputs[0]), node=node)


@lowers("Add", types=BYTES, domain=QDQ_DOMAIN)
def add(emitter: Emitter, a: Tensor, b: Tensor, *, node: Node, unit: QdqUnit) -> Tensor:
    of_a, of_b, of_y = map(_parameters, (*unit.inputs, *unit.outputs))
    return quantized_add(emitter, a, *of_a, b, *of_b, *of_y, node=node)


@lowers("AveragePool", "GlobalAveragePool", types=BYTES, domain=QDQ_DOMAIN)
def average_pool(emitter: Emitter, x: Tensor, *, node: Node, unit: QdqUnit) -> Tensor:
    if node.attributes.get("ceil_mode") and node.attributes.get("count_include_pad"):
        raise Unsupported("DirectML would count the part of a window that overhangs")
    of_x, of_y = map(_parameters, (*unit.inputs, *unit.outputs))
    return quantized_average_pool(emitter, x, *of_x, *of_y, node=node)


@lowers(*_MOVES, types=BYTES, domain=QDQ_DOMAIN)
def move(emitter: Emitter, *inputs: Tensor | None, node: Node, unit: QdqUnit) -> object:
    before, after = _plain(unit.inputs[0]), _plain(unit.outputs[0])
    is_same = before.scale == after.scale > 0 and before.zero_point == after.zero_point
    rule = rules.find(node := replace(node, domain=""))
    if rule is None or not is_same or before.dtype != after.dtype:
        raise Unsupported("it changes the quantization")
    return rule.lower(emitter, *inputs, **bind_attributes(rule.lower, node))

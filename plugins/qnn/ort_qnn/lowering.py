"""From a unit to QNN ops. One builder serves an op in float and as a QDQ unit."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from ort_core.provider import BuildContext, Node, OpRegistry, Unit, Unsupported, Value
from ort_core.provider.op_tables import OpTable, bind_attributes
from ort_core.provider.qdq import QdqUnit, Quantization, is_dequantize, is_quantize, qdq_domain
from ort_qnn.network.assembly import Fragment
from ort_qnn.network.dtypes import (
    INT32,
    SATURATED,
    SMALLEST,
    as_mask,
    device_dtype,
    is_beyond_16_bits,
    reach,
    stored_as,
    whole_numbers,
)
from ort_qnn.network.emitter import Emitter
from ort_qnn.network.encodings import check_encodings
from ort_qnn.network.ops import Tensor, needed_ops
from ort_qnn.overflow import largest_operand
from ort_qnn.precision import PRODUCTS, may_be_mask
from ort_qnn.provider import QnnProvider

Lowering = Callable[..., Any]
Function = TypeVar("Function", bound=Lowering)
_POLES = ("Div", "Log", "Mod", "Pow", "Reciprocal")  # to which a tiny number is far from 0
_INT32_LIMITS = np.iinfo(np.int32)


class QnnOps(OpRegistry):
    """A registry of QNN builders. An extension of this provider returns one of its own."""

    def __init__(self) -> None:
        super().__init__()
        self.lowerings: OpTable[Lowering] = OpTable()

    def lowering(
        self, *op_types: str, since: int = 1, domain: str = ""
    ) -> Callable[[Function], Function]:
        """Register `f(emitter, *tensors, **attributes)`, which returns a tensor or a list.

        It may also ask for `node`, `context`, `shape` (of the first output), `backend`, such as
        "htp", and `can_fall_back`: whether a run that overflows goes to another provider.
        """

        def decorate(function: Function) -> Function:
            def build(_: Node, *, unit: Unit, context: BuildContext) -> Fragment:
                return lower(function, unit, context)

            for op_type in op_types:
                self.lowerings.add(op_type, function, since=since, domain=domain)
            for key in (domain, qdq_domain(domain)):
                self.builder(*op_types, since=since, domain=key)(build)
            return function

        return decorate


def lower(function: Lowering, unit: Unit, context: BuildContext) -> Fragment:
    """On integers if the model's quantization and the library allow it, and otherwise in float."""
    node, qdq = unit.node, unit if isinstance(unit, QdqUnit) else _as_qdq_unit(unit.node)
    pairs = list(zip(node.inputs, qdq.inputs, strict=True))
    results = list(zip(node.outputs, qdq.outputs, strict=True))
    for value, encoding in (*pairs, *results):
        if value and value.name and value.constant is None:
            _check_variable(value, encoding)
    note = ""
    picks = node.op_type in ("Gather", "Where") and qdq.outputs[0]  # from quantized constants too
    if picks or any(value and value.constant is None and encoding for value, encoding in pairs):
        try:
            return _fragment(function, qdq, context, in_float=False)
        except Unsupported as refusal:
            note = f"in float: {refusal}"
        if context.provider.is_htp and isinstance(unit, QdqUnit):
            _check_fits_floats(qdq, context.provider.can_fall_back, note)
    return replace(_fragment(function, qdq, context, in_float=True), note=note)


def _check_fits_floats(unit: QdqUnit, can_fall_back: bool, note: str) -> None:
    """No run watches the floats inside a unit. If it is refused, its nodes are taken one by one."""
    node = unit.node
    pairs = zip((*node.inputs, *node.outputs), (*unit.inputs, *unit.outputs), strict=True)
    for value, encoding in pairs:
        if value and encoding and value.constant is None:
            is_operand = value is node.input(0)
            largest = largest_operand(node.op_type, can_fall_back) if is_operand else SATURATED
            is_input = value not in node.outputs
            vanishes = is_input and node.op_type in _POLES and encoding.scale < SMALLEST
            if vanishes or reach(encoding) > largest:
                raise Unsupported(f"16-bit floats cannot hold its range, and it would run {note}")


def _check_variable(value: Value, encoding: Quantization | None) -> None:
    if 0 in value.shape:
        raise Unsupported(f"{value.name!r} is empty, and QNN has no empty tensors")
    if encoding and value.dtype.kind not in "iu":
        raise Unsupported(f"QNN has only constants of {value.dtype}, and not {value.name!r}")
    if encoding and encoding.axis is not None:  # the HTP would accept it and ignore the scales
        raise Unsupported(f"QNN quantizes only constants by channel, and not {value.name!r}")


def _as_qdq_unit(node: Node) -> QdqUnit:
    """Only a QuantizeLinear or a DequantizeLinear has an encoding of its own."""
    first = Quantization.of(node) if is_dequantize(node) else None
    rest = [None] * (len(node.inputs) - 1)
    last = Quantization.of(node) if is_quantize(node) else None
    inputs = (first, *rest)[: len(node.inputs)]
    return QdqUnit(node, (node,), node, inputs, (last,) * len(node.outputs))


def _fragment(function: Lowering, unit: QdqUnit, context: BuildContext, in_float: bool) -> Fragment:
    provider: QnnProvider = context.provider
    node = unit.node
    wanted = list(map(_on_device, unit.outputs))
    g = Emitter(node.name, None if in_float else wanted[0], provider.is_htp)
    pairs = list(zip(node.inputs, unit.inputs, strict=True))
    tensors = {
        (value, encoding): _tensor_for(g, node, value, encoding)
        for value, encoding in pairs
        if value
    }
    inputs = {tensor: value for (value, _), tensor in tensors.items() if tensor.data is None}
    if in_float:
        tensors = {
            key: g.dequantize(tensor) if key[1] else tensor for key, tensor in tensors.items()
        }
    operands = [value and tensors[value, encoding] for value, encoding in pairs]
    shape = node.output.fixed_shape if node.output.name else ()
    backend, can_fall_back = provider.backend.library.kind, provider.can_fall_back
    keywords = bind_attributes(
        function, node, context=context, shape=shape, backend=backend, can_fall_back=can_fall_back
    )
    returned = function(g, *operands, **keywords)
    results = [returned] if isinstance(returned, Tensor) else list(returned)
    outputs: dict[Value, Tensor] = {}
    for index, (value, encoding) in enumerate(zip(node.outputs, wanted, strict=True)):
        if value.name and index >= len(results):
            raise Unsupported(f"QNN has no counterpart of its output {index}, {value.name!r}")
        if value.name:
            outputs[value] = _result_for(g, results[index], value, encoding)
    ops = needed_ops(g.ops, outputs.values())
    for op in ops:
        if provider.is_htp:
            check_encodings(op)
        provider.validator.check(op)
    limits = {inputs[tensor]: limit for tensor, limit in g.index_limits.items() if tensor in inputs}
    return Fragment(inputs, outputs, ops, limits, draws=g.draws)


def _on_device(encoding: Quantization | None) -> Quantization | None:
    if encoding and encoding.axis is None:
        return stored_as(encoding, device_dtype(encoding.dtype))
    return encoding


def _tensor_for(g: Emitter, node: Node, value: Value, encoding: Quantization | None) -> Tensor:
    data, encoding = value.constant, encoding or whole_numbers(value.dtype)
    if data is None:
        return Tensor(device_dtype(value.dtype), value.fixed_shape, _on_device(encoding))
    are_weights = node.op_type in PRODUCTS and value is node.optional_input(1)
    are_weights = are_weights and encoding is not None and encoding.dtype == np.int8
    if data.dtype == np.int64 and _fits_int32(data):
        data = data.astype(INT32)
    elif data.dtype.name in ("int4", "uint4") and encoding:
        data = data.astype(data.dtype.name.replace("4", "8"))
    elif encoding and not are_weights:
        if (unsigned := _on_device(encoding)) and unsigned.dtype != data.dtype:
            data = data.view(unsigned.dtype) ^ unsigned.dtype.type(-np.iinfo(data.dtype).min)
            return Tensor.of(np.asarray(data), unsigned)
    elif g.has_16_bit_floats and may_be_mask(node, value) and is_beyond_16_bits(data):
        data = as_mask(data)
    return Tensor.of(data, encoding)


def _fits_int32(data: Any) -> bool:
    return not data.size or bool(
        _INT32_LIMITS.min <= data.min() and data.max() <= _INT32_LIMITS.max
    )


def _result_for(g: Emitter, result: Tensor, value: Value, encoding: Quantization | None) -> Tensor:
    result = g.reshape(result, value.fixed_shape)
    if encoding:
        return g.quantize(result, encoding)
    dtype = device_dtype(value.dtype)
    if result.encoding and result.dtype != dtype:
        return g.dequantize(result, dtype)
    return result if result.dtype == dtype else g.cast(result, dtype)

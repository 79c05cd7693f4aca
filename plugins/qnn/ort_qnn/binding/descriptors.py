"""Tensors and ops as the structures that the library takes."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from ort_core.provider import DType, Unsupported
from ort_core.provider.qdq import Quantization
from ort_qnn.binding import abi
from ort_qnn.network.block_expansion import BlockExpansion
from ort_qnn.network.float_blocks import FloatBlocks
from ort_qnn.network.ops import PACKAGE_SEPARATOR, Op, Parameter, Tensor

_MAX_BYTES = 2**32 - 1  # a buffer's size is a uint32
_SCALAR_TYPES = {
    bool: "bool",
    int: "uint32",
    float: "float32",
    np.int32: "int32",
    np.int64: "int64",
}
_PAIR = np.dtype([("scale", np.float32), ("offset", np.int32)])


def blank_tensor(name: bytes, role: int, type_code: int, shape: tuple[int, ...]) -> Any:
    return abi.Tensor(
        version=2,
        name=name,
        role=role,
        type=type_code,
        has_encoding=abi.UNDEFINED,
        encoding_kind=abi.UNDEFINED,
        rank=len(shape),
        dimensions=(ctypes.c_uint32 * len(shape))(*shape) if shape else None,
        sparse_layout=abi.UNDEFINED,
    )


def describe_tensor(tensor: Tensor | None, name: str, role: abi.Role | None = None) -> Any:
    """The result keeps alive all that it points to, as long as `tensor` lives."""
    if tensor is None:
        return blank_tensor(name.encode(), abi.Role.ABSENT, abi.UNDEFINED, ())
    if not 0 < tensor.size * tensor.dtype.itemsize <= _MAX_BYTES:
        raise Unsupported(f"QNN has no empty tensors and none over 4 GB: {list(tensor.shape)}")
    if role is None:
        role = abi.Role.INNER if tensor.data is None else abi.Role.STATIC
    code = _type_code(tensor.dtype, tensor.encoding is not None)
    result = blank_tensor(name.encode(), role, code, tensor.device_shape)
    if tensor.encoding:
        _describe_encoding(result, tensor.encoding)
    if tensor.data is not None:
        result.data, result.size = tensor.buffer.ctypes.data, tensor.buffer.nbytes
    return result


def describe_op(op: Op, name: str, describe: Callable[[Tensor | None], Any]) -> Any:
    """`describe` gives the structure of each operand and tensor parameter."""
    parameters = (abi.Parameter * len(op.parameters))()
    tensors = []
    for slot, (key, value) in zip(parameters, op.parameters.items(), strict=True):
        slot.name = key.encode()
        if type_name := _SCALAR_TYPES.get(type(value)):
            slot.value.scalar.type = abi.PLAIN_TYPES[type_name]
            setattr(slot.value.scalar.value, type_name, value)
        else:
            tensors.append(Tensor.of(_as_array(value)))
            slot.is_tensor, slot.value.tensor = True, describe(tensors[-1])
    inputs = [describe(tensor) for tensor in op.inputs]
    outputs = [describe(tensor) for tensor in op.outputs]
    package, _, op_type = op.type.rpartition(PACKAGE_SEPARATOR)
    result = abi.OpConfig(
        1,
        name.encode(),
        package.encode() or b"qti.aisw",
        op_type.encode(),
        len(parameters),
        parameters,
        len(inputs),
        (abi.Tensor * len(inputs))(*inputs),
        len(outputs),
        (abi.Tensor * len(outputs))(*outputs),
    )
    result.keeps = tensors, inputs, outputs
    return result


def _as_array(value: Parameter) -> Any:
    return value if isinstance(value, np.ndarray) else np.array(value, np.uint32)


@cache
def _type_code(dtype: DType, is_quantized: bool) -> int:
    codes = abi.FIXED_POINT_TYPES if is_quantized else abi.PLAIN_TYPES
    if dtype.name not in codes:
        raise Unsupported(f"QNN has no {'quantized ' * is_quantized}tensors of {dtype}")
    return codes[dtype.name]


def _describe_encoding(result: Any, encoding: Quantization) -> None:
    result.has_encoding = 1
    if encoding.axis is None:
        result.encoding_kind = abi.EncodingKind.PER_TENSOR
        result.encoding.per_tensor = abi.PerTensor(encoding.scale, -int(encoding.zero_point))
        return
    if isinstance(encoding, FloatBlocks):
        _describe_float_blocks(result, encoding)
        return
    if encoding.block_size:
        raise Unsupported("QNN has no tensors with a float scale for each block")
    scales, offsets = encoding.scale.astype(np.float32), -encoding.zero_point.astype(np.int32)
    pairs = np.empty(scales.size, _PAIR)
    pairs["scale"], pairs["offset"] = scales, offsets
    result.keeps = [scales, offsets, pairs]
    if isinstance(encoding, BlockExpansion):
        factors = np.ascontiguousarray(encoding.factors, np.uint8)
        result.keeps.append(factors)
        result.encoding_kind = abi.EncodingKind.BLOCK_EXPANSION
        result.encoding.block_expansion = ctypes.pointer(
            abi.BlockExpansion(
                encoding.axis, pairs.ctypes.data, factors.shape[1], 4, 0, factors.ctypes.data
            )
        )
    elif encoding.dtype.name == "int4":
        result.encoding_kind = abi.EncodingKind.NARROW_PER_AXIS
        result.encoding.narrow_per_axis = abi.NarrowPerAxis(
            4, encoding.axis, scales.size, scales.ctypes.data, offsets.ctypes.data
        )
    else:
        result.encoding_kind = abi.EncodingKind.PER_AXIS
        result.encoding.per_axis = abi.PerAxis(encoding.axis, scales.size, pairs.ctypes.data)


def _describe_float_blocks(result: Any, encoding: FloatBlocks) -> None:
    shape = np.ones(result.rank, np.uint32)
    shape[encoding.axis] = encoding.block_size
    pairs = np.stack([encoding.scale, -encoding.zero_point], -1).astype(np.float32, order="C")
    result.keeps, result.encoding_kind = [shape, pairs], abi.EncodingKind.FLOAT_BLOCKS
    result.encoding.float_blocks = abi.FloatBlocks(
        encoding.bits, shape.ctypes.data, pairs.ctypes.data
    )

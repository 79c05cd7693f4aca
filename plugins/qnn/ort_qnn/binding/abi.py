"""The layouts and numbers of QNN's C interface, on 64-bit platforms, from SDK 2.47 on."""

from __future__ import annotations

from ctypes import (
    CFUNCTYPE,
    POINTER,
    Structure,
    Union,
    addressof,
    c_char_p,
    c_float,
    c_int,
    c_int32,
    c_int64,
    c_uint8,
    c_uint32,
    c_uint64,
    c_void_p,
)
from enum import IntEnum
from typing import Any

UNDEFINED = 0x7FFFFFFF
NOT_SUPPORTED = 1000
RESTARTED = (1007, 1011)  # the NPU has restarted, and all that it held is lost
BACKEND_KINDS = {3: "cpu", 4: "gpu", 6: "htp"}

PLAIN_TYPES = {
    "int8": 0x008,
    "int16": 0x016,
    "int32": 0x032,
    "int64": 0x064,
    "uint8": 0x108,
    "uint16": 0x116,
    "uint32": 0x132,
    "uint64": 0x164,
    "float16": 0x216,
    "float32": 0x232,
    "bool": 0x508,
}
FIXED_POINT_TYPES = {"int8": 0x308, "int16": 0x316, "int32": 0x332, "uint8": 0x408, "uint16": 0x416}


class Role(IntEnum):
    INPUT = 0
    OUTPUT = 1
    INNER = 3
    STATIC = 4
    ABSENT = 5


class EncodingKind(IntEnum):
    PER_TENSOR = 0
    PER_AXIS = 1
    NARROW_PER_AXIS = 3
    BLOCK_EXPANSION = 5
    FLOAT_BLOCKS = 11


def _struct(name: str, base: type = Structure, /, **fields: Any) -> Any:
    return type(name, (base,), {"_fields_": list(fields.items())})


_Version = c_uint32 * 3

Interface = _struct(
    "Interface",
    backend_id=c_uint32,
    name=c_char_p,
    core_version=_Version,
    backend_version=_Version,
    functions=c_void_p * 49,
)
SystemInterface = _struct(
    "SystemInterface", id=c_uint32, name=c_char_p, version=_Version, functions=c_void_p * 4
)

PerTensor = _struct("PerTensor", scale=c_float, offset=c_int32)
PerAxis = _struct("PerAxis", axis=c_int32, count=c_uint32, pairs=c_void_p)
NarrowPerAxis = _struct(
    "NarrowPerAxis", bits=c_uint32, axis=c_int32, count=c_uint32, scales=c_void_p, offsets=c_void_p
)
BlockExpansion = _struct(
    "BlockExpansion",
    axis=c_int32,
    pairs=c_void_p,
    blocks=c_uint32,
    scale_bits=c_uint32,
    scale_storage=c_uint32,
    block_scales=c_void_p,
)
FloatBlocks = _struct("FloatBlocks", bits=c_uint32, block_shape=c_void_p, pairs=c_void_p)
_AnyEncoding = _struct(
    "AnyEncoding",
    Union,
    per_tensor=PerTensor,
    per_axis=PerAxis,
    narrow_per_axis=NarrowPerAxis,
    block_expansion=POINTER(BlockExpansion),
    float_blocks=FloatBlocks,
)
Tensor = _struct(
    "Tensor",
    version=c_uint32,
    _padding=c_uint32,
    id=c_uint32,
    name=c_char_p,
    role=c_uint32,
    format=c_uint32,
    type=c_uint32,
    _more_padding=c_uint32,
    has_encoding=c_uint32,
    encoding_kind=c_uint32,
    encoding=_AnyEncoding,
    rank=c_uint32,
    dimensions=POINTER(c_uint32),
    memory_kind=c_uint32,
    data=c_void_p,
    size=c_uint32,
    dynamic_dimensions=c_void_p,
    sparse_layout=c_uint32,
    sparse_sizes=c_uint32 * 2,
    is_produced=c_uint8,
)

MemoryDescriptor = _struct(
    "MemoryDescriptor",
    rank=c_uint32,
    dimensions=POINTER(c_uint32),
    layout=c_char_p,
    type=c_uint32,
    kind=c_uint32,
    file=c_int32,
    _data=c_void_p,
)

_Number = _struct(
    "Number", Union, float32=c_float, uint32=c_uint32, int32=c_int32, bool=c_uint8, int64=c_int64
)
Scalar = _struct("Scalar", type=c_uint32, value=_Number)
Parameter = _struct(
    "Parameter",
    is_tensor=c_uint32,
    name=c_char_p,
    value=_struct("ParameterValue", Union, scalar=Scalar, tensor=Tensor),
)
OpConfig = _struct(
    "OpConfig",
    version=c_uint32,
    name=c_char_p,
    package=c_char_p,
    type=c_char_p,
    parameter_count=c_uint32,
    parameters=POINTER(Parameter),
    input_count=c_uint32,
    inputs=POINTER(Tensor),
    output_count=c_uint32,
    outputs=POINTER(Tensor),
)

# Every config is an option number and a union. Those that may hold a pointer start at offset 8.
_Optimization = _struct("Optimization", kind=c_uint32, value=c_float)
_Group = _struct("Group", first=c_void_p, spill_fill_size=c_uint64)
_Payload = _struct(
    "Payload",
    Union,
    words=c_uint32 * 16,
    pointer=c_void_p,
    optimization=_Optimization,
    group=_Group,
)
Config = _struct("Config", option=c_uint32, payload=_Payload)
DeviceConfig = _struct("DeviceConfig", option=c_uint32, words=c_uint32 * 16)
Corners = _struct("Corners", is_set=c_uint32, least=c_uint32, target=c_uint32, most=c_uint32)
ClockVote = _struct(
    "ClockVote",
    voter=c_uint32,
    sets_scaling=c_uint32,
    scales=c_uint32,
    policy=c_uint32,
    sets_sleep_latency=c_uint32,
    sleep_latency=c_uint32,
    sets_sleeplessness=c_uint32,
    is_sleepless=c_uint32,
    bus=Corners,
    core=Corners,
)
PowerVote = _struct("PowerVote", Union, clocks=ClockVote, microseconds=c_uint32)
PowerConfig = _struct("PowerConfig", option=c_uint32, vote=PowerVote)
PowerInterface = _struct(
    "PowerInterface",
    kind=c_uint32,
    create=CFUNCTYPE(c_uint64, c_uint32, c_uint32, c_void_p),
    destroy=CFUNCTYPE(c_uint64, c_uint32),
    vote=CFUNCTYPE(c_uint64, c_uint32, c_void_p),
)
ProfileEvent = _struct("ProfileEvent", type=c_uint32, unit=c_uint32, value=c_uint64, name=c_char_p)

HtpGraphInfo = _struct("HtpGraphInfo", version=c_uint32, spill_fill_size=c_uint64)
GraphInfo = _struct(
    "GraphInfo",
    version=c_uint32,
    name=c_char_p,
    input_count=c_uint32,
    inputs=POINTER(Tensor),
    output_count=c_uint32,
    outputs=POINTER(Tensor),
    _updateable=c_uint64 * 2,
    _details_size=c_uint32,
    details=POINTER(HtpGraphInfo),  # from version 3 on
    _ops=c_uint64,
)
_INFO_START = {
    "version": c_uint32,
    "_padding": c_uint32,
    "backend_id": c_uint32,
    "build": c_char_p,
    "core_version": _Version,
    "backend_version": _Version,
    "soc": c_char_p,
}
_INFO_END = {
    "blob_size": c_uint64,
    "tensor_count": c_uint32,
    "tensors": c_void_p,
    "graph_count": c_uint32,
    "graphs": POINTER(GraphInfo),
}
BinaryInfo = _struct("BinaryInfo", **_INFO_START, blob_version=_Version, **_INFO_END)
OldBinaryInfo = _struct(  # versions 1 and 2
    "OldBinaryInfo", **_INFO_START, _versions=c_uint32 * 7, _hardware=c_void_p, **_INFO_END
)

LogCallback = CFUNCTYPE(None, c_char_p, c_int, c_uint64, c_void_p)  # the last is a va_list

_P = c_void_p
FUNCTIONS: dict[str, tuple[int, tuple[Any, ...]]] = {
    "backendCreate": (1, (_P, _P, _P)),
    "backendGetBuildId": (4, (_P,)),
    "backendRegisterOpPackage": (5, (_P, c_char_p, c_char_p, c_char_p)),
    "backendValidateOpConfig": (7, (_P, OpConfig)),
    "contextCreate": (9, (_P, _P, _P, _P)),
    "contextSetConfig": (10, (_P, _P)),
    "contextGetBinarySize": (11, (_P, _P)),
    "contextGetBinary": (12, (_P, _P, c_uint64, _P)),
    "contextCreateFromBinary": (13, (_P, _P, _P, _P, c_uint64, _P, _P)),
    "contextFree": (14, (_P, _P)),
    "graphCreate": (15, (_P, c_char_p, _P, _P)),
    "graphAddNode": (18, (_P, OpConfig)),
    "graphFinalize": (19, (_P, _P, _P)),
    "graphRetrieve": (20, (_P, c_char_p, _P)),
    "graphExecute": (21, (_P, _P, c_uint32, _P, c_uint32, _P, _P)),
    "tensorCreateGraphTensor": (24, (_P, _P)),
    "logCreate": (25, (LogCallback, c_int, _P)),
    "logSetLogLevel": (26, (_P, c_int)),
    "profileCreate": (28, (_P, c_uint32, _P)),
    "profileGetEvents": (30, (_P, _P, _P)),
    "profileGetSubEvents": (31, (c_uint64, _P, _P)),
    "profileGetEventData": (32, (c_uint64, _P)),
    "profileFree": (34, (_P,)),
    "memRegister": (35, (_P, _P, c_uint32, _P)),
    "memDeRegister": (36, (_P, c_uint32)),
    "deviceGetInfrastructure": (39, (_P,)),
    "deviceCreate": (40, (_P, _P, _P)),
    "deviceFree": (43, (_P,)),
    "errorGetMessage": (48, (c_uint64, _P)),
}
"""The slot and the argument types of each function. All return a 64-bit status."""

SYSTEM_FUNCTIONS: dict[str, tuple[int, tuple[Any, ...]]] = {
    "systemContextCreate": (0, (_P,)),
    "systemContextGetMetaData": (2, (_P, _P, c_uint64, _P)),
    "systemContextFree": (3, (_P,)),
}


def config(option: int, *words: int) -> Any:
    result = Config(option)
    result.payload.words[: len(words)] = words
    return result


def pointer_list(items: list[Any]) -> Any:
    """A null-terminated array of pointers that keeps the items alive, or None for no items."""
    if not items:
        return None
    kind = POINTER(type(items[0]))
    return (kind * (len(items) + 1))(*map(kind, items))


def custom_config(inner: Any) -> Any:
    """A back end's own config, wrapped as option 0 of the general one."""
    result = Config(0)
    result.payload.pointer, result.inner = addressof(inner), inner
    return result

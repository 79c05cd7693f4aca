"""DequantizePacked and its kin: the block formats of GGUF files.

A decoder takes blocks as rows of bytes, and returns their values in order.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

from ort_core.provider import Array, DType, Kernel, Node, Unsupported, dtype_from_code
from ort_cpu.array.matrices import blocked_product
from ort_cpu.array.registry import MICROSOFT, ops

_NONLINEAR = np.array(
    [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113], "f4"
)
_TWICE_E2M1 = np.array([0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12], "f4")


def _float(blocks: Array, at: int, dtype: str = "<f2") -> Array:
    return blocks[:, at : at + np.dtype(dtype).itemsize].copy().view(dtype).astype(np.float32)


def _fields(data: Array, bits: int, run: int) -> Array:
    """Each `run` bytes give first all their lowest `bits` bits, then the next, and so on."""
    shifts = np.arange(0, 8, bits, dtype=np.uint8)[:, None]
    fields = (data.reshape(len(data), -1, 1, run) >> shifts) & ((1 << bits) - 1)
    return np.asarray(fields.reshape(len(data), -1), np.int8)


def _grouped(values: Array, scales: Array, offsets: Array | None = None) -> Any:
    """Equal shares of each row, times their scale, less their offset."""
    y = values.reshape(*scales.shape, -1) * scales[..., None]
    return y if offsets is None else y - offsets[..., None]


def _five_bits(data: Array) -> Any:
    return _fields(data[:, 4:], 4, 16) | _fields(data[:, :4], 1, 1) << 4


def _q2_k(b: Array) -> Any:
    scales, offsets = _float(b, 80) * (b[:, :16] & 15), _float(b, 82) * (b[:, :16] >> 4)
    return _grouped(_fields(b[:, 16:80], 2, 32), scales, offsets)


def _q3_k(b: Array) -> Any:
    scales = (_fields(b[:, 96:104], 4, 8) | _fields(b[:, 104:108], 2, 4) << 4) - 32
    values = (_fields(b[:, 32:96], 2, 32) | _fields(b[:, :32], 1, 32) << 2) - 4
    return _grouped(values, _float(b, 108) * scales)


def _six_bit_scaled(b: Array, values: Array) -> Any:
    first, second, low = b[:, 4:8], b[:, 8:12], b[:, 12:16]
    scales = np.hstack([first & 63, low & 15 | first >> 6 << 4])
    offsets = np.hstack([second & 63, low >> 4 | second >> 6 << 4])
    return _grouped(values, _float(b, 0) * scales, _float(b, 2) * offsets)


def _q5_k(b: Array) -> Any:
    return _six_bit_scaled(b, _fields(b[:, 48:], 4, 32) | _fields(b[:, 16:48], 1, 32) << 4)


def _q6_k(b: Array) -> Any:
    values = (_fields(b[:, :128], 4, 64) | _fields(b[:, 128:192], 2, 32) << 4) - 32
    return _grouped(values, _float(b, 208) * b[:, 192:208].view(np.int8))


def _iq4_xs(b: Array) -> Any:
    scales = (_fields(b[:, 4:8], 4, 1) | _fields(b[:, 2:4], 2, 1) << 4) - 32
    return _grouped(_NONLINEAR[_fields(b[:, 8:], 4, 16)], _float(b, 0) * scales)


def _tq1_0(b: Array) -> Any:
    """A byte is a fraction of 256, whose leading digits in base 3 are the values."""
    powers = np.array([1, 3, 9, 27, 81], np.uint8)[:, None]
    parts = b[:, None, :32] * powers, b[:, None, 32:48] * powers, b[:, None, 48:52] * powers[:4]
    fractions = np.hstack([part.reshape(len(b), -1) for part in parts]).astype(np.int16)
    return _float(b, 52) * ((fractions * 3 >> 8) - 1)


def _mxfp4(b: Array) -> Any:
    return np.ldexp(_TWICE_E2M1[_fields(b[:, 1:], 4, 16)], b[:, :1].astype(np.int32) - 128)


def _nvfp4(b: Array) -> Any:
    exponent, mantissa = (b[:, :4] >> 3 & 15).astype(np.int32), (b[:, :4] & 7).astype(np.float32)
    halves = np.ldexp(np.where(exponent, mantissa + 8, mantissa), np.maximum(exponent, 1) - 11)
    return _grouped(_TWICE_E2M1[_fields(b[:, 4:], 4, 8)], np.where(b[:, :4] == 127, 0, halves))


@dataclass(frozen=True)
class _Format:
    """A format with no decoder has a large codebook, which the gguf package holds."""

    elements: int
    size: int
    decode: Callable[[Array], Any] | None = None


FORMATS = {
    "q1_0": _Format(128, 18, lambda b: _float(b, 0) * (2 * _fields(b[:, 2:], 1, 1) - 1)),
    "q2_0": _Format(64, 18, lambda b: _float(b, 0) * (_fields(b[:, 2:], 2, 1) - 1)),
    "q4_0": _Format(32, 18, lambda b: _float(b, 0) * (_fields(b[:, 2:], 4, 16) - 8)),
    "q4_1": _Format(32, 20, lambda b: _float(b, 0) * _fields(b[:, 4:], 4, 16) + _float(b, 2)),
    "q5_0": _Format(32, 22, lambda b: _float(b, 0) * (_five_bits(b[:, 2:]) - 16)),
    "q5_1": _Format(32, 24, lambda b: _float(b, 0) * _five_bits(b[:, 4:]) + _float(b, 2)),
    "q8_0": _Format(32, 34, lambda b: _float(b, 0) * b[:, 2:].view(np.int8)),
    "q8_1": _Format(32, 36, lambda b: _float(b, 0) * b[:, 4:].view(np.int8)),
    "q2_k": _Format(256, 84, _q2_k),
    "q3_k": _Format(256, 110, _q3_k),
    "q4_k": _Format(256, 144, lambda b: _six_bit_scaled(b, _fields(b[:, 16:], 4, 32))),
    "q5_k": _Format(256, 176, _q5_k),
    "q6_k": _Format(256, 210, _q6_k),
    "q8_k": _Format(256, 292, lambda b: _float(b, 0, "<f4") * b[:, 4:260].view(np.int8)),
    "iq4_nl": _Format(32, 18, lambda b: _float(b, 0) * _NONLINEAR[_fields(b[:, 2:], 4, 16)]),
    "iq4_xs": _Format(256, 136, _iq4_xs),
    "tq1_0": _Format(256, 54, _tq1_0),
    "tq2_0": _Format(256, 66, lambda b: _float(b, 64) * (_fields(b[:, :64], 2, 32) - 1)),
    "mxfp4": _Format(32, 17, _mxfp4),
    "nvfp4": _Format(64, 36, _nvfp4),
    "iq1_s": _Format(256, 50),
    "iq1_m": _Format(256, 56),
    "iq2_xxs": _Format(256, 66),
    "iq2_xs": _Format(256, 74),
    "iq2_s": _Format(256, 82),
    "iq3_xxs": _Format(256, 98),
    "iq3_s": _Format(256, 110),
}


@ops.builder("DequantizePacked")
def dequantize_packed(
    node: Node, *, format: str, shape: tuple[int, ...], output_dtype: int
) -> Kernel:
    family, _, name = format.partition(":")
    if family != "gguf" or name not in FORMATS:
        raise Unsupported(f"{format!r} is not a format that ONNX defines")
    _check_format(name, shape)
    return partial(_decoded, name=name, shape=shape, dtype=dtype_from_code(output_dtype))


def _check_format(name: str, shape: tuple[int, ...]) -> None:
    if not shape or min(shape) < 0 or shape[-1] % FORMATS[name].elements:
        raise Unsupported(f"the shape {list(shape)} is not made of whole gguf:{name} blocks")
    if FORMATS[name].decode is None and not find_spec("gguf"):
        raise Unsupported(f"{name} needs the codebooks of the gguf package: pip install gguf")


def _decoded(x: Array, *, name: str, shape: tuple[int, ...], dtype: DType) -> Array:
    form = FORMATS[name]
    count = math.prod(shape) // form.elements
    if x.shape != (count * form.size,):
        raise ValueError(f"it has {x.size} bytes, and the shape needs {count * form.size}")
    if not count:
        return np.empty(shape, dtype)
    blocks = np.ascontiguousarray(x).reshape(count, form.size)
    if form.decode is None:
        import gguf

        return np.asarray(
            gguf.dequantize(blocks, gguf.GGMLQuantizationType[name.upper()]), dtype
        ).reshape(shape)
    return np.asarray(form.decode(blocks), dtype).reshape(shape)


# ggml's numbers for the formats that GatherPacked takes.
_PLAIN_TYPES = {0: 1, 1: 10, 30: 16}  # to ONNX's
_BLOCK_TYPES = {2: "q4_0", 6: "q5_0", 8: "q8_0", 13: "q5_k", 14: "q6_k", 16: "iq2_xxs"}
_BLOCK_TYPES |= {17: "iq2_xs", 18: "iq3_xxs", 20: "iq4_nl", 22: "iq2_s", 23: "iq4_xs", 42: "q2_0"}


@ops.builder("GatherPacked", domain=MICROSOFT)
def gather_packed(node: Node, *, packed_type: int, K: int, output_dtype: int = 16) -> Kernel:
    dtype = dtype_from_code(output_dtype)
    if packed_type in _PLAIN_TYPES:
        stored = dtype_from_code(_PLAIN_TYPES[packed_type])
        return partial(_gathered, decode=partial(_viewed, stored=stored, dtype=dtype), width=K)
    if packed_type not in _BLOCK_TYPES:
        raise Unsupported(
            f"the packed_type is {packed_type}, not in {[*_PLAIN_TYPES, *_BLOCK_TYPES]}"
        )
    name = _BLOCK_TYPES[packed_type]
    _check_format(name, (K,))
    return partial(_gathered, decode=partial(_decoded, name=name, dtype=dtype), width=K)


def _gathered(table: Array, indices: Array, *, decode: Callable[..., Array], width: int) -> Array:
    """An index that is out of range stands for the first row."""
    rows = table[np.where((indices >= 0) & (indices < len(table)), indices, 0)]
    return decode(rows.ravel(), shape=(*indices.shape, width))


def _viewed(x: Array, *, shape: tuple[int, ...], stored: DType, dtype: DType) -> Array:
    return x.view(stored).astype(dtype).reshape(shape)


@ops.kernel("MatMulFpQ4", domain=MICROSOFT)
def matmul_q4(a: Array, packed: Array, shape: Array, *, blk_quant_type: int = 1) -> Any:
    """A block has a float32 scale, perhaps a zero point, and 32 values of a column as in q4_0."""
    (depth, columns), start = shape.tolist(), 5 if blk_quant_type else 4
    blocks = packed.reshape(columns * -(-depth // 32), start + 16)
    zeros = blocks[:, 4:5].astype(np.float32) if blk_quant_type else 8
    weights = _float(blocks, 0, "<f4") * (_fields(blocks[:, start:], 4, 16) - zeros)
    return blocked_product(a, weights.reshape(columns, -1)[:, :depth].T)

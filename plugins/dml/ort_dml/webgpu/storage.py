"""How elements lie in a WebGPU buffer.

Inputs and weights keep their own width. What a kernel writes has 32 bits an element (int64 has
64), since WGSL cannot store less without a race on the word's other bytes.
"""

from __future__ import annotations

from ort_core.provider import DType
from ort_dml.tensors import FLOAT32, INT32, INT64, Buffer

_VECTOR_BYTES = 16


def wide_dtype(dtype: DType) -> DType:
    """The type that kernels compute in and write."""
    return FLOAT32 if dtype.kind == "f" else INT64 if dtype == INT64 else INT32


def stored_dtype(buffer: Buffer) -> DType:
    return wide_dtype(buffer.dtype) if buffer.computed else buffer.dtype


def stored_size(buffer: Buffer) -> int:
    """In bytes, with room for a last vector that is only partly used."""
    return -(-buffer.count * stored_dtype(buffer).itemsize // _VECTOR_BYTES) * _VECTOR_BYTES


def wgsl_type(dtype: DType, width: int = 1) -> str:
    """An int64 is its low and its high word, and is never part of a vector."""
    scalar = "f32" if dtype.kind == "f" else "vec2u" if dtype == INT64 else "i32"
    return scalar if width == 1 else f"vec4<{scalar}>"

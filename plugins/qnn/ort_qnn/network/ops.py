"""Tensors, ops and networks."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeAlias

import numpy as np

from ort_core.provider import Array, DType, Unsupported
from ort_core.provider.qdq import Quantization

MAX_RANK = 5
Shape: TypeAlias = tuple[int, ...]
Parameter: TypeAlias = "bool | int | float | np.int32 | Sequence[int] | Array"
"""An int is sent as uint32, a sequence as a tensor of uint32, and an array as it is."""


@dataclass(frozen=True, eq=False)
class Tensor:
    """`shape` is the true one: only the library sees `device_shape`. A constant has `data`."""

    dtype: DType
    shape: Shape
    encoding: Quantization | None = None
    data: Array | None = None

    @staticmethod
    def of(data: Array, encoding: Quantization | None = None) -> Tensor:
        return Tensor(data.dtype, data.shape, encoding, data)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def device_shape(self) -> Shape:
        """QNN has no scalars and no rank above 5, so such tensors are stored reshaped."""
        if self.rank <= MAX_RANK:
            return self.shape or (1,)
        return math.prod(self.shape[: 1 - MAX_RANK]), *self.shape[1 - MAX_RANK :]

    @property
    def is_real(self) -> bool:
        """Whether it holds real numbers, as floats or quantized."""
        return self.encoding is not None or self.dtype.kind == "f"

    @property
    def array(self) -> Array:
        """The numbers that a constant stands for."""
        if self.data is None:
            raise Unsupported("QNN needs a constant where the model computes a value")
        return self.encoding.dequantize(self.data) if self.encoding else self.data

    @cached_property
    def buffer(self) -> Array:
        """A constant as the library reads it. 4-bit values take a byte each."""
        assert self.data is not None
        if self.data.ndim > 2 and not self.data.flags.c_contiguous:
            return _copied_by_matrix(self.data)
        return np.ascontiguousarray(self.data)


def _copied_by_matrix(view: Array) -> Array:
    return np.ascontiguousarray(view)


@dataclass(frozen=True, eq=False)
class Op:
    """One op of QNN's own package. `origin` is the name of the ONNX node that it comes from."""

    type: str
    inputs: tuple[Tensor | None, ...]
    outputs: tuple[Tensor, ...]
    parameters: Mapping[str, Parameter] = field(default_factory=dict)
    origin: str = ""

    @property
    def source(self) -> Tensor:
        assert self.inputs[0] is not None
        return self.inputs[0]


@dataclass(frozen=True)
class Network:
    """A whole QNN graph. Its inputs and outputs are known by the names of the ONNX values."""

    inputs: Mapping[str, Tensor]
    outputs: Mapping[str, Tensor]
    ops: Sequence[Op]


def needed_ops(ops: Sequence[Op], outputs: Iterable[Tensor]) -> list[Op]:
    needed: set[Tensor | None] = set(outputs)
    kept = []
    for op in reversed(ops):
        if not needed.isdisjoint(op.outputs):
            kept.append(op)
            needed.update(op.inputs)
    return kept[::-1]

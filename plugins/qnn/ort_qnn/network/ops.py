"""Tensors, ops and networks."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from typing import TypeAlias

import numpy as np

from ort_core.provider import Array, DType, Unsupported
from ort_core.provider.qdq import Quantization
from ort_qnn.network.dtypes import device_dtype

MAX_RANK = 5
USUAL_RANK = 4  # the most that many ops take on the HTP
PACKAGE_SEPARATOR = "::"  # in the type of an op that is not from QNN's own package
CONVOLUTIONS = ("Conv2d", "Conv3d", "DepthWiseConv2d", "TransposeConv2d")
MATRIX_PRODUCTS = ("FullyConnected", "MatMul")
_CONVERSIONS = ("Cast", "Convert", "Dequantize", "Quantize")
_FUNCTIONS = ("Elu", "Gelu", "HardSwish", "IsNan", "Relu", "ReluMinMax", "Sigmoid", "Tanh")
_ELEMENTWISE = frozenset(_CONVERSIONS + _FUNCTIONS)
Shape: TypeAlias = tuple[int, ...]
Parameter: TypeAlias = "bool | int | float | np.int32 | np.int64 | Sequence[int] | Array"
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
        """QNN has no scalars and no rank above 5, and in rank 5 it crashes on int64 and misreads
        signed steps. Such tensors are stored reshaped.
        """
        is_at_edge = self.data is None and self.dtype != device_dtype(self.dtype)
        kept = (USUAL_RANK if is_at_edge else MAX_RANK) - 1
        if self.rank <= kept:
            return self.shape or (1,)
        return math.prod(self.shape[:-kept]), *self.shape[-kept:]

    @property
    def is_real(self) -> bool:
        """Whether it holds real numbers, as floats or quantized."""
        return self.encoding is not None or self.dtype.kind == "f"

    @property
    def has_16_bit_steps(self) -> bool:
        """Whether it is quantized to 16 bits."""
        return self.encoding is not None and self.dtype.itemsize == 2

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
        return np.ascontiguousarray(self.data)

    def drop_buffer(self) -> None:
        """It may be a copy, which is of no use once the library has made its own."""
        vars(self).pop("buffer", None)


@dataclass(frozen=True, eq=False)
class Op:
    """`origin` is the name of the ONNX node that it comes from."""

    type: str
    inputs: tuple[Tensor | None, ...]
    outputs: tuple[Tensor, ...]
    parameters: Mapping[str, Parameter] = field(default_factory=dict)
    origin: str = ""

    @property
    def is_elementwise(self) -> bool:
        if self.type == "Prelu":
            return all(slope and slope.size == 1 for slope in self.inputs[1:])
        return self.type.startswith("ElementWise") or self.type in _ELEMENTWISE

    @property
    def only_reshapes(self) -> bool:
        """Whether the elements stay as they are, in the same order."""
        if self.type != "Transpose":
            return self.type == "Reshape"
        moved = [axis for axis in self.permutation if self.source.shape[axis] != 1]
        return moved == sorted(moved)

    @property
    def permutation(self) -> Shape:
        """That of a Transpose."""
        perm = self.parameters["perm"]
        assert isinstance(perm, tuple)
        return perm

    @property
    def source(self) -> Tensor:
        assert self.inputs[0] is not None
        return self.inputs[0]


@dataclass(frozen=True)
class Network:
    """A whole QNN graph. Its inputs and outputs are known by the names of the ONNX values.

    If any values are `watched`, one more output has the largest magnitude in each. Each is given
    as a complaint and a limit. Or else the output named `marked` tells that one was exceeded.
    The magnitudes of the integers that are `measured` follow in the same output.
    """

    inputs: Mapping[str, Tensor]
    outputs: Mapping[str, Tensor]
    ops: Sequence[Op]
    watched: Sequence[tuple[str, float]] = ()
    marked: str | None = None
    measured: Sequence[Tensor] = ()


def names_other_than(taken: set[str]) -> Iterator[str]:
    return (name for number in count() if (name := f"t{number}") not in taken)


def needed_ops(ops: Sequence[Op], outputs: Iterable[Tensor]) -> list[Op]:
    needed: set[Tensor | None] = set(outputs)
    kept = []
    for op in reversed(ops):
        if not needed.isdisjoint(op.outputs):
            kept.append(op)
            needed.update(op.inputs)
    return kept[::-1]

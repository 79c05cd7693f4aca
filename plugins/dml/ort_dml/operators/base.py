"""What all descriptions share, and DirectML's enumerations."""

from __future__ import annotations

from dataclasses import dataclass, fields
from enum import IntEnum
from functools import cached_property
from typing import Any, ClassVar, TypeAlias, dataclass_transform

import numpy as np

from ort_dml.tensors import Tensor

# The marshaller encodes a field by the name of its type. In the C struct, a `Counted` array comes
# after a field that holds its length, which is also the length of the arrays that follow it.
UInts: TypeAlias = tuple[int, ...]
Ints: TypeAlias = tuple[int, ...]
Floats: TypeAlias = tuple[float, ...]
CountedUInts: TypeAlias = tuple[int, ...]
CountedFloats: TypeAlias = tuple[float, ...]
CountedTensors: TypeAlias = tuple[Tensor, ...]
CountedActivations: TypeAlias = tuple["Operator", ...]
TypedScalar: TypeAlias = np.generic  # a data type field, then a DML_SCALAR_UNION
ScaleBias: TypeAlias = None  # DML_SCALE_BIAS, which is never used

_OUTPUT_PARAMETERS = ("output_scale_tensor", "output_zero_point_tensor")  # which are inputs
_FIRST_CODES = {0x6300: 171, 0x6200: 165, 0x6100: 164, 0x5100: 157, 0x5000: 0}


@dataclass_transform(frozen_default=True)
class Description:
    """Subclasses become frozen dataclasses. `code` is the operator's DML_OPERATOR_TYPE."""

    __dataclass_fields__: ClassVar[dict[str, Any]]
    code: ClassVar[int]

    def __init_subclass__(cls, code: int = 0) -> None:
        cls.code = code
        dataclass(frozen=True, repr=False, eq=False)(cls)


class Operator(Description):
    """`ElementWiseAdd1` is DML_ELEMENT_WISE_ADD1_OPERATOR_DESC, with its fields in their order."""

    @property
    def level(self) -> int:
        """The least DML_FEATURE_LEVEL that has it, from 5.0 on."""
        return next(level for level, first in _FIRST_CODES.items() if self.code >= first)

    @property
    def inputs(self) -> list[Tensor | None]:
        """In the order in which they are bound."""
        return self._tensors(outputs=False)

    @property
    def outputs(self) -> list[Tensor | None]:
        return self._tensors(outputs=True)

    @cached_property
    def reads(self) -> list[Tensor]:
        return [tensor for tensor in self.inputs if tensor]

    @cached_property
    def writes(self) -> list[Tensor]:
        return [tensor for tensor in self.outputs if tensor]

    def _tensors(self, outputs: bool) -> list[Tensor | None]:
        names = (field.name for field in fields(self) if "Tensor" in str(field.type))
        values = (getattr(self, name) for name in names if _is_output(name) == outputs)
        return [item for v in values for item in (v if isinstance(v, tuple) else (v,))]

    def __repr__(self) -> str:
        operands = (f"{tensor.dtype}{list(tensor.sizes)}" for tensor in self.reads)
        return f"{type(self).__name__}({', '.join(operands)})"


def _is_output(field: str) -> bool:
    return field.startswith("output_") and field not in _OUTPUT_PARAMETERS


class ReduceFunction(IntEnum):
    AVERAGE = 2
    L1 = 3
    L2 = 4
    LOG_SUM = 5
    LOG_SUM_EXP = 6
    MAX = 7
    MIN = 8
    MULTIPLY = 9
    SUM = 10
    SUM_SQUARE = 11


class AxisDirection(IntEnum):
    INCREASING = 0
    DECREASING = 1


class MatrixTransform(IntEnum):
    NONE = 0
    TRANSPOSE = 1


class QuantizationType(IntEnum):
    SCALE_ZERO_POINT = 2


class Direction(IntEnum):
    """DML_RECURRENT_NETWORK_DIRECTION."""

    FORWARD = 0
    BACKWARD = 1
    BIDIRECTIONAL = 2


class ConvolutionMode(IntEnum):
    CROSS_CORRELATION = 1


class ConvolutionDirection(IntEnum):
    FORWARD = 0
    BACKWARD = 1


class PaddingMode(IntEnum):
    CONSTANT = 0
    EDGE = 1
    REFLECTION = 2


class InterpolationMode(IntEnum):
    LINEAR = 1


class RoundingMode(IntEnum):
    HALVES_TO_NEAREST_EVEN = 0


class IsInfinityMode(IntEnum):
    EITHER = 0
    POSITIVE = 1
    NEGATIVE = 2

"""Operators in running order."""

from __future__ import annotations

from dataclasses import dataclass

from ort_dml.operators import Operator
from ort_dml.tensors import Tensor


@dataclass(frozen=True)
class Schedule:
    """Inputs and outputs are row-major, each in a buffer of its own. Outputs are computed."""

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    operators: tuple[Operator, ...]

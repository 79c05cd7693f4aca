"""What the host checks of the values that a device was given or has computed."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ort_core.provider import Array, InvalidArgument, Unsupported
from ort_dml.tensors import Tensor


@dataclass(frozen=True)
class IndexCheck:
    """The indices must lie below `limits`. A device would clamp them without a word."""

    tensor: Tensor
    limits: Array
    node_name: str
    may_be_negative: bool = True

    def __call__(self, indices: Array) -> None:
        outside = (indices < -self.limits * self.may_be_negative) | (indices >= self.limits)
        if outside.any():
            index, limit = (
                indices[outside][0],
                np.broadcast_to(self.limits, indices.shape)[outside][0],
            )
            raise InvalidArgument(
                f"node {self.node_name!r} failed: "
                f"index {index} is out of bounds for an axis of size {limit}"
            )


@dataclass(frozen=True)
class ExponentCheck:
    """An integer's exponents must be whole, since float32 has too few digits for other powers."""

    tensor: Tensor
    node_name: str

    def __call__(self, exponents: Array) -> None:
        with np.errstate(invalid="ignore"):
            if not np.array_equal(exponents.astype(np.int32), exponents):
                raise Unsupported(f"node {self.node_name!r}: an integer's exponent is not whole")


Check = IndexCheck | ExponentCheck

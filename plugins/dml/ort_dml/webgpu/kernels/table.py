"""Which kernel runs which description."""

from __future__ import annotations

from collections.abc import Iterable
from functools import singledispatch

from ort_core.provider import Unsupported
from ort_dml.operators import Operator
from ort_dml.tensors import Tensor, merge_axes
from ort_dml.webgpu.shader import Dispatch
from ort_dml.webgpu.tuning import Tuning


@singledispatch
def dispatches(operator: Operator, tuning: Tuning) -> Iterable[Dispatch]:
    """The dispatches that compute `operator`. A kernel registers for a description's class."""
    raise Unsupported(f"the webgpu back end has no kernel for {operator}")


def simplified(tensors: list[Tensor], axes: Iterable[int]) -> list[Tensor]:
    """The given axes of tensors of one shape, merged. Ranks are rounded up, for fewer shaders."""
    axes = list(axes)
    merged = merge_axes([tensor.permuted(axes) for tensor in tensors])
    return [tensor.with_rank(1 if tensor.rank <= 1 else 3) for tensor in merged]

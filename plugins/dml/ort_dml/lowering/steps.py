"""A step adds one unit's operators. It is what this provider's builders return."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ort_core.provider import Node, Unsupported, Value
from ort_dml.lowering.emitter import Emitter, constant
from ort_dml.lowering.halves import operands_for
from ort_dml.tensors import FLOAT16, FLOAT32, Buffer, Tensor, device_dtype


def tensor_for(value: Value) -> Tensor:
    """The tensor for a constant or an input."""
    if value.constant is not None:
        return constant(value.constant)
    shape = value.fixed_shape
    return Tensor.dense(Buffer(device_dtype(value.dtype), math.prod(shape)), shape)


@dataclass(frozen=True)
class Step:
    """`lower(emitter, *inputs, **keywords)` returns a tensor, or a list with None for gaps."""

    lower: Callable[..., Any]
    node: Node
    keywords: Mapping[str, Any]

    def __call__(self, emitter: Emitter, tensors: dict[Value, Tensor]) -> None:
        operands = [(tensors.get(v) or tensor_for(v)) if v else None for v in self.node.inputs]
        with np.errstate(all="ignore"):
            found = self.lower(
                emitter, *operands_for(emitter, self.node, operands), **self.keywords
            )
        results = dict(enumerate([found] if isinstance(found, Tensor) else found))
        for index, value in enumerate(self.node.outputs):
            if not value.name or 0 in value.shape:
                continue
            if (result := results.get(index)) is None:
                raise Unsupported(f"its output {index} is not supported")
            if (result.dtype, value.dtype) == (FLOAT32, FLOAT16):
                result = emitter.narrowed(result)
            if (result.dtype, result.sizes) != (device_dtype(value.dtype), value.fixed_shape):
                raise Unsupported(
                    f"it would give {result.dtype}{list(result.sizes)}, "
                    f"not {value.dtype}{list(value.shape)}"
                )
            tensors[value] = result

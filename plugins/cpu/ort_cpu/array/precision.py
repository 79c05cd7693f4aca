"""Computing on narrow floats: in float32, rounded once at the end."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from importlib import import_module
from typing import Any, ParamSpec, TypeVar, cast

import numpy as np

from ort_core.provider import Array, DType, is_float
from ort_core.provider.elementwise import is_plain

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def type_limits(dtype: DType) -> Any:
    """An object with the `min` and the `max` of any integer or float type."""
    library: Any = np if is_plain(dtype) else import_module("ml_dtypes")
    return library.finfo(dtype) if is_float(dtype) else library.iinfo(dtype)


def is_narrow_float(dtype: DType) -> bool:
    return dtype.itemsize < 4 and is_float(dtype)


def wide(x: Array) -> Array:
    return x.astype(np.float32) if is_narrow_float(x.dtype) else x


def widened(kernel: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """The kernel sees no narrow float, and its float results get the type of its first input."""

    @wraps(kernel)
    def call(*arrays: Any, **attributes: Any) -> Any:
        dtype = arrays[0].dtype
        operands = (array if array is None else wide(array) for array in arrays)
        results = cast("Any", kernel)(*operands, **attributes)
        if type(results) is tuple:
            return tuple(_rounded(result, dtype) for result in results)
        return _rounded(results, dtype)

    return call


def _rounded(result: Array | None, dtype: DType) -> Array | None:
    if result is None or result.dtype.kind != "f":
        return result
    return result.astype(dtype, copy=False)

"""ONNX's own node tests, from the installed onnx package."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from ort_core.graph.types import is_float

_BFLOAT16_RTOL = 2**-6  # as in ONNX's own runner


@dataclass(frozen=True)
class NodeTest:
    """`op_type` is empty for a test of several nodes."""

    name: str
    op_type: str
    model: bytes
    feeds: dict[str, Any]
    expected: list[Any]
    rtol: float
    atol: float

    def with_constant_inputs(self) -> NodeTest | None:
        """The test with its later tensors as initializers, as real models hold their weights."""
        later = list(self.feeds.items())[1:]
        constants = {name: value for name, value in later if isinstance(value, np.ndarray)}
        if not constants:
            return None
        model = onnx.ModelProto.FromString(self.model)
        graph = model.graph
        graph.initializer.extend(numpy_helper.from_array(v, name) for name, v in constants.items())
        for info in [info for info in graph.input if info.name in constants]:
            graph.input.remove(info)
        feeds = {name: value for name, value in self.feeds.items() if name not in constants}
        return replace(self, model=model.SerializeToString(), feeds=feeds)


def node_tests() -> list[NodeTest]:
    """All of them, by name. onnx takes a few seconds to make them."""
    from onnx.backend.test.case.node import collect_testcases

    collect: Any = collect_testcases
    with warnings.catch_warnings(action="ignore"):
        cases = sorted(collect(), key=lambda case: case.name)
    return [
        NodeTest(
            case.name,
            case.model.graph.node[0].op_type if len(case.model.graph.node) == 1 else "",
            case.model.SerializeToString(),
            dict(zip((i.name for i in case.model.graph.input), _values(inputs), strict=False)),
            _values(outputs),
            case.rtol,
            case.atol,
        )
        for case in cases
        for inputs, outputs in case.data_sets[:1]
    ]


def assert_same(got: Any, want: Any, rtol: float = 0, atol: float = 0) -> None:
    """The same structure, shapes and types, with floats within the tolerances."""
    if want is None:
        assert got is None, f"got {type(got).__name__}, expected None"
    elif isinstance(want, list):
        assert isinstance(got, list), f"got {type(got).__name__}, expected a list"
        assert len(got) == len(want), f"got {len(got)} values, expected {len(want)}"
        for got_item, want_item in zip(got, want, strict=True):
            assert_same(got_item, want_item, rtol, atol)
    else:
        assert isinstance(got, np.ndarray), f"got {type(got).__name__}, expected an array"
        assert got.shape == want.shape, f"got the shape {got.shape}, expected {want.shape}"
        assert got.dtype == want.dtype, f"got the type {got.dtype}, expected {want.dtype}"
        if not is_float(want.dtype):
            np.testing.assert_array_equal(got, want)
            return
        if rtol and want.dtype.name == "bfloat16":
            rtol = max(rtol, _BFLOAT16_RTOL)
        np.testing.assert_allclose(got.astype(np.float64), want.astype(np.float64), rtol, atol)


def _values(items: Sequence[Any]) -> list[Any]:
    def value(item: Any) -> Any:
        if isinstance(item, onnx.TensorProto):
            return numpy_helper.to_array(item)
        if isinstance(item, list):
            return _values(item)
        return None if item is None else np.asarray(item)

    return [value(item) for item in items]

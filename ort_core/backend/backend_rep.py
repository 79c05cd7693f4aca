"""A session that takes its inputs by position."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeVar

from onnx.backend.base import BackendRep

from ort_core.errors import InvalidArgument
from ort_core.session.inference_session import InferenceSession
from ort_core.session.options import RunOptions, SessionOptions

Options = TypeVar("Options", SessionOptions, RunOptions)


class OnnxRuntimeBackendRep(BackendRep):
    def __init__(self, session: InferenceSession) -> None:
        self._session = session

    def run(self, inputs: Any, **kwargs: Any) -> Any:
        """`inputs` is a list, a dict or one array. `kwargs` may be fields of RunOptions."""
        if not isinstance(inputs, Mapping):
            names = [arg.name for arg in self._session.get_inputs()]
            values = inputs if isinstance(inputs, list) else [inputs]
            if len(values) < len(names):
                raise InvalidArgument(f"the model's inputs are {names}, but {len(values)} came")
            inputs = dict(zip(names, values, strict=False))  # old tests also list the weights
        return self._session.run(None, inputs, with_fields(RunOptions(), kwargs))


def with_fields(options: Options, keywords: Mapping[str, Any]) -> Options:
    """Other keywords are passed over: ONNX's test runner hands the same ones to every call."""
    for name, value in keywords.items():
        if hasattr(options, name):
            setattr(options, name, value)
    return options

"""Where onnxruntime keeps its exceptions and options."""

from typing import Any

from ort_core import public
from ort_core.errors import ModelLoadCanceled, ModelRequiresCompilation  # noqa: F401

__all__ = public.__all__


class _NeverRaised(Exception):
    """Programs name these in their `except` clauses."""


DeviceReset = EngineError = ModelLoaded = NoModel = NotFound = _NeverRaised


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(public, name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})

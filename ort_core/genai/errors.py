"""The session's errors, as the RuntimeError that programs for onnxruntime-genai catch."""

from importlib import import_module
from types import ModuleType

from ort_core.errors import Fail, InvalidArgument, NoSuchFile


class BadValue(InvalidArgument, RuntimeError):
    """A field of a config, an option or an argument is wrong."""


class MissingFile(NoSuchFile, RuntimeError):
    """A model's folder, or a file in it, cannot be read."""


class ContextFull(Fail, RuntimeError):
    """There is no room for more tokens."""


class MissingExtra(Fail, ImportError):
    """A library of the extra `genai` is not installed."""


def import_extra(name: str) -> ModuleType:
    try:
        return import_module(name)
    except ImportError as error:
        raise MissingExtra(f"{error}: run `pip install ort-core[genai]`") from error

"""The modules that stand in for onnxruntime's."""

from __future__ import annotations

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import ort_core
from ort_core.compat.drop_in.original import NAME, Original, take_modules

API_VERSION = "1.32.0"  # clients compare onnxruntime's version to choose what they may call

_PACKAGES = ("", ".backend", ".capi", ".transformers")
_COUNTERPARTS = {
    "": "ort_core.public",
    ".backend": "ort_core.backend",
    ".backend.backend": "ort_core.backend.backend",
    ".backend.backend_rep": "ort_core.backend.backend_rep",
    ".capi": "ort_core.public",
    ".capi._pybind_state": "ort_core.capi.onnxruntime_pybind11_state",
    ".capi.onnxruntime_pybind11_state": "ort_core.capi.onnxruntime_pybind11_state",
    ".capi.onnxruntime_inference_collection": "ort_core.public",
}
_COUNTERPARTS_WITHOUT_TOOLS = {
    ".transformers": "ort_core.compat",
    ".transformers.io_binding_helper": "ort_core.compat.io_binding_helper",
}


class _StandIn(ModuleType):
    """Gives our names to everyone but the original's offline tools.

    Those need its graph optimiser and native helpers, so they go on getting the original's.
    """

    def __init__(self, suffix: str, counterpart: str, original: Original) -> None:
        super().__init__(NAME + suffix, ort_core.__doc__)
        self._counterpart, self._original = counterpart, original
        self.__file__ = ort_core.__file__
        self.__spec__ = ModuleSpec(self.__name__, None, origin=self.__file__)
        if suffix in _PACKAGES:
            # The original's folder, in which the tools' modules are found.
            folders = [str(original.folder / suffix[1:])] if original.folder else []
            self.__path__ = self.__spec__.submodule_search_locations = folders

    def __getattr__(self, name: str) -> Any:
        if name == "__all__" or not name.startswith("__"):
            if self._original.is_tool(sys._getframe(1).f_code.co_filename):
                return getattr(self._original.module(self.__name__), name)
            if hasattr(counterpart := import_module(self._counterpart), name):
                return getattr(counterpart, name)
        raise AttributeError(f"{self.__name__} is replaced by ort-core, which has no {name!r}")

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *dir(import_module(self._counterpart))})


def install() -> None:
    if isinstance(sys.modules.get(NAME), _StandIn):
        return
    original = Original(take_modules())
    counterparts = _COUNTERPARTS | ({} if original.folder else _COUNTERPARTS_WITHOUT_TOOLS)
    for suffix, counterpart in counterparts.items():
        module = sys.modules[NAME + suffix] = _StandIn(suffix, counterpart, original)
        parent, _, name = module.__name__.rpartition(".")
        if parent:
            setattr(sys.modules[parent], name, module)
        else:
            vars(module).update(__version__=API_VERSION, version=API_VERSION)

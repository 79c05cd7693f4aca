"""The real onnxruntime, if it is installed. It is loaded only when one of its tools needs it."""

from __future__ import annotations

import os
import sys
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType

from ort_core.compat.drop_in import FOLDER

NAME = "onnxruntime"
_TOOL_FOLDERS = ("capi", "quantization", "tools", "transformers")
_RUN_TIME_HELPER = "io_binding_helper.py"  # lies among the tools, but serves users' sessions


def take_modules() -> dict[str, ModuleType]:
    """Remove the package and its submodules from `sys.modules`."""
    names = [name for name in list(sys.modules) if name.partition(".")[0] == NAME]
    return {name: sys.modules.pop(name) for name in names}


class Original:
    """`modules` are those of its modules that were imported before it was replaced."""

    def __init__(self, modules: dict[str, ModuleType]) -> None:
        self._modules = modules
        spec = PathFinder.find_spec(NAME, [entry for entry in sys.path if entry != FOLDER])
        self._spec = spec if spec and spec.submodule_search_locations else None
        self.folder = Path(self._spec.origin).parent if self._spec and self._spec.origin else None
        self._tools = tuple(f"{self.folder / t}{os.sep}" for t in _TOOL_FOLDERS if self.folder)

    def is_tool(self, file: str) -> bool:
        return file.startswith(self._tools) and not file.endswith(_RUN_TIME_HELPER)

    def module(self, name: str) -> ModuleType:
        if name not in self._modules:
            # It imports its parts by their full names, so it has those names while it loads.
            stand_ins = take_modules()
            sys.modules.update(self._modules)
            try:
                if NAME not in sys.modules:
                    assert self._spec and self._spec.loader
                    sys.modules[NAME] = module_from_spec(self._spec)
                    self._spec.loader.exec_module(sys.modules[NAME])
                import_module(name)
                self._modules = take_modules()
            finally:
                take_modules()
                sys.modules.update(stand_ins)
        return self._modules[name]

"""Makes the `onnxruntime` beside this file a package, even before it is imported.

Its folder is the real package's, in which programs such as onnxruntime_genai look for native
libraries. Then this file gives way to the environment's own sitecustomize.
"""

import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec

_FOLDER = os.path.dirname(__file__)


def _find_elsewhere(name: str) -> ModuleSpec | None:
    return PathFinder.find_spec(name, [entry for entry in sys.path if entry != _FOLDER])


class _Finder:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name) if name == "onnxruntime" else None
        if spec is None or os.path.dirname(spec.origin or "") != _FOLDER:
            return None
        real = _find_elsewhere(name)
        spec.submodule_search_locations = (real and real.submodule_search_locations) or [_FOLDER]
        return spec


sys.meta_path.insert(0, _Finder)
if (own := _find_elsewhere(__name__)) and own.loader:
    sys.modules[__name__] = module_from_spec(own)
    own.loader.exec_module(sys.modules[__name__])

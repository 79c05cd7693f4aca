"""What `import onnxruntime_genai` gives under `ort exec`."""

import importlib
import os
import sys
from importlib.machinery import PathFinder
from importlib.util import find_spec
from typing import Any

_elsewhere = [entry for entry in sys.path if entry != os.path.dirname(__file__)]

if find_spec("ort_core"):
    _ours, _real = (
        importlib.import_module("ort_core.genai"),
        PathFinder.find_spec(__name__, _elsewhere),
    )
    __all__ = _ours.__all__
    __version__ = "0.18.0"  # of the API that it follows
    __path__ = (_real and _real.submodule_search_locations) or []  # for the model builder

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"{__name__} is replaced by ort-core, which has no {name!r}")
        return getattr(_ours, name)

else:  # a child process in another environment keeps that environment's package
    sys.path[:] = _elsewhere
    del sys.modules[__name__]
    importlib.import_module(__name__)

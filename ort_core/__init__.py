"""An ONNX inference runtime in pure Python, with onnxruntime's session API.

The names are in `public`, which is imported on first use: the `ort` command and the pytest
plugin start without NumPy.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

__version__ = "0.1.0"

if TYPE_CHECKING:
    from ort_core.public import *  # noqa: F403
else:

    def __getattr__(name):
        if name == "__all__" or not name.startswith("_"):
            if name.isidentifier() and find_spec(f"{__name__}.{name}"):
                return import_module(f"{__name__}.{name}")
            with import_module(f"{__name__}.threads").delaying_forks():
                public = import_module(f"{__name__}.public")
            if name in ("__all__", *public.__all__):
                return globals().setdefault(name, getattr(public, name))
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return sorted({*globals(), *__getattr__("__all__")})

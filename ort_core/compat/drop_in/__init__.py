"""Making `import onnxruntime` give this runtime."""

from __future__ import annotations

import os
import sys

# It has a module called onnxruntime. Nothing finds it unless it is put on the search path.
FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "path")


def replace_onnxruntime() -> None:
    """From now on `import onnxruntime` gives ort-core, here and in child processes.

    A module that has imported the real one already keeps it, so call this first.
    """
    from ort_core.compat.drop_in.modules import install

    install()
    os.environ["PYTHONPATH"] = child_search_path()
    if FOLDER not in sys.path:
        sys.path.insert(0, FOLDER)  # multiprocessing hands this list to its children


def child_search_path() -> str:
    """The PYTHONPATH under which a new process imports this runtime as onnxruntime."""
    inherited = os.environ.get("PYTHONPATH")
    others = (
        [entry for entry in inherited.split(os.pathsep) if entry != FOLDER] if inherited else []
    )
    return os.pathsep.join([FOLDER, *others])

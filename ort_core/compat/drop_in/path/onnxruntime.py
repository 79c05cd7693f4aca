"""What `import onnxruntime` finds under `ort exec`. It puts another module in its own place."""

import importlib
import os
import sys
from importlib.util import find_spec

if find_spec("ort_core"):
    from ort_core.compat.drop_in.modules import install

    del sys.modules[__name__]
    install()
else:  # a child process in another environment keeps that environment's onnxruntime
    sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
    del sys.modules[__name__]
    importlib.import_module("onnxruntime")

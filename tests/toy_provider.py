"""Small providers for testing the tools that look at providers."""

import sys
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np

import ort_core
from ort_core.provider import OpRegistry, hookimpl

TOY = "ToyExecutionProvider"


@contextmanager
def toy_provider(kernels, seen=None):
    """Registers a provider with a kernel for each op type. `seen` collects its settings."""
    ops = OpRegistry()
    for op_type, kernel in kernels.items():
        ops.kernel(op_type)(kernel)

    @hookimpl
    def ort_create_provider(options, settings):
        if seen is not None:
            seen.append(SimpleNamespace(options=options, **vars(settings)))
        return object()

    plugin = type(sys)("toy")
    plugin.ort_create_provider, plugin.ort_op_builders = ort_create_provider, hookimpl(lambda: ops)
    ort_core.register_provider(TOY, plugin)
    try:
        yield TOY
    finally:
        ort_core.unregister_provider(TOY)


def relu(x):
    return np.maximum(x, 0)

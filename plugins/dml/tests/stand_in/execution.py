"""Computing one operator from its struct. Floats are worked in float64, and rounded once."""

from types import SimpleNamespace

import numpy as np

from plugins.dml.tests.stand_in import elementwise, structured
from plugins.dml.tests.stand_in.published import TensorDesc

FUNCTIONS = elementwise.FUNCTIONS | structured.FUNCTIONS


def execute(desc, inputs, outputs):
    """`inputs` and `outputs` are the bytes that are bound.

    A function gets the struct's other fields, with the output's `shape` and `dtype`, and then the
    input tensors in their order.
    """
    arrays = [d and _widened(d.view(memory)) for d, memory in zip(desc.inputs, inputs, strict=True)]
    with np.errstate(all="ignore"):
        results = _results(desc, desc.outputs[0], arrays)
        for tensor, memory, result in zip(desc.outputs, outputs, results, strict=False):
            if tensor:
                assert result.shape == tensor.sizes, f"{desc} gives {result.shape}"
                tensor.view(memory)[...] = result


def _widened(array):
    return array.astype(np.float64) if array.dtype.kind == "f" else array


def _results(desc, output, arrays):
    fields = {k: v for k, v in desc.fields.items() if not isinstance(v, TensorDesc)}
    assert not fields.get("ScaleBias")
    found = FUNCTIONS[desc.name](
        SimpleNamespace(**fields, shape=output.sizes, dtype=output.dtype), *arrays
    )
    if activation := fields.get("FusedActivation"):
        return _results(activation, output, [found])
    return found if isinstance(found, tuple) else (found,)

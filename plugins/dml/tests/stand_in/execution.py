"""Computing one operator from its struct. Floats are worked in float64, and rounded once."""

from types import SimpleNamespace

import numpy as np

from plugins.dml.tests.stand_in import elementwise, sequences, structured
from plugins.dml.tests.stand_in.published import TensorDesc

FUNCTIONS = elementwise.FUNCTIONS | sequences.FUNCTIONS | structured.FUNCTIONS


def execute(desc, inputs, outputs, is_half):
    """`inputs` and `outputs` are the bytes that are bound. If `is_half`, floats take 16 bits.

    A function gets the struct's other fields, with the output's `shape` and `dtype`, and then the
    input tensors in their order.
    """
    dtype, pairs = np.float16 if is_half else np.float64, zip(desc.inputs, inputs, strict=True)
    arrays = [tensor and _as_worked(tensor.view(memory), dtype) for tensor, memory in pairs]
    with np.errstate(all="ignore"):
        results = _results(desc, next(filter(None, desc.outputs)), arrays)
        for tensor, memory, result in zip(desc.outputs, outputs, results, strict=False):
            if tensor:
                assert result.shape == tensor.sizes, f"{desc} gives {result.shape}"
                tensor.view(memory)[...] = result


def _as_worked(array, dtype):
    return array.astype(dtype) if array.dtype.kind == "f" else array


def _results(desc, output, arrays):
    fields = {k: v for k, v in desc.fields.items() if not isinstance(v, TensorDesc)}
    assert not fields.get("ScaleBias")
    found = FUNCTIONS[desc.name](
        SimpleNamespace(**fields, shape=output.sizes, dtype=output.dtype), *arrays
    )
    if activation := fields.get("FusedActivation"):
        return _results(activation, output, [found])
    return found if isinstance(found, tuple) else (found,)

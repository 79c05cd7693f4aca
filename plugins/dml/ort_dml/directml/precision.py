"""When DirectML may compute in 16 bits.

Its flag for that holds for a whole graph, float32 tensors included. Without it, float16 tensors are
still stored in 16 bits.
"""

from __future__ import annotations

from collections.abc import Sequence

from ort_dml import operators as dml
from ort_dml.tensors import FLOAT16

# Nothing is larger on the way than their operands or their result.
# fmt: off
_ONE_STEP = (
    dml.ActivationLeakyRelu, dml.ActivationParameterizedRelu, dml.ActivationRelu,
    dml.ElementWiseAbs, dml.ElementWiseAdd, dml.ElementWiseAdd1, dml.ElementWiseClip,
    dml.ElementWiseIdentity, dml.ElementWiseIf, dml.ElementWiseMax, dml.ElementWiseMin,
    dml.ElementWiseMultiply, dml.ElementWiseNegate, dml.ElementWiseSubtract,
    dml.Gather, dml.GatherElements, dml.Join, dml.MaxPooling2, dml.Padding1, dml.Slice1,
)
# fmt: on


def allows_half_precision(operators: Sequence[dml.Operator], allows_sums: bool) -> bool:
    """Sums and exponentials may overflow on the way, so only the user can allow those."""
    dtypes = {tensor.dtype for op in operators for tensor in (*op.reads, *op.writes)}
    if {dtype for dtype in dtypes if dtype.kind == "f"} != {FLOAT16}:
        return False
    return allows_sums or all(isinstance(operator, _ONE_STEP) for operator in operators)

"""Results that are written over an operand, and those that must not be."""

from unittest import mock

import numpy as np
import pytest

from ort_cpu.lowering import region_plan
from tests.cpu.native.harness import check_native
from tests.models import model, node, random

# Each has `a` and `b` in the arena and makes `c`, with whether `c` may replace one of them.
CASES = {
    "residual": ([node("MatMul", "b w", "p"), node("Add", "p a", "c")], True),
    "norm": ([node("Add", "a b", "s"), node("Softmax", "s", "c", axis=0)], True),
    "its own residual": ([node("MatMul", "b w", "p"), node("Add", "p b", "c")], False),
    "transposed": ([node("Transpose", "b", "t"), node("Sub", "b t", "c")], None),
    "reversed": ([node("Slice", "b end start axis end", "t"), node("Sub", "b t", "c")], False),
    "gathered": ([node("Gather", "b order", "t"), node("Sub", "b t", "c")], False),
    "needed later": (
        [node("MatMul", "b w", "p"), node("Add", "p a", "s"), node("MatMul", "s a", "c")],
        False,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_operands_are_read_before_they_are_replaced(case):
    (middle, replaces), size = CASES[case], 150
    first = [node("MatMul", "x w", "a"), node("MatMul", "a w", "b")]
    constants = {
        "w": random(size, size) / size**0.5,
        "order": np.arange(size)[::-1].copy(),
        **{name: np.int64([n]) for name, n in {"end": -1, "start": -999, "axis": 0}.items()},
    }
    feeds, shared, in_place = {"x": random(size, size, seed=1)}, [], region_plan.in_place

    def record(*arguments):
        owners = in_place(*arguments)
        shared.extend(buffer for buffer, owner in owners.items() if owner is not buffer)
        return owners

    source = model([*first, *middle, node("MatMul", "c w", "y")], feeds, "y", constants)
    with mock.patch.object(region_plan, "in_place", record):
        check_native(source, feeds, rtol=1e-4, atol=1e-3)
    assert replaces in (None, bool(shared))

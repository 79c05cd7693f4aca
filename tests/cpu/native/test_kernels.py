"""Each kernel on random models: run on every target that this machine has, compiled for all."""

import os

import numpy as np
import pytest

from tests.cpu.array.test_against_onnxruntime import Choices
from tests.cpu.native.generators import GENERATORS
from tests.cpu.native.harness import OTHER_TARGETS, TARGETS, WIDTHS, check_compiles, check_native
from tests.models import one_op

EXAMPLES = int(os.environ.get("ORT_KERNEL_EXAMPLES", "8"))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("generate", GENERATORS)
def test_kernel_agrees_with_onnxruntime(generate, target):
    for number in range(EXAMPLES * (3 if target == TARGETS[0] else 1)):
        choices = Choices(f"{target} {number}")
        source, feeds, options = generate(choices)
        try:
            check_native(source, feeds, target=target, threads=choices.randint(1, 3), **options)
        except Exception as error:
            error.add_note(f"example {number}: { {k: v.shape for k, v in feeds.items()} }")
            raise


@pytest.mark.parametrize("target", OTHER_TARGETS, ids=lambda target: target.name)
@pytest.mark.parametrize("generate", GENERATORS)
def test_kernel_compiles_for_another_cpu(generate, target):
    check_compiles((generate(Choices(number))[0] for number in range(3)), target)


@pytest.mark.parametrize("target", WIDTHS)
@pytest.mark.parametrize("dtype, columns", [("u1", 3), ("?", 4), ("f4", 3), ("i8", 4), ("i2", 2)])
def test_a_few_columns_are_taken_apart_without_reading_past_them(dtype, columns, target):
    x = (np.arange(256 * columns).reshape(256, columns) * 7 % 101).astype(dtype)
    check_native(*one_op("Transpose", x), target=target, expected=lambda *_: [x.T])

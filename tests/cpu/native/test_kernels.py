"""Each kernel on random models: run on every target that this machine has, compiled for all."""

import os

import pytest

from tests.cpu.array.test_against_onnxruntime import Choices
from tests.cpu.native.generators import GENERATORS
from tests.cpu.native.harness import OTHER_TARGETS, TARGETS, check_compiles, check_native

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

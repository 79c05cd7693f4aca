"""Each kernel on random models: run on every target that this machine has, compiled for all."""

import os
from unittest import mock

import pytest

from ort_cpu import compiler
from ort_cpu.codegen.loader import MachineCode
from ort_cpu.codegen.target import TARGETS as ALL_TARGETS
from ort_cpu.codegen.target import host_targets
from tests.cpu.array.test_against_onnxruntime import Choices
from tests.cpu.native.generators import GENERATORS
from tests.cpu.native.harness import TARGETS, check_native, native_session

EXAMPLES = int(os.environ.get("ORT_KERNEL_EXAMPLES", "8"))
ELF_MACHINES = {"x86_64": 62, "aarch64": 183}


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


@pytest.mark.parametrize(
    "target", [t for t in ALL_TARGETS if t.name not in host_targets()], ids=lambda t: t.name
)
@pytest.mark.parametrize("generate", GENERATORS)
def test_kernel_compiles_for_another_cpu(generate, target):
    images = []
    unlinked = property(lambda code: images.append(code.image) or 1)
    with (
        mock.patch.object(compiler, "choose_target", lambda *_: target),
        mock.patch.object(MachineCode, "address", unlinked),
    ):
        for number in range(3):
            native_session(generate(Choices(number))[0])
    assert images
    for image in (image for image in images if image.startswith(b"\x7fELF")):
        assert int.from_bytes(image[18:20], "little") == ELF_MACHINES[target.architecture]

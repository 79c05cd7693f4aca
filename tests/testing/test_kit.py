"""The provider test kit finds the faults that it is there to find."""

import json
import subprocess
import sys
import time

import numpy as np
import pytest

from ort_core.testing.kit import Kit, Unclaimed
from ort_core.testing.node_tests import NodeTest
from tests.models import one_op, random
from tests.toy_provider import relu, toy_provider

X = random(3, 4)
RELU = NodeTest("relu", "Relu", *one_op("Relu", X), [relu(X)], 1e-3, 1e-7)
BUFFER = np.empty_like(X)


def through_one_buffer(x):
    BUFFER[...] = relu(x)
    time.sleep(1e-4)
    return BUFFER.copy()


@pytest.mark.parametrize(
    ("kernel", "check", "message"),
    [
        (lambda x: relu(x) * np.float32(1.01), "results", "Mismatched"),
        (lambda x: relu(x).astype(float), "results", "type float64"),
        (lambda x: relu(x)[None], "results", "shape"),
        (lambda x: np.maximum(x, 0, out=x), "ownership", "changed its input"),
        (lambda x: np.maximum(x, 0, out=BUFFER), "ownership", "shares memory"),
        (through_one_buffer, "threads", "disturbed each other"),
    ],
)
def test_a_fault_is_found(kernel, check, message):
    with toy_provider({"Relu": relu}) as toy:
        getattr(kit := Kit(toy), f"check_{check}")(*kit.claim(RELU))
    with toy_provider({"Relu": kernel}), pytest.raises(AssertionError, match=message):
        getattr(kit, f"check_{check}")(*kit.claim(RELU))


def test_what_the_cpu_runs_is_not_credited_to_the_provider():
    with toy_provider({}) as toy, pytest.raises(Unclaimed, match="no builder for Relu"):
        Kit(toy).claim(RELU)


CONFTEST = """
import sys, numpy as np, ort_core
from ort_core.provider import OpRegistry, hookimpl

ops = OpRegistry()

@ops.builder("Pow")
def power(node):
    node.input(1).array  # refuses an exponent that is not a constant
    return lambda x, y: np.power(x, y).astype(x.dtype)

ops.kernel("Sin", "Cos")(lambda x: np.sin(x))

@hookimpl
def ort_create_provider(options):
    assert options == {"level": "1"}, "it needs level=1"
    return object()

@hookimpl
def ort_op_builders():
    return ops

ort_core.register_provider("ToyExecutionProvider", sys.modules[__name__])
"""


def pytest_in(folder, arguments):
    command = [sys.executable, "-m", "pytest", "-q", *arguments.split()]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_the_flag_runs_what_is_claimed_and_reports_coverage(tmp_path):
    (tmp_path / "conftest.py").write_text(CONFTEST)
    (tmp_path / "known.txt").write_text("# a comment\n\ntest_cos_ex* it is a sine\n")
    refused = pytest_in(tmp_path, "--ort-provider toy")
    assert refused.returncode == pytest.ExitCode.USAGE_ERROR
    assert "it needs level=1" in refused.stderr
    flags = "--ort-option level=1 --ort-xfail known.txt --ort-report report.json"
    done = pytest_in(tmp_path, f"--ort-provider toy {flags} -k (test_cos)or(test_pow)or(threads)")
    report = json.loads((tmp_path / "report.json").read_text())
    outcomes = [report[f"test_{name}"]["outcome"] for name in ("pow", "cos", "cos_example", "cosh")]
    assert outcomes == ["passed", "failed", "xfailed", "unclaimed"]
    assert report["test_cosh"]["reason"].startswith("no builder for Cosh")
    assert done.returncode == pytest.ExitCode.TESTS_FAILED
    assert "Cos=0/2" in done.stdout
    assert "1 failed" in done.stdout


def test_without_the_flag_it_adds_and_imports_nothing(tmp_path):
    program = (
        "import sys\ndef test_light(): assert not {'onnx', 'ort_core.public'} & {*sys.modules}"
    )
    (tmp_path / "test_light.py").write_text(program)
    assert pytest_in(tmp_path, "--ort-only").stdout.splitlines()[-1].startswith("1 passed in")


def test_the_cpu_provider_passes(tmp_path):
    """tests/conformance has all its node tests."""
    done = pytest_in(tmp_path, "--ort-provider cpu -k (test_conv_)or(threads)or(round_trip)")
    assert done.returncode == 0, done.stdout
    assert "skipped" not in done.stdout

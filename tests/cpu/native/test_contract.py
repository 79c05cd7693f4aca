"""Each output of a product or convolution errs by at most 1e-4 of its own terms' magnitudes."""

import os
from dataclasses import replace
from functools import partial
from unittest import mock

import numpy as np
import pytest

from ort_cpu.codegen.target import host_targets
from ort_cpu.passes import winograd as winograd_choice
from tests.cpu.native import unkind
from tests.cpu.native.harness import MADE_UP, WITH_ADDERS, native_session
from tests.models import one_op, oracle, session

EXAMPLES = int(os.environ.get("ORT_CONTRACT_EXAMPLES", "2"))
# The tiles of each kind of CPU, in this machine's instructions.
HOST = next(iter(host_targets().values()))
SHAPED = {
    "zen-shaped": replace(HOST, name="zen-shaped", lanes=16, registers=32, has_adders=True),
    "avx2-shaped": replace(HOST, name="avx2-shaped", lanes=8, registers=16, has_adders=False),
    WITH_ADDERS.name: WITH_ADDERS,
}


def product(x, w, transB):
    return x @ (w.T if transB else w)


def convolution(x, w, group=1):
    axes = tuple(range(2, x.ndim))
    windows = np.lib.stride_tricks.sliding_window_view(x, w.shape[2:], axes)
    sizes = windows.shape[2 : x.ndim]
    columns = np.moveaxis(windows, axes, range(-len(axes), 0))
    y = w.reshape(group, -1, w[0].size) @ columns.reshape(len(x), group, w[0].size, -1)
    return y.reshape(len(x), len(w), *sizes)


def transposed(x, w, strides):
    (stride,), length = strides, x.shape[2]
    y = np.zeros((len(x), w.shape[1], (length - 1) * stride + w.shape[2]))
    for tap in range(w.shape[2]):
        y[..., tap::stride][..., :length] += w[..., tap].T @ x
    return y


EXACT = {"Gemm": product, "Conv": convolution, "ConvTranspose": transposed}
# The op, the shapes of its input and weights, and its attributes.
CASES = {
    "paired": ("Gemm", (96, 200), (128, 200), {"transB": 1}),
    "deep": ("Gemm", (5, 2000), (20, 2000), {"transB": 1}),
    "winograd": ("Conv", (1, 64, 22, 22), (48, 64, 3, 3), {}),
    "compact winograd": ("Conv", (1, 64, 22, 22), (64, 64, 3, 3), {}),
    "paired winograd": ("Conv", (1, 96, 260), (128, 96, 7), {}),
    "outputs together": ("Conv", (1, 2, 9, 70), (1, 2, 3, 5), {}),
    "grouped": ("Conv", (1, 12, 9, 9), (8, 6, 2, 2), {"group": 2}),
    "depthwise": ("Conv", (1, 20, 9, 12), (20, 1, 5, 5), {"group": 20}),
    "long depthwise": ("Conv", (1, 2, 20004), (2, 1, 20000), {"group": 2}),
    "transposed": ("ConvTranspose", (1, 32, 60), (32, 16, 5), {"strides": [2]}),
}


def assert_within_contract(y, exact, x, w, note):
    with np.errstate(all="ignore"):
        x, w = x.astype(float), w.astype(float)
        expected, terms = exact(x, w), exact(np.abs(x), np.abs(w))
        assert np.array_equal(np.isnan(expected), np.isnan(y) & np.isnan(terms)), note
        underflow = (terms > 0) * 1e-38
        is_close = np.abs(y - expected) <= 1e-4 * terms + underflow
    assert is_close[terms < 1e38].all(), note


@pytest.mark.parametrize("target", [*SHAPED, "array tier"])
@pytest.mark.parametrize("case", CASES)
def test_each_output_is_within_its_own_terms(case, target):
    op_type, x_shape, w_shape, attributes = CASES[case]
    exact = partial(EXACT[op_type], **attributes)
    growth = 0 if case == "compact winograd" else 1 << 30
    for number in range(EXAMPLES):
        r = np.random.default_rng([number, *f"{case} {target}".encode()])
        w = unkind.drawn(r, unkind.WEIGHTS, w_shape) if number else r.standard_normal(w_shape, "f")
        source, _ = one_op(op_type, np.zeros(x_shape, "f"), w, constant=[1], **attributes)
        with (
            mock.patch.dict(MADE_UP, SHAPED),
            mock.patch.object(winograd_choice, "_MAX_GROWTH", growth),
        ):
            is_native = target in SHAPED
            ours = (
                native_session(source, target, 1)
                if is_native
                else session(source, [("cpu", {"codegen": 0})])
            )
        for kind in unkind.INPUTS:
            x = unkind.drawn(r, unkind.INPUTS, x_shape, kind)
            if r.random() < 0.3:
                x.flat[r.integers(x.size)] = r.choice([np.nan, np.inf])
            (y,) = ours.run(None, {"x0": x})
            assert_within_contract(y, exact, x, w, f"example {number}, {kind.__name__}")


@pytest.mark.parametrize("codegen", [0, 1])
@pytest.mark.parametrize("constant", [[], [1]])
def test_a_million_terms_are_as_accurate_as_in_onnxruntime(constant, codegen):
    x, w = np.full((1, 10**6), 0.1, "f"), np.full((10**6, 4), 0.7, "f")
    source, feeds = one_op("MatMul", x, w, constant=constant)
    exact = x.astype(float) @ w
    (ours,) = session(source, [("cpu", {"codegen": codegen})]).run(None, feeds)
    (theirs,) = oracle(source, feeds)
    assert np.abs(ours - exact).max() <= min(np.abs(theirs - exact).max(), 1e-4 * exact.max())

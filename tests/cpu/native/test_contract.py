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
from tests.cpu.native.harness import MADE_UP, WITH_ADDERS, native_session, on_array_tier
from tests.models import model, node, one_op, oracle, session

EXAMPLES = int(os.environ.get("ORT_CONTRACT_EXAMPLES", "2"))
# The tiles of each kind of CPU, in this machine's instructions.
HOST = next(iter(host_targets().values()))
SHAPED = {
    "zen-shaped": replace(HOST, name="zen-shaped", lanes=16, registers=32, has_adders=True),
    "avx2-shaped": replace(HOST, name="avx2-shaped", lanes=8, registers=16, has_adders=True),
    WITH_ADDERS.name: WITH_ADDERS,
}


def product(x, w, transB=1):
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


def cell(x, w):
    """One step from the state `x`."""
    rest = np.zeros((1, len(x), 1), "f"), np.zeros((1, len(w), 1), "f")
    nodes = [
        node("Unsqueeze", "x0 axis", "state"),
        node("RNN", ["inputs", "w", "r", "", "", "state"], ["", "last"], hidden_size=len(w)),
        node("Squeeze", "last axis", "y"),
    ]
    constants = {"axis": np.int64([0]), "inputs": rest[0], "w": rest[1], "r": w[None]}
    return model(nodes, {"x0": (np.float32, x.shape)}, "y", constants)


def expert(x, w):
    """A mixture of one, whose first layer changes nothing."""
    operands = x, np.zeros((len(x), 1), "f"), np.eye(x.shape[1], dtype="f")[None], None, w[None]
    attributes = {"k": 1, "activation_type": "identity", "domain": "com.microsoft"}
    return one_op("MoE", *operands, constant=[1, 2, 4], **attributes)[0]


EXACT = {"Gemm": product, "Conv": convolution, "ConvTranspose": transposed}
# Ops around a product: an activation that stretches no error, and the product's shapes.
LAYERS = {
    "cell": (cell, np.tanh, (7, 70), (70, 70)),
    "expert": (expert, np.positive, (7, 100), (100, 100)),
}
# The op, the shapes of its input and weights, and its attributes.
CASES = {
    "paired": ("Gemm", (96, 200), (128, 200), {"transB": 1}),
    "paired by three": ("Gemm", (96, 203), (192, 203), {"transB": 1}),
    "deep": ("Gemm", (5, 2000), (20, 2000), {"transB": 1}),
    "folded": ("Conv", (1, 24, 9, 12), (12, 24, 2, 2), {}),
    "folded and deep": ("Gemm", (11, 2000), (2, 2000), {"transB": 1}),
    "winograd": ("Conv", (1, 64, 22, 22), (48, 64, 3, 3), {}),
    "compact winograd": ("Conv", (1, 64, 22, 22), (64, 64, 3, 3), {}),
    "paired winograd": ("Conv", (1, 96, 260), (128, 96, 7), {}),
    "winograd down": ("Conv", (1, 64, 130, 2), (64, 64, 5, 1), {}),
    "outputs together": ("Conv", (1, 2, 9, 70), (1, 2, 3, 5), {}),
    "grouped": ("Conv", (1, 12, 9, 9), (8, 6, 2, 2), {"group": 2}),
    "depthwise": ("Conv", (1, 20, 9, 12), (20, 1, 5, 5), {"group": 20}),
    "long depthwise": ("Conv", (1, 2, 20004), (2, 1, 20000), {"group": 2}),
    "transposed": ("ConvTranspose", (1, 32, 60), (32, 16, 5), {"strides": [2]}),
}


def assert_within_contract(y, exact, x, w, bias, activation, note):
    with np.errstate(all="ignore"):
        x, w = x.astype(float), w.astype(float)
        expected, terms = exact(x, w) + bias, exact(np.abs(x), np.abs(w)) + np.abs(bias)
        assert np.array_equal(np.isnan(expected), np.isnan(y) & np.isnan(terms)), note
        underflow = (terms > 0) * 1e-38
        is_close = np.abs(y - activation(expected)) <= 1e-4 * terms + underflow
    assert is_close[terms < 1e38].all(), note


def weights(r, shape, number):
    """The first are normal. Of the others, some are exact in bfloat16 or in float16."""
    w = unkind.drawn(r, unkind.WEIGHTS, shape) if number else r.standard_normal(shape, "f")
    narrow = w, w.clip(-6e4, 6e4).astype("f2").astype("f"), (w.view("u4") & 0xFFFF0000).view("f")
    return narrow[r.integers(3) if number else 0]


def check_on_unkind_inputs(
    r, source, target, exact, shape, w, bias=0.0, growth=1 << 30, activation=np.positive
):
    with (
        mock.patch.dict(MADE_UP, SHAPED),
        mock.patch.object(winograd_choice, "_MAX_GROWTH", growth),
    ):
        if target in SHAPED:
            assert not on_array_tier(ours := native_session(source, target, 1))
        else:
            ours = session(source, [("cpu", {"codegen": 0})])
    for kind in unkind.INPUTS:
        x = unkind.drawn(r, unkind.INPUTS, shape, kind)
        if r.random() < 0.3:
            x.flat[r.integers(x.size)] = r.choice([np.nan, np.inf])
        (y,) = ours.run(None, {"x0": x})
        assert_within_contract(y, exact, x, w, bias, activation, kind.__name__)


@pytest.mark.parametrize("number", range(EXAMPLES))
@pytest.mark.parametrize("target", [*SHAPED, "array tier"])
@pytest.mark.parametrize("case", CASES)
def test_each_output_is_within_its_own_terms(case, target, number):
    op_type, x_shape, w_shape, attributes = CASES[case]
    r = np.random.default_rng([number, *f"{case} {target}".encode()])
    w, count = weights(r, w_shape, number), w_shape[op_type == "ConvTranspose"]
    bias = r.standard_normal(count, "f") * (r.random(count) < 0.7) * 10.0 ** int(r.integers(-6, 4))
    operands = w, bias if (has_bias := r.random() < 0.5) else None
    source, _ = one_op(op_type, np.zeros(x_shape, "f"), *operands, constant=[1, 2], **attributes)
    bias = has_bias * bias.astype(float).reshape(-1, *[1] * (len(x_shape) - 2))
    exact, growth = partial(EXACT[op_type], **attributes), (case != "compact winograd") << 30
    check_on_unkind_inputs(r, source, target, exact, x_shape, w, bias, growth)


@pytest.mark.parametrize("number", range(1, EXAMPLES))
@pytest.mark.parametrize("target", [*SHAPED, "array tier"])
@pytest.mark.parametrize("layer", LAYERS)
def test_products_inside_other_ops_are_within_their_own_terms(layer, target, number):
    build, activation, x_shape, w_shape = LAYERS[layer]
    r = np.random.default_rng([number, *f"{layer} {target}".encode()])
    w = weights(r, w_shape, number)
    source = build(np.zeros(x_shape, "f"), w)
    check_on_unkind_inputs(r, source, target, product, x_shape, w, activation=activation)


@pytest.mark.parametrize("equation", ["ik,jk->ij", "...k,...k", "ik,jk,ik->j"])
def test_deep_einsums_are_within_their_terms_on_the_array_tier(equation):
    operands = [np.full((2, 10**6), 0.3, "f")[:, ::-1]] * (equation.count(",") + 1)
    source, feeds = one_op("Einsum", *operands, equation=equation)
    (y,) = session(source, [("cpu", {"codegen": 0})]).run(None, feeds)
    assert y.dtype == np.float32
    np.testing.assert_allclose(y, np.einsum(equation, *operands, dtype=float), rtol=1e-6)


@pytest.mark.parametrize("codegen", [0, 1])
@pytest.mark.parametrize("constant", [[], [1]])
def test_a_million_terms_are_as_accurate_as_in_onnxruntime(constant, codegen):
    x, w = np.full((1, 10**6), 0.1, "f"), np.full((10**6, 4), 0.7, "f")
    source, feeds = one_op("MatMul", x, w, constant=constant)
    exact = x.astype(float) @ w
    (ours,) = session(source, [("cpu", {"codegen": codegen})]).run(None, feeds)
    (theirs,) = oracle(source, feeds)
    assert np.abs(ours - exact).max() <= min(np.abs(theirs - exact).max(), 1e-4 * exact.max())

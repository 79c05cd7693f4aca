"""Quantized activations that are looked up in a table, against float64 for every level."""

from unittest import mock

import numpy as np
import pytest

from ort_cpu.kernels import base
from tests.cpu.native.harness import OTHER_TARGETS, WIDTHS, check_compiles, check_native
from tests.models import model, node, random

SCALES = {"q": 0.0731, "gate": 1 / 251, "y": 0.0417}


def swish(source, dtype):
    """Its nodes and constants, and the function of the integers `q` that they compute."""
    zeros = {"q": 100, "gate": 2, "y": 9}
    zeros = {name: zero + np.iinfo(dtype).min for name, zero in zeros.items()}
    nodes = [
        node("DequantizeLinear", f"{source} q_scale q_zero", "x"),
        node("Sigmoid", "x", "s"),
        node("QuantizeLinear", "s gate_scale gate_zero", "gate"),
        node("DequantizeLinear", "gate gate_scale gate_zero", "g"),
        node("Mul", "x g", "m"),
        node("QuantizeLinear", "m y_scale y_zero", "y"),
    ]
    constants = {f"{name}_scale": np.float32(scale) for name, scale in SCALES.items()}
    constants |= {f"{name}_zero": dtype(zero) for name, zero in zeros.items()}

    def exact(q):
        x = (q.astype(float) - zeros["q"]) * SCALES["q"]
        gate = np.rint(1 / (1 + np.exp(-x)) / SCALES["gate"]) * SCALES["gate"]
        y = np.rint(x * gate / SCALES["y"]) + zeros["y"]
        return y.clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)

    return nodes, constants, exact


@pytest.fixture
def lookups():
    with mock.patch.object(base, "looked_up", side_effect=base.looked_up) as looked_up:
        yield looked_up


@pytest.mark.parametrize("target", WIDTHS)
@pytest.mark.parametrize("dtype, length", [(np.uint8, 301), (np.int8, 333), (np.uint8, 3)])
def test_every_level_of_an_input(dtype, length, target, lookups):
    nodes, constants, exact = swish("q", dtype)
    feeds = {"q": (np.arange(length) * 77).astype(dtype)}
    source = model(nodes, feeds, "y", constants)
    check_native(source, feeds, target=target, expected=lambda *_: [exact(feeds["q"])])
    assert lookups.called


@pytest.mark.parametrize("target", WIDTHS)
def test_a_value_that_was_just_quantized_is_clamped_first(target, lookups):
    nodes, constants, exact = swish("q", np.uint8)
    x, w = random(40, 1) * 9, np.exp2(np.arange(70) % 5 - 2, dtype="f")[None]
    x[:3, 0] = np.nan, np.inf, -np.inf
    first = [node("MatMul", "a w", "p"), node("QuantizeLinear", "p q_scale q_zero", "q")]
    source = model([*first, *nodes], {"a": x}, "y", constants | {"w": w})
    q = np.fmax(np.rint(x * w / constants["q_scale"]) + 100, 0).clip(0, 255)
    check_native(source, {"a": x}, target=target, expected=lambda *_: [exact(q)])
    assert lookups.called


@pytest.mark.parametrize("target", OTHER_TARGETS[-2:], ids=lambda target: target.name)
def test_it_compiles_for_another_cpu(target):
    nodes, constants, _ = swish("q", np.uint8)
    check_compiles([model(nodes, {"q": np.zeros(99, np.uint8)}, "y", constants)], target)

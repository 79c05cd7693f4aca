"""Fusion's algebraic rewrites, on values where large parts cancel."""

import numpy as np
import pytest

from tests.cpu.native.harness import check_native
from tests.models import model, node, random


@pytest.mark.parametrize("is_constant", [False, True])
def test_a_difference_before_a_quantized_sum(is_constant):
    nodes = [
        node("Sub", "time start", "elapsed"),
        node("DequantizeLinear", "q scale zero", "x"),
        node("Add", "x elapsed", "sum"),
        node("QuantizeLinear", "sum scale zero", "y"),
    ]
    steps = np.arange(64)
    feeds = {"q": np.uint8(steps), "time": np.float32(1.6e7 + steps % 9)}
    constants = {"scale": np.float32(0.07), "zero": np.uint8(3)}
    (constants if is_constant else feeds)["start"] = np.float32([1.6e7])
    check_native(model(nodes, feeds, "y", constants), feeds)


def test_a_variance_from_two_means_is_zero_for_a_constant_row():
    nodes = [
        node("Mul", "x x", "squares"),
        node("ReduceMean", "squares axes", "second"),
        node("ReduceMean", "x axes", "first"),
        node("Mul", "first first", "square"),
        node("Sub", "second square", "variance"),
        node("Add", "variance epsilon", "sum"),
        node("Sqrt", "sum", "y"),
    ]
    feeds = {"x": np.repeat(1000 * random(20, 1), 777, axis=1)}
    source = model(nodes, feeds, "y", {"axes": [1], "epsilon": np.float32(0.25)})
    check_native(source, feeds, expected=lambda *_: [np.full((20, 1), 0.5, np.float32)])

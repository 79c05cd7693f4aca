"""Arithmetic on shapes gives what a run would, and takes no longer than the graph is long."""

import numpy as np
import pytest

from tests.conformance.inferred_types import check_types, simplified
from tests.models import assert_same, model, node, session

FREE = {"x": (np.float32, ["n"])}


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("op_type", ["Add", "Max"])
def test_repeated_squaring_wraps_around(dtype, op_type):
    nodes = [node("Shape", "x", "s"), node("CastLike", "s k", "t0")]
    expected = np.array([5], dtype)
    for step in range(50):
        nodes += [
            node(op_type, f"t{step} k", f"u{step}"),
            node("Mul", f"u{step} u{step}", f"t{step + 1}"),
        ]
        expected = (expected + 3 if op_type == "Add" else np.maximum(expected, 3)) ** 2
    source, feeds = model(nodes, FREE, "t50", {"k": dtype(3)}), {"x": np.zeros(5, np.float32)}
    assert_same(session(source).run(None, feeds), [expected])


@pytest.mark.parametrize("size", [7, 3000, 70000])
@pytest.mark.parametrize("factor", ["k", "n"])
def test_a_product_of_sizes_wraps_in_32_bits(size, factor):
    nodes = [node("Shape", "x", "s"), node("Cast", "s", "n", to=6), node("Mul", f"n {factor}", "p")]
    nodes.append(node("Cast", "p", "y", to=7))
    source = model(nodes, FREE, "y", {"k": np.int32(10**6)})
    feeds = {"x": np.zeros(size, np.float32)}
    expected = np.int32([size]) * np.int32(10**6 if factor == "k" else size)
    assert_same(session(source).run(None, feeds), [expected.astype(np.int64)])
    check_types(source, feeds)


def test_plain_arithmetic_in_32_bits_is_followed():
    nodes = [node("Shape", "x", "s"), node("Cast", "s", "n", to=6), node("Add", "n n", "p")]
    nodes += [node("Cast", "p", "q", to=7), node("ConstantOfShape", "q", "y")]
    graph, _ = simplified(model(nodes, FREE, "y"))
    assert graph.outputs[0].shape == (2 * graph.inputs[0].shape[0],)


def test_sizes_that_square_at_each_step_still_load():
    nodes = [node("Concat", "x one", "t0", axis=0)]
    for step in range(30):
        nodes += [
            node("Unsqueeze", f"t{step} last", f"c{step}"),
            node("Mul", f"c{step} t{step}", f"p{step}"),
            node("Reshape", f"p{step} last", f"t{step + 1}"),
        ]
    source = model(nodes, FREE, "t30", {"one": np.float32([1]), "last": np.int64([-1])})
    assert_same(session(source).run(None, {"x": np.float32([])}), [np.float32([1])])

"""A Python op that states its outputs' types."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import ort_core
import ort_cpu.plugin
from ort_core.provider import OpRegistry, TensorType
from ort_cpu.codegen.host import obstacle
from tests.models import assert_same, graph, model, node, random, session
from tests.packages import Plugin, registered

pytestmark = pytest.mark.skipif(bool(obstacle()), reason="this machine cannot run generated code")
EXAMPLE = Path(__file__).parents[2] / "examples/extension/ort_example_median.py"
FREE = {"x": (np.float32, ["n", 5])}


def extended(ops, source):
    extension = Plugin(ort_op_builders=lambda: ops)
    with registered(CPUExecutionProvider=[ort_cpu.plugin, extension]):
        return session(source)


def then_relu(op_type, outputs="a", **attributes):
    nodes = [node(op_type, "x", outputs, domain="example", **attributes), node("Relu", "a", "y")]
    return model(nodes, FREE, "y")


def custom(kernel, rule):
    ops = OpRegistry()
    ops.kernel("Custom", domain="example")(kernel)
    ops.output_types("Custom", domain="example")(rule)
    return ops


def test_the_nodes_after_the_example_op_are_compiled():
    ours = extended(runpy.run_path(str(EXAMPLE))["ops"], then_relu("Median"))
    assert ours.explain()["y"].note == "generated"
    assert ours.get_outputs()[0].type == "tensor(float)"
    for x in random(3, 5), random(1, 5):
        assert_same(ours.run(None, {"x": x}), [np.median(x, -1).clip(0)])


def test_attributes_several_outputs_and_a_size_that_only_the_run_knows():
    ops = custom(
        lambda x, *, floor: (x[x > floor], x.sum(1)),
        lambda x, *, floor: [TensorType("float32", [None]), TensorType(x.dtype, x.shape[:1])],
    )
    ours = extended(ops, then_relu("Custom", "a b", floor=-0.5))
    assert ours.explain()["y"].note == "generated"
    for x in random(3, 5), random(7, 5), np.full((2, 5), -1, "f"):
        assert_same(ours.run(None, {"x": x}), [x[x > -0.5].clip(0)])


def test_the_types_are_known_in_a_body():
    seen = []
    ops = custom(lambda x: x.T, lambda x: seen.append(x) or TensorType(x.dtype, x.shape[::-1]))
    branch = graph([node("Custom", "x", "a", domain="example"), node("Relu", "a", "r")], {}, "r")
    nodes = [node("If", "on", "y", then_branch=branch, else_branch=branch)]
    source = model(
        [*nodes, node("Custom", "y", "z", domain="example")], {**FREE, "on": (bool, [])}, "z"
    )
    x = random(3, 5)
    assert_same(extended(ops, source).run(None, {"x": x, "on": np.array(True)}), [x.clip(0)])
    assert all(value.has_shape for value in seen)


def test_a_kernel_that_breaks_its_word_fails_the_run():
    ours = extended(custom(lambda x: x[:1], lambda x: x.type), then_relu("Custom"))
    with pytest.raises(ort_core.Fail, match=r"\[1, 5\], not \[3, 5\]"):
        ours.run(None, {"x": random(3, 5)})


def test_a_rule_may_reject_its_inputs_and_must_give_types():
    def reject(x):
        raise ValueError("x must be a vector")

    with pytest.raises(ort_core.InvalidGraph, match=r"Custom.*x must be a vector"):
        extended(custom(lambda x: x, reject), then_relu("Custom"))
    with pytest.raises(ort_core.EPFail, match=r"Custom.*must give a TensorType"):
        extended(custom(lambda x: x, lambda x: x.shape), then_relu("Custom"))
    with pytest.raises(ort_core.EPFail, match=r"Custom.*failed: AttributeError"):
        extended(custom(lambda x: x, lambda x: x.size), then_relu("Custom"))

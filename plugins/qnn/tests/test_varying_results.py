"""If, NonZero and NonMaxSuppression, which the device takes only without fallback."""

import numpy as np
import pytest
from onnx import helper

import ort_core
from plugins.qnn.tests.sessions import NO_FALLBACK, QNN, check, qnn_session
from tests.models import assert_same, model, node, one_op, oracle, random


def check_exactly(source, *feeds):
    ours = qnn_session(source)
    for feed in feeds:
        for actual, wanted in zip(ours.run(None, feed), oracle(source, feed), strict=True):
            assert_same(actual, wanted, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [bool, np.float32, np.int64, np.uint8])
@pytest.mark.parametrize("shape", [(1,), (7,), (2, 1, 3), (2, 2, 1, 3), (50, 70)])
def test_non_zero(shape, dtype):
    x = random(*shape).round().astype(np.int64).astype(dtype)
    source, feeds = one_op("NonZero", x)
    check_exactly(source, feeds, {"x0": np.zeros_like(x)}, {"x0": np.ones_like(x)})


def test_what_reads_a_trimmed_result_sees_its_true_length():
    nodes = [
        node("Relu", "x", "r"),
        node("NonZero", "r", "n"),
        node("Transpose", "n", "t"),
        node("GatherND", "x t", "y"),
        node("Shape", "n", "size"),
    ]
    source = model(nodes, {"x": (np.float32, ["rows", 4])}, "y size")
    arrays = random(3, 4).round(), random(5, 4).round(), -np.ones((3, 4), np.float32)
    check_exactly(source, *({"x": x} for x in arrays))


@pytest.mark.parametrize("seed", [*range(20), 60, 176])
def test_non_max_suppression(seed):
    """Boxes of any orientation, empty and equal ones too. 16 bits hold each number exactly."""
    rng = np.random.default_rng(seed)
    images, classes, count = *rng.integers(1, 4, 2), rng.choice([1, 9, 60])
    boxes = (rng.integers(0, 12, (images, count, 4)) * rng.choice([1 / 16, 1, 64])).astype("f4")
    order = rng.permutation(images * classes * count).reshape(images, classes, count)
    scores = (order - order.size // 3).astype("f4") / 256  # ONNX leaves ties open
    limits = np.int64([rng.choice([1, 5, 2**63 - 1])]), np.float32([rng.choice([0, 0.26, 0.47, 1])])
    limits = (*limits, np.float32([rng.choice([-1, 0, 0.5, 2])]))[: rng.choice([1, 2, 3, 3])]
    constant, centred = range(2, 2 + len(limits)), int(seed % 3 == 0)
    check_exactly(
        *one_op(
            "NonMaxSuppression", boxes, scores, *limits, constant=constant, center_point_box=centred
        )
    )


def test_with_fallback_or_for_a_context_it_is_refused(tmp_path):
    source, feeds = one_op("NonZero", random(5) > 0)
    assert "depends on the values" in check(source, feeds, {}).explain()["y0"].refusals[QNN]
    config = {"ep.context_enable": 1, "ep.context_file_path": tmp_path / "c.onnx", **NO_FALLBACK}
    with pytest.raises(ort_core.Fail, match="no context"):
        qnn_session(source, config)


def branch(*nodes):
    output = helper.make_tensor_value_info(nodes[-1].output[0], 1, None)
    return helper.make_graph(nodes, "branch", [], [output])


def test_a_branch_that_is_not_taken_does_no_harm():
    inner = {
        "then_branch": branch(node("Sqrt", "x", "root"), node("MatMul", "root w", "a")),
        "else_branch": branch(node("Log", "x", "b")),
    }
    outer = {
        "then_branch": branch(node("If", "flag", "c", **inner)),
        "else_branch": branch(node("Relu", "x", "d")),
    }
    nodes = [
        node("ReduceMin", "x", "least"),
        node("Greater", "least zero", "is_positive"),
        node("If", "is_positive", "y", **outer),
    ]
    feeds = {"x": random(3, 4), "flag": np.array([True])}
    source = model(nodes, feeds, "y", {"w": random(4, 4), "zero": np.float32(0)})
    for x, flag in (feeds["x"], True), (abs(feeds["x"]), True), (abs(feeds["x"]), False):
        placements = check(source, {"x": x, "flag": np.array([flag])}).explain()
        assert {each.partition for each in placements} - {None} == {0}
    assert check(source, feeds, {}).explain()["y"].provider != QNN


@pytest.mark.parametrize(
    ("other", "reason"),
    [
        (node("Concat", "x x", "b", axis=0), "differ in shape"),
        (node("Gather", "x i", "b"), "bad index"),
    ],
)
def test_branches_that_cannot_both_run_are_refused(other, reason):
    branches = {"then_branch": branch(node("Neg", "x", "a")), "else_branch": branch(other)}
    feeds = {"flag": np.array(True), "x": random(3), "i": np.arange(3)}
    with pytest.raises(ort_core.Fail, match=f"as both branches: .*{reason}"):
        qnn_session(model([node("If", "flag", "y", **branches)], feeds, "y"))

"""The printed IR of small models, stage by stage."""

from textwrap import dedent

import numpy as np
import onnx.defs
import pytest

import ort_core
from ort_core.loop_ir import ops
from ort_core.partitioning.build_context import stage_listener
from ort_core.provider.loops import LoopOp
from tests.models import check, model, node, one_op, random

LAYER = model(
    [
        node("MatMul", "x w", "product"),
        node("Add", "product b", "sum"),
        node("Relu", "sum", "positive"),
        node("Softmax", "positive", "y"),
    ],
    {"x": (np.float32, ["rows", 16])},
    "y",
    {"w": random(16, 32), "b": random(32)},
)
BLOCK = model(
    [
        node("Conv", "x w", "conv", pads=[1, 1, 1, 1]),
        node("Add", "conv x", "sum"),
        node("Relu", "sum", "y"),
    ],
    {"x": (np.float32, [1, 64, 24, 24])},
    "y",
    {"w": random(64, 64, 3, 3) / 24},
)


def stages(source, **options):
    texts = {}
    token = stage_listener.set(lambda _, stage, render: texts.update({stage: render()}))
    try:
        ort_core.InferenceSession(source, providers=[("cpu", options)])
    finally:
        stage_listener.reset(token)
    return texts


def test_a_softmax_takes_in_the_loops_before_it():
    texts = stages(LAYER)
    assert "%4: float32[rows, 32] = Softmax(%3, axis=-1)  # 'y'" in texts["graph"]
    assert texts["loops"].count("LoopNest") == 3
    assert texts["fused"] == dedent("""\
        input %0: float32[rows, 16]  # 'x'
        %1: float32[rows, 32] = Dense(%0, weights=const float32[16, 32])  # 'product'
        %2: float32[rows, 32] = LoopNest(%1, const float32[32], axes=[1])  # 'y'
            t0 = maximum(x0 + x1, 0.0)
            t1 = exp_nonpositive(t0 - reduce_fmax(t0))
            yield t1 * (1.0 / reduce_sum(t1))
        return %2""")


def test_translation_knows_no_target_and_the_passes_do():
    texts = stages(BLOCK)
    assert texts["loops"] == stages(BLOCK, target="plain")["loops"]
    assert " = Convolution(%0, weights=const float32[64, 64, 3, 3]" in texts["loops"]
    assert "PadConstant" not in texts["loops"]
    assert "PadConstant" in texts["winograd"]
    assert " = WinogradConvolution(%1" in texts["fused"]
    assert "    epilogue(result, %0):\n        yield maximum(x0 + x1, 0.0)\n" in texts["fused"]


def test_the_plan_and_the_source_name_kernels_alike_and_no_node():
    texts = stages(LAYER)
    steps = [line.split() for line in texts["plan"].splitlines() if line.startswith("step")]
    assert [(step[2].split("_")[0], step[4]) for step in steps] == [
        ("Product", "'product'"),
        ("Loop", "'y'"),
    ]
    for stage, start in [("source", "define i64 @{}("), ("assembly", "\n{}:")]:
        assert "positive" not in texts[stage]
        for _, _, name, *_ in steps:
            assert f"; {name}: " in texts[stage]
            assert start.format(name.split("_")[0]) in texts[stage]


def test_a_node_that_is_left_shows_its_reason():
    source, _ = one_op("MatMul", random(2, 3, dtype="f8"), random(3, 2, dtype="f8"))
    assert "on the host because it multiplies float64" in stages(source)["fused"]


@pytest.mark.parametrize(
    ("name", "source", "absent"),
    [
        ("winograd", BLOCK, "Winograd"),
        ("fuse_epilogues", BLOCK, "epilogue"),
        ("fuse_loops", LAYER, "maximum(x0 + x1"),
    ],
    ids=["winograd", "fuse_epilogues", "fuse_loops"],
)
def test_a_pass_can_be_switched_off(name, source, absent):
    assert absent in stages(source)["fused"]
    assert absent not in stages(source, disable_passes=name)["fused"]
    x = random(*((1, 64, 24, 24) if source is BLOCK else (3, 16)))
    check(source, {"x": x}, [("cpu", {"disable_passes": name})], atol=1e-4)


@pytest.mark.parametrize("name", ["vinograd", "explicit_padding"])
def test_only_an_optional_pass_can_be_switched_off(name):
    with pytest.raises(ort_core.errors.InvalidArgument, match=f"'{name}' is no pass.*winograd"):
        stages(LAYER, disable_passes=name)


@pytest.mark.parametrize("length", [1, 40])
def test_convolutions_of_one_value_share_a_pad_and_a_pool_keeps_its_own(length):
    nodes = [
        node("Conv", "x w", "a", pads=[4, 0], dilations=[2]),
        node("Conv", "x w", "b", pads=[1, 1]),
        node("Conv", "x w", "c", pads=[0, 6], dilations=[3]),
        node("MaxPool", "x", "d", pads=[1, 1], kernel_shape=[3]),
        node("Sum", "a b c d", "y"),
    ]
    source = model(nodes, {"x": (np.float32, [2, 16, "n"])}, "y", {"w": random(16, 16, 3)})
    assert stages(source)["fused"].count("PadConstant") == 2
    check(source, {"x": -abs(random(2, 16, length))}, atol=1e-4)


@pytest.mark.parametrize("group", [1, 2])
def test_a_bias_after_a_transposed_convolution_joins_its_epilogue(group):
    nodes = [
        node("ConvTranspose", "x w", "wide", strides=[2, 2], group=group),
        node("Relu", "wide", "positive"),
        node("Add", "positive b", "y"),
    ]
    constants = {"w": random(8, 3, 2, 2), "b": random(3 * group, 1, 1)}
    source = model(nodes, {"x": (np.float32, ["n", 8, "h", 5])}, "y", constants)
    assert group > 1 or "LoopNest" not in stages(source)["fused"]
    check(source, {"x": random(2, 8, 4, 5)}, atol=1e-5)


def test_no_op_has_the_name_of_one_of_onnx():
    from ort_cpu.backend import lowerings

    kinds = [kind for kind in vars(ops).values() if isinstance(kind, type)]
    names = {kind.__name__ for kind in (*kinds, *lowerings) if issubclass(kind, LoopOp)}
    assert len(names) > 30
    assert names.isdisjoint(schema.name for schema in onnx.defs.get_all_schemas())


def test_sizes_that_may_differ_print_differently():
    inputs = {"a": (np.float32, ["rows", None]), "b": (np.float32, ["rows", None])}
    text = stages(model([node("Concat", "a b", "y", axis=0)], inputs, "y"))["graph"]
    assert "input %1: float32[rows.1, n.1]" in text
    assert "%2: float32[rows + rows.1, " in text

"""`ort dump`"""

from pathlib import Path

import numpy as np
import pytest

from tests.models import model, node, random
from tests.toy_provider import TOY, relu, toy_provider

NODES = [
    node("MatMul", "x w", "product"),
    node("Neg", "product", "a\x1b"),
    node("Relu", "a\x1b", "y"),
]


@pytest.fixture(autouse=True)
def files(ort):
    source = model(NODES, {"x": (np.float32, ["rows", 4])}, "y", {"w": random(4, 4)})
    Path("model.onnx").write_bytes(source)


@pytest.mark.parametrize(
    ("stage", "shown"),
    [
        ("graph", "= Relu(%2)"),
        ("loops", "yield negative(x0)"),
        ("fuse_loops", "yield maximum(negative(x0), 0.0)"),
        ("fused", "epilogue(result):"),
        ("plan", "step 0: Product_"),
        ("source", "define i64 @Product("),
        ("assembly", "\nProduct:"),
    ],
)
def test_each_stage(ort, stage, shown):
    text = ort("dump model.onnx --stage", stage)
    assert text.startswith(f"# CPUExecutionProvider: {stage}, 1 of 1\n")
    assert shown in text
    assert "\x1b" not in text


def test_json_has_each_partition(ort):
    (part,) = ort("dump model.onnx --json")
    assert part["provider"] == "CPUExecutionProvider"
    assert "epilogue(result):" in part["text"]


def test_a_pass_can_be_left_out(ort):
    assert "epilogue" not in ort("dump model.onnx --disable-pass fuse_epilogues")


def test_a_stage_that_a_provider_lacks(ort):
    assert "has no stage 'wgsl': it has graph, loops" in ort(
        "dump model.onnx --stage wgsl", status=2
    )
    with toy_provider({"Relu": relu}):
        text = ort("dump model.onnx --stage plan -p", TOY)
    assert f"{TOY} has no stage 'plan': it has graph\n" in text
    assert "step 0: Product_" in text

"""Operators and shaders in `ort dump`."""

import pytest
from click.testing import CliRunner

from ort_core.cli.main import main
from tests.models import model, node, one_op, random


@pytest.mark.parametrize(
    ("stage", "shown"),
    [("fused", "tanh(x0)"), ("plan", "%2 = shader0(%1)"), ("source", "@compute")],
)
def test_it_is_printed_for_a_free_shape(webgpu, tmp_path, stage, shown):
    (file := tmp_path / "model.onnx").write_bytes(one_op("Tanh", random(4, 3), free=True)[0])
    ((name, options),) = webgpu
    flags = [f"--option={key}={value}" for key, value in options.items()]
    line = ["dump", str(file), "-p", name, "--stage", stage, "--shape", "x0=4,3", *flags]
    assert shown in CliRunner().invoke(main, line, catch_exceptions=False).output


def test_a_pass_can_be_left_out(webgpu, tmp_path):
    nodes = [node("Tanh", "x", "t"), node("Neg", "t", "y")]
    (file := tmp_path / "model.onnx").write_bytes(model(nodes, {"x": random(4, 3)}, "y"))
    ((name, options),) = webgpu
    line = ["dump", str(file), "-p", name, *(f"--option={k}={v}" for k, v in options.items())]
    for flags, loops in ([], 1), (["--disable-pass", "fuse_loops"], 2):
        assert CliRunner().invoke(main, [*line, *flags]).output.count("LoopNest") == loops

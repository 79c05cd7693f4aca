"""Chat models as two graphs of fixed capacity, and their weights in blocks."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

from ort_core import genai
from ort_core.cli.compile import compile_models
from ort_qnn.binding.graphs import QnnContext
from plugins.qnn.tests.sessions import QNN, qnn_ops
from tests.genai import tiny
from tests.genai.test_fixed_shapes import check_steps
from tests.models import model, node, random

SIZES = {"model": {"decoder": {"fixed_shapes": {"capacity": 24, "chunk_size": 5}}}}
STEPS = [8, 1, -4, 19]


@pytest.mark.parametrize("style", ["grouped", "concat"])
def test_the_layers_are_one_partition_and_no_token_compiles(tmp_path, monkeypatch, style):
    config = genai.Config(tiny.write(tmp_path, style))
    config.append_provider("qnn")
    config.overlay(json.dumps(SIZES))
    loaded = genai.Model(config)
    monkeypatch.delattr(QnnContext, "compile")
    heavy = [n for n in loaded.explain() if n.op_type in ("MatMul", "GroupQueryAttention")]
    assert {(n.provider, n.partition) for n in heavy} == {(QNN, heavy[0].partition)}
    check_steps(loaded, tiny.reference(tmp_path), STEPS, tolerance=0.1)


@pytest.mark.parametrize("style", ["grouped", "concat"])
def test_a_compiled_folder_loads_as_one_context(tmp_path, monkeypatch, style):
    folder = tiny.write(tmp_path / "tiny", style)
    arguments = [str(folder), "-p", "qnn", "--max-length", "24", "--chunk-size", "5"]
    CliRunner().invoke(compile_models, arguments, catch_exceptions=False)
    assert "pass --force" in str(CliRunner().invoke(compile_models, arguments).exception)
    monkeypatch.delattr(QnnContext, "compile")
    opened, open_context = [], QnnContext._open
    monkeypatch.setattr(QnnContext, "_open", lambda self: opened.append(open_context(self)))
    config = genai.Config(tmp_path / "tiny_qnn")
    check_steps(genai.Model(config), tiny.reference(folder), STEPS, tolerance=0.1)
    assert len(opened) == 1
    config.overlay('{"model": {"decoder": {"fixed_shapes": {"capacity": 30}}}}')
    with pytest.raises(RuntimeError, match="compile it again"):
        genai.Model(config)


@pytest.mark.parametrize(
    ("rows", "depth", "columns", "bits", "block", "has_zeros", "is_narrow"),
    [
        ((1, 1), 64, 32, 4, 32, False, True),
        ((2, 3), 48, 33, 4, 16, True, True),
        ((), 256, 70, 8, 128, True, True),
        ((5,), 64, 64, 4, 64, False, True),
        ((3,), 32, 1, 4, 32, False, False),
        ((3,), 40, 32, 4, 32, False, False),
    ],
)
def test_weights_keep_their_bits(
    monkeypatch, rows, depth, columns, bits, block, has_zeros, is_narrow
):
    blocks = -(-depth // block)
    weights = {
        "w": random(columns, blocks, block * bits // 8, dtype=np.uint8),
        "scales": random(columns, blocks) / 50,
    }
    if has_zeros:
        weights["zeros"] = random(columns, -(-blocks * bits // 8), dtype=np.uint8)
    form = {"K": depth, "N": columns, "bits": bits, "block_size": block, **tiny.MICROSOFT}
    feeds = {"x": random(*rows, depth)}
    source = model([node("MatMulNBits", ["x", *weights], "y", **form)], feeds, "y", weights)
    operands = [x for op in qnn_ops(source, monkeypatch, feeds) for x in op.inputs]
    assert [x.encoding.bits for x in operands if x.encoding] == [bits] * is_narrow

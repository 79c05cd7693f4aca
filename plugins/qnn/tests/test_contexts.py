"""Context models: written and read here, and exchanged with onnxruntime's QNN provider."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from ort_core import errors
from ort_qnn.binding.graphs import QnnContext
from ort_qnn.manifest import MANIFEST
from plugins.qnn.tests.op_cases import CASES
from plugins.qnn.tests.sessions import QNN, as_qdq, qnn_session
from tests.models import assert_same, model, node, one_op, oracle, random


def scalars():
    feeds = {"x": np.array(1.5, np.float32), "i": np.array(2)}
    nodes = [node("Mul", "x x", "square"), node("Gather", "w i", "picked")]
    outputs = {"square": ("f4", []), "picked": ("f4", [])}
    return model(nodes, feeds, outputs, {"w": random(4)}), feeds


def partitions():
    feeds = {"x": random(3, 4)}
    nodes = [node("Relu", "x", "a"), node("Cosh", "a", "b"), node("MatMul", "b w", "y")]
    return model(nodes, feeds, "y", {"w": random(4, 2) / 4}), feeds


def quantized():
    source, feeds = CASES["Conv-0"].build()
    return as_qdq(source, feeds, np.uint8, weight_axis=0), feeds


def writing(path, embed_mode=0, **more):
    keys = {"context_enable": 1, "context_file_path": path, "context_embed_mode": embed_mode}
    return {f"ep.{key}": str(value) for key, value in (keys | more).items()}


def assert_close(actual, source, feeds):
    expected = oracle(source, feeds)
    assert_same(actual, expected, rtol=0, atol=0.017 * max(abs(y).max() for y in expected))


_ONNXRUNTIME = """
import pickle, sys
import onnxruntime, onnxruntime_qnn as qnn
source, config, feeds = pickle.load(sys.stdin.buffer)
onnxruntime.register_execution_provider_library(qnn.EP_NAME, qnn.get_library_path())
options = onnxruntime.SessionOptions()
devices = [d for d in onnxruntime.get_ep_devices() if d.ep_name == qnn.EP_NAME]
given = {"backend_path": qnn.get_qnn_htp_path(), "soc_model": "60"}
options.add_provider_for_devices(devices, given)
for entry in config.items():
    options.add_session_config_entry(*entry)
with open(sys.argv[1], "wb") as file:
    pickle.dump(onnxruntime.InferenceSession(source, options).run(None, feeds), file)
"""


def run_in_onnxruntime(folder, source, feeds, config):
    """In a process of its own, since it sets up the same library in its own way."""
    results, job = folder / "results.pickle", pickle.dumps((source, config, feeds))
    done = subprocess.run(
        [sys.executable, "-c", _ONNXRUNTIME, results], input=job, capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()
    return pickle.loads(results.read_bytes())


@pytest.mark.parametrize("embed_mode", [0, 1])
@pytest.mark.parametrize("build", [scalars, partitions, quantized])
def test_context_written_here_runs_here_and_in_onnxruntime(tmp_path, build, embed_mode):
    (source, feeds), path = build(), tmp_path / "m_ctx.onnx"
    expected = qnn_session(source, writing(path, embed_mode)).run(None, feeds)
    assert_close(expected, source, feeds)
    assert (tmp_path / "m_ctx_qnn.bin").exists() == (not embed_mode)
    assert_same(qnn_session(path, {}).run(None, feeds), expected, rtol=0, atol=0)
    assert_close(run_in_onnxruntime(tmp_path, str(path), feeds, {}), source, feeds)


@pytest.mark.parametrize("embed_mode", [0, 1])
@pytest.mark.parametrize("build", [scalars, partitions, quantized])
def test_context_written_by_onnxruntime_runs_here(tmp_path, build, embed_mode):
    (source, feeds), path = build(), tmp_path / "m_ctx.onnx"
    expected = run_in_onnxruntime(tmp_path, source, feeds, writing(path, embed_mode))
    ours = qnn_session(path, {})
    assert QNN in ours.explain().counts()
    assert_same(ours.run(None, feeds), expected, rtol=1e-3)


def write_shared(tmp_path, **options):
    weights = random(512, 512, dtype=np.int8)
    constants = {"q": weights, "ws": np.float32(1e-3), "s": np.float32(0.05), "z": np.uint8(128)}
    nodes = [
        node("QuantizeLinear", "x s z", "xq"),
        node("DequantizeLinear", "xq s z", "xd"),
        node("DequantizeLinear", "q ws", "w"),
        node("MatMul", "xd w", "p"),
        node("QuantizeLinear", "p s z", "pq"),
        node("DequantizeLinear", "pq s z", "y"),
    ]
    models = {}
    for rows in (1, 4, 8):
        feeds, path = {"x": random(rows, 512)}, tmp_path / f"m{rows}_ctx.onnx"
        models[path] = model(nodes, feeds, "y", constants), feeds
        config = writing(path, share_ep_contexts=1, stop_share_ep_contexts=int(rows == 8))
        qnn_session(models[path][0], config, **options)
    (binary,) = tmp_path.glob("*.bin")
    return models, binary.stat().st_size / weights.nbytes


def test_weight_sharing_stores_equal_weights_once(tmp_path):
    models, copies = write_shared(tmp_path, enable_htp_weight_sharing="1")
    assert 1 < copies < 2
    with pytest.raises(errors.InvalidGraph, match="Shared weights buffer isn't supported"):
        qnn_session(min(models))  # as in onnxruntime, only a real NPU can load it


def test_models_share_one_binary(tmp_path):
    models, _ = write_shared(tmp_path)
    sessions = [qnn_session(path, {"ep.share_ep_contexts": 1}) for path in models]
    for session, (source, feeds) in zip(sessions, models.values(), strict=True):
        assert_close(session.run(None, feeds), source, feeds)
    assert_close(run_in_onnxruntime(tmp_path, str(max(models)), feeds, {}), source, feeds)


@pytest.fixture
def written(tmp_path):
    qnn_session(one_op("Relu", random(2, 3))[0], writing(tmp_path / "m_ctx.onnx"))
    return tmp_path / "m_ctx.onnx", tmp_path / "m_ctx_qnn.bin"


@pytest.mark.parametrize(
    "damage", [lambda data: data[: len(data) // 2], lambda data: data[:9], lambda _: b"text" * 999]
)
def test_damaged_binary(written, damage):
    path, binary = written
    binary.write_bytes(damage(binary.read_bytes()))
    with pytest.raises(errors.InvalidGraph, match="damaged"):
        qnn_session(path)


@pytest.mark.parametrize("place", [0.01, 0.3, 0.6, 0.99])
def test_one_flipped_bit_is_noticed(written, place):
    path, binary = written
    data = bytearray(binary.read_bytes())
    data[int(place * len(data))] ^= 4
    binary.write_bytes(data)
    with pytest.raises(errors.InvalidGraph, match=r"damaged.*checksum"):
        qnn_session(path)


def test_context_with_no_manifest_opens(written):
    """The first release wrote none."""
    edited, feeds = onnx.load(written[0]), {"x0": np.float32([[1, -2, 3]] * 2)}
    (target,) = edited.graph.node
    target.attribute.remove(next(a for a in target.attribute if a.name == MANIFEST))
    onnx.save(edited, written[0])
    assert qnn_session(written[0]).run(None, feeds)[0].tolist() == [[1, 0, 3]] * 2


def test_context_keeps_the_checks_of_its_inputs(tmp_path):
    (source, feeds), path = scalars(), tmp_path / "m_ctx.onnx"
    qnn_session(source, writing(path))
    for bad, message in ({"i": np.array(4)}, "holds 4"), ({"x": np.array(1e9, "f")}, "16-bit"):
        with pytest.raises(errors.InvalidArgument, match=message):
            qnn_session(path).run(None, feeds | bad)


def test_context_for_several_chips(tmp_path):
    """Chip 30 has no 16-bit floats, so its binary is the more exact."""
    (source, feeds), path = one_op("Exp", np.float32([0.1234])), tmp_path / "m_ctx.onnx"
    qnn_session(source, writing(path), soc_model="SC8380XP, 30", vtcm_mb="8,2")
    for chip, is_exact in ("60", False), ("SM8350", True), ("69", False):
        (y,) = qnn_session(path, soc_model=chip).run(None, feeds)
        assert y == pytest.approx(np.exp(0.1234), rel=2e-3)
        assert (y == pytest.approx(np.exp(0.1234), rel=1e-5)) == is_exact


def test_model_that_does_not_fit_its_binary(written):
    path, _ = written
    edited = onnx.load(path)
    edited.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 1
    onnx.save(edited, path)
    with pytest.raises(errors.InvalidGraph, match=r"float32 \[2, 3\] in the context"):
        qnn_session(path)


def test_binary_for_another_back_end(written, old_sdk):
    with pytest.raises(errors.InvalidGraph, match="for QNN's htp back end, and not for cpu"):
        qnn_session(written[0], backend_path=str(old_sdk / "libQnnCpu.so"))


def test_binary_from_a_newer_sdk(written, old_sdk):
    script = "import sys; from plugins.qnn.tests.sessions import *\n"
    script += "qnn_session(sys.argv[1], backend_path=sys.argv[2])"
    command = [sys.executable, "-c", script, written[0], old_sdk / "libQnnHtp.so"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[3])
    assert "InvalidGraph" in done.stderr
    assert "which is newer than this one, v2.47" in done.stderr


def test_free_dimensions_have_no_context(tmp_path):
    source, _ = one_op("Relu", random(2, 3), free=True)
    with pytest.raises(errors.Fail, match="add_free_dimension_override_by_name"):
        qnn_session(source, writing(tmp_path / "m_ctx.onnx"))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("build", [scalars, partitions, quantized])
def test_start_up_cache_saves_compiling(tmp_path, monkeypatch, build):
    monkeypatch.delenv("ORT_CORE_CACHE")
    monkeypatch.setattr("ort_core.cache.start_up.WORTH_CACHING", 0)
    monkeypatch.setenv("ORT_CORE_CACHE_DIR", str(tmp_path / "cache"))
    (source, feeds), path = build(), tmp_path / "m.onnx"
    path.write_bytes(source)
    expected = qnn_session(path, {}).run(None, feeds)
    monkeypatch.delattr(QnnContext, "compile")
    assert_same(qnn_session(path, {}).run(None, feeds), expected, rtol=0, atol=0)

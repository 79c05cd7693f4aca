"""Options, refusals, free dimensions, threads, forks and memory."""

import csv
import gc
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import ort_core
from ort_core import errors
from ort_qnn import plugin
from ort_qnn.binding.graphs import QnnContext
from plugins.qnn.tests.op_cases import CASES
from plugins.qnn.tests.sessions import NO_FALLBACK, QNN, as_qdq, check, qnn_ops, qnn_session
from tests.models import assert_same, model, node, one_op, oracle, random

CPU = "CPUExecutionProvider"
RELU, RELU_FEEDS = one_op("Relu", random(2, 3))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"htp_mode": "burst"},
            "no option 'htp_mode'. Valid: backend_type, .*htp_performance_mode",
        ),
        ({"htp_performance_mode": "fast"}, "'fast' .* must be one of burst, .*default"),
        ({"vtcm_mb": "-1"}, "vtcm_mb must be a whole number"),
        ({"soc_model": "SM9"}, "a chip's number, or one of SM8350"),
        ({"soc_model": "60,69"}, "list of chips needs .*ep.context_enable"),
        ({"soc_model": "60,69", "htp_arch": "73,75,79"}, "one value for each chip"),
        ({"htp_arch": "70"}, "must be one of 0, 68"),
        ({"backend_type": "saver"}, "not built here, and must be one of htp, gpu, cpu"),
        ({"op_packages": "a:b"}, "op_packages must list type:path:symbol"),
        ({"htp_bf16_enable": "1"}, "not built"),
        ({"backend_type": "htp", "backend_path": "libQnnHtp.so"}, "only one of"),
    ],
)
def test_bad_option(options, message):
    with pytest.raises(errors.InvalidArgument, match=message):
        qnn_session(RELU, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"soc_model": "9999"}, "no device for soc_model=9999"),
        ({"backend_path": "/nowhere/libQnnHtp.so"}, "is not a file"),
        ({"backend_path": __file__}, "cannot load"),
        ({"backend_path": "libQnnSystem.so"}, "has no QnnInterface_getProviders"),
        ({"backend_type": "cpu"}, "has no libQnnCpu.so"),
    ],
)
def test_back_end_that_cannot_start_is_an_error(options, message):
    with pytest.raises(errors.EPFail, match=message):
        qnn_session(RELU, {}, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"backend_path": "libQnnHtp.so", "enable_htp_spill_fill_buffer": "0"},
        {"htp_graph_finalization_optimization_mode": "3", "vtcm_mb": "4"},
        {"soc_model": "0", "htp_arch": "73", "device_id": "0"},
        {"soc_model": "sm8750", "qnn_context_priority": "critical_plus"},
        {"soc_model": "SC8480XP", "qnn_context_priority": "normal_low"},
        {"qnn_context_priority": "high", "enable_htp_fp16_precision": "0"},
        {"htp_performance_mode": "Burst", "rpc_control_latency": "100"},
    ],
)
def test_the_library_accepts_the_options(options):
    check(*CASES["Conv-0"].build(), **options)


def test_floats_are_right_when_no_chip_is_named():
    qnn_session(RELU, soc_model="30")
    check(*CASES["MaxPool-0"].build(), soc_model="0")


@pytest.mark.parametrize("chip", [{"soc_model": "30"}, {"soc_model": "0", "htp_arch": "68"}])
@pytest.mark.parametrize("name", ["MaxPool-0", "SpaceToDepth-0"])
def test_floats_are_right_for_a_chip_without_16_bit_ones(name, chip):
    check(*CASES[name].build(), config={}, **chip)


def test_sdk_version_is_reported():
    version = plugin.ort_devices()[0].details["sdk"]  # as the wheel states it
    assert qnn_session(RELU).explain()["y0"].note == f"HTP, SDK v{version}"


def test_each_session_compiles_for_its_own_chip():
    """Chip 30 has no 16-bit floats, so it is the more exact. The library remembers only one."""
    source, feeds = one_op("MatMul", random(4, 32), random(32, 8), constant=[1], free=True)
    sessions = [qnn_session(source, soc_model=soc) for soc in ("30", "60")]
    fine, coarse = (abs(s.run(None, feeds)[0] - oracle(source, feeds)[0]).max() for s in sessions)
    assert fine < 1e-5 < coarse


def test_refused_node_goes_to_the_next_provider_with_the_reason():
    x, indices, updates = random(2, 4), np.array([[1, 1]]), random(1, 2)
    nodes = [
        node("Relu", "x", "a"),
        node("ScatterElements", "a indices updates", "b", axis=1, reduction="add"),
        node("Tanh", "b", "y"),
    ]
    source = model(nodes, {"x": x}, "y", {"indices": indices, "updates": updates})
    explanation = check(source, {"x": x}, config={}).explain()
    assert [placement.provider for placement in explanation] == [QNN, CPU, QNN]
    reason = "QNN refuses ScatterElements.*has incorrect Value 1, expected < 1"
    assert "has incorrect Value 1" in explanation["b"].refusals[QNN]
    with pytest.raises(errors.Fail, match=f"fallback to the CPU is disabled.*{reason}"):
        qnn_session(source)


def test_partition_that_fails_at_finalize_goes_to_the_next_provider():
    feeds, nodes = {"x": random(2, 3, 8)}, [node("Sub", "x a", "t"), node("Mul", "t b", "y0")]
    source = model(nodes, feeds, "y0", {"a": random(3, 1), "b": random()})
    placement = check(source, feeds, config={}, soc_model="30").explain()["y0"]
    assert placement.provider == CPU
    assert "could not create op" in placement.refusals[QNN]
    with pytest.raises(errors.Fail, match=r"could not create op.*graphFinalize"):
        qnn_session(source, soc_model="30")


@pytest.mark.parametrize(
    ("config", "options", "on_device"),
    [({}, {}, False), (NO_FALLBACK, {}, True), ({}, {"offload_graph_io_quantization": "0"}, True)],
)
def test_quantization_at_the_edge(monkeypatch, config, options, on_device):
    source, feeds = CASES["Add-0"].build()
    source = as_qdq(source, feeds, np.uint8)
    ops = qnn_ops(source, monkeypatch, feeds, config=config, tolerance=0.017, **options)
    edge = ["Dequantize", "Quantize", "Quantize"] * on_device
    assert sorted(op.type for op in ops) == sorted([*edge, "ElementWiseAdd"])


def test_integers_that_the_device_cannot_hold_are_errors():
    source, _ = one_op("Gather", random(5, 2), np.array([0]), constant=[0])
    with pytest.raises(errors.InvalidArgument, match=r"'x1' holds 5, .* \[-5, 4\]"):
        qnn_session(source).run(None, {"x1": np.array([5])})
    source, _ = one_op("Add", np.array([0]), np.array([1]), constant=[1])
    with pytest.raises(errors.InvalidArgument, match="holds 1099511627776"):
        qnn_session(source).run(None, {"x0": np.array([2**40])})


def test_strided_input_and_repeated_outputs():
    x = random(6, 4).T
    nodes = [node("Relu", "x", "a"), node("Sum", "a", "b"), node("Max", "x", "c")]
    check(model(nodes, {"x": x}, "a b c"), {"x": x})


def free_model():
    nodes = [
        node("Shape", "x", "shape", end=1),
        node("Concat", "shape rest", "target", axis=0),
        node("Reshape", "x target", "heads"),
        node("MatMul", "heads w", "y"),
    ]
    return model(nodes, {"x": ("f4", ["batch", 8])}, "y", {"rest": [2, 4], "w": random(4, 3)})


@pytest.fixture
def compiled(monkeypatch):
    names, compile_graph = [], QnnContext.compile
    monkeypatch.setattr(QnnContext, "compile", lambda *a: names.append(a[1]) or compile_graph(*a))
    return names


def test_free_dimensions_compile_once_for_each_shape(compiled):
    ours = qnn_session(free_model(), max_compiled_shapes="2")
    for batch, count in [(1, 1), (3, 2), (1, 2), (5, 3), (1, 3), (3, 4), (0, 4)]:
        feeds = {"x": random(batch, 8)}
        assert_same(ours.run(None, feeds), oracle(free_model(), feeds), atol=0.02)
        assert len(compiled) == count


def test_free_dimension_override(compiled):
    options = ort_core.SessionOptions()
    options.add_free_dimension_override_by_name("batch", 3)
    ours = ort_core.InferenceSession(free_model(), options, [(QNN, {"soc_model": "60"})])
    assert len(compiled) == 1
    feeds = {"x": random(3, 8)}
    assert_same(ours.run(None, feeds), oracle(free_model(), feeds), atol=0.02)


def test_free_dimensions_of_a_qdq_model():
    case = CASES["Conv-0"]
    source, feeds = one_op("Conv", *case.operands, free=True, **case.arguments)
    ours = check(as_qdq(source, feeds, np.uint8, weight_axis=0), feeds, {}, tolerance=0.017)
    assert set(ours.explain().counts()) == {QNN}


def test_threads_share_a_session():
    ours = qnn_session(free_model())
    feeds = [{"x": random(1 + seed % 3, 8, seed=seed)} for seed in range(60)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda feed: ours.run(None, feed), feeds))
    assert_same(results, [ours.run(None, feed) for feed in feeds], rtol=0, atol=0)


def test_profiling_events_reach_the_file_and_the_profile(tmp_path):
    options = ort_core.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
    file = tmp_path / "events.csv"
    given = {"soc_model": "60", "profiling_level": "detailed", "profiling_file_path": str(file)}
    source, feeds = CASES["Conv-0"].build()
    ours = ort_core.InferenceSession(source, options, [(QNN, given)])
    ours.run(None, feeds)
    rows = list(csv.DictReader(file.read_text().splitlines()))
    assert {row["stage"] for row in rows} == {"finalize", "execute"}
    assert any(row["event"].startswith("y0#") for row in rows)
    timed = {row["event"] for row in rows if (row["stage"], row["unit"]) == ("execute", "us")}
    profile = json.dumps(json.loads(Path(ours.end_profiling()).read_text()))
    assert timed and all(name in profile for name in timed)


def run_script(text):
    start = "from plugins.qnn.tests.test_provider import *\n"
    done = subprocess.run(
        [sys.executable, "-c", start + text],
        capture_output=True,
        text=True,
        timeout=120,
        cwd=Path(__file__).parents[3],
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def use_in_forked_child():
    ours = qnn_session(RELU)
    ours.run(None, RELU_FEEDS)
    if not os.fork():
        for use in (lambda: ours.run(None, RELU_FEEDS), lambda: qnn_session(RELU)):
            with pytest.raises(errors.EPFail) as error:
                use()
            print(error.value, flush=True)
        os._exit(0)
    os.wait()
    ours.run(None, RELU_FEEDS)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this machine has no fork")
def test_forked_child_gets_an_error():
    assert run_script("use_in_forked_child()").count("'spawn'") == 2


def growth_in_megabytes():
    source, feeds = one_op("MatMul", random(4, 256), random(256, 256), constant=[1])
    sizes = []
    for count in (10, 100):
        for _ in range(count):
            qnn_session(source, htp_performance_mode="burst").run(None, feeds)
        gc.collect()
        sizes.append(int(Path("/proc/self/statm").read_text().split()[1]))
    return (sizes[1] - sizes[0]) * os.sysconf("SC_PAGE_SIZE") / 1e6


@pytest.mark.skipif(sys.platform != "linux", reason="this machine has no /proc")
def test_dropped_sessions_give_their_memory_back():
    assert float(run_script("print(growth_in_megabytes())").split()[-1]) < 10


def test_the_wheel_is_never_imported():
    script = "qnn_session(RELU); print('onnxruntime_qnn' in sys.modules)"
    assert run_script(script).endswith("False\n")

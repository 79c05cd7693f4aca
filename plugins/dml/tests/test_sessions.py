"""Sessions on the webgpu back end: shapes, memory, threads, limits and errors."""

import dataclasses
import gc
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import wgpu

from ort_core import errors
from ort_dml.adapters import choose_adapter
from ort_dml.options import DmlOptions
from ort_dml.webgpu import device as webgpu_device
from ort_dml.webgpu import transfers, tuning
from plugins.dml.tests.cases import NO_FALLBACK
from tests.models import assert_same, check, model, node, one_op, oracle, random, session

DML = "DmlExecutionProvider"
TOKENS = model(
    [
        node("Gather", "table ids", "embedded"),
        node("Shape", "ids", "length", start=1),
        node("Slice", "positions zero length", "used"),
        node("Add", "embedded used", "x"),
        node("MatMul", "x w", "product"),
        node("Cast", "length", "count", to=1),
        node("Sqrt", "count", "root"),
        node("Div", "product root", "scaled"),
        node("Softmax", "scaled", "y"),
    ],
    {"ids": (np.int64, ["batch", "length"])},
    "y length",
    {
        "table": random(50, 64),
        "positions": random(32, 64),
        "w": random(64, 4096),
        "zero": np.array([0]),
    },
)


def ids(*shape):
    return {"ids": np.random.default_rng(shape).integers(0, 50, shape)}


@pytest.fixture
def device(webgpu):
    options = DmlOptions.parse(webgpu[0][1])
    return webgpu_device.device_for(choose_adapter(webgpu_device.adapters(), options))


def device_bytes():
    return wgpu.diagnostics.object_counts.get_dict()["Buffer"].get("resource_mem", 0)


def test_shape_arithmetic_splits_nothing(webgpu):
    explanation = check(TOKENS, ids(2, 5), webgpu).explain()
    assert {(node.provider, node.partition) for node in explanation} == {(DML, 0)}


def test_a_new_shape_lowers_and_compiles_nothing(webgpu, device, monkeypatch):
    ours = check(TOKENS, ids(2, 5), webgpu, NO_FALLBACK)
    monkeypatch.delattr("ort_dml.webgpu.compiler.compile_graph")
    pipelines, before = len(device.pipelines), device_bytes()
    for shape in (2, 3), (3, 2), (1, 1):
        assert_same(ours.run(None, ids(*shape)), oracle(TOKENS, ids(*shape)))
    assert len(device.pipelines) == pipelines
    assert device_bytes() - before < 64 * 4096 * 4


@pytest.mark.parametrize("limit", [1 << 26, 1 << 16, 1])
def test_only_long_work_takes_several_submits(webgpu, device, monkeypatch, limit):
    chosen = dataclasses.replace(tuning.GPU, submit_steps=limit)
    monkeypatch.setattr(tuning, "tuning_for", lambda _: chosen)
    ours = check(TOKENS, ids(2, 5), webgpu, NO_FALLBACK)
    submits, submit = [], device.handle.queue.submit
    monkeypatch.setattr(device.handle.queue, "submit", lambda work: submits.append(submit(work)))
    ours.run(None, ids(2, 5))
    assert len(submits) == 1 if limit == 1 << 26 else len(submits) > 4


def test_large_values_cross_in_pieces(webgpu):
    x = random(3, 700_001)
    check(*one_op("Neg", x[:, ::-1]), webgpu, NO_FALLBACK, rtol=0, atol=0)


def test_sessions_outlive_a_lost_device(webgpu, device):
    ours = check(TOKENS, ids(2, 5), webgpu, NO_FALLBACK)
    device.handle.destroy()
    check(*one_op("Relu", random(3)), webgpu, NO_FALLBACK)
    for shape in (2, 5), (1, 3):
        assert_same(ours.run(None, ids(*shape)), oracle(TOKENS, ids(*shape)))


@pytest.mark.parametrize("method", ["write", "submit"])
def test_a_device_lost_in_a_run_fails_that_run_alone(webgpu, device, monkeypatch, method):
    ours = check(TOKENS, ids(2, 5), webgpu, NO_FALLBACK)
    handle, owner = device.handle, transfers if method == "write" else device.handle.queue
    call = getattr(owner, method)

    def losing(*arguments):
        call(*arguments)
        poller = handle._poller  # which a real loss leaves in place
        handle.destroy()
        handle._poller = poller

    monkeypatch.setattr(owner, method, losing)
    with pytest.raises(errors.EPFail, match="device is lost"):
        ours.run(None, ids(2, 5))
    monkeypatch.undo()
    assert_same(ours.run(None, ids(2, 5)), oracle(TOKENS, ids(2, 5)))


def test_a_session_that_never_ran_leaves_no_buffers(webgpu):
    def live_buffers():
        gc.collect()
        return wgpu.diagnostics.wgpu_native_counts.get_dict()["Buffer"]["count"]

    check(*one_op("Relu", random(3)), webgpu)  # which frees what earlier tests left
    before = live_buffers()
    session(one_op("MatMul", random(1, 64), random(64, 64), constant=[1])[0], webgpu)
    assert live_buffers() == before


def test_device_memory_is_freed_with_the_session(webgpu):
    gc.collect()
    before = device_bytes()
    gc.disable()
    try:
        ours = check(TOKENS, ids(2, 5), webgpu)
        assert device_bytes() - before > 64 * 4096 * 4
        del ours
        assert device_bytes() == before
    finally:
        gc.enable()


def test_threads_share_a_session_across_more_shapes_than_it_keeps(webgpu):
    ours = session(TOKENS, webgpu, NO_FALLBACK)
    feeds = [ids(batch, length) for batch in (1, 2) for length in range(1, 12)]
    expected = [oracle(TOKENS, feed) for feed in feeds]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda feed: ours.run(None, feed), feeds * 3))
    assert_same(results, expected * 3)


def run_script(webgpu, body, first=""):
    start = f"""
import numpy as np
from tests.models import one_op, session
source, feeds = one_op("Neg", np.float32([1, 2]))
providers = {webgpu}
ours = session(source, providers)
"""
    command = [sys.executable, "-c", first + start + body]
    return subprocess.run(
        command, stdout=subprocess.PIPE, text=True, timeout=120, check=True
    ).stdout


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this machine cannot fork")
def test_a_forked_child_gets_errors_and_exits_cleanly(webgpu):
    body = """
import os, sys
from ort_core.errors import EPFail
from ort_dml.webgpu import device
with device._creation_lock:  # as if another thread were starting a session
    child = os.fork()
    if not child:
        for use in lambda: ours.run(None, feeds), lambda: session(source, providers):
            try:
                use()
            except EPFail as error:
                print("'spawn'" in str(error))
        sys.exit()
print(os.waitpid(child, 0)[1], *ours.run(None, feeds))
"""
    assert run_script(webgpu, body) == "True\nTrue\n0 [-1. -2.]\n"


@pytest.mark.parametrize("is_early", [True, False])
def test_greenlets_and_their_thread_pool_share_a_session(webgpu, is_early):
    patch = "import gevent.monkey; gevent.monkey.patch_all()\n"
    body = """
runs = [start(ours.run, None, feeds) for start in (gevent.spawn, gevent.get_hub().threadpool.spawn)]
print(*(run.get()[0] for run in runs))
"""
    printed = run_script(webgpu, body, patch) if is_early else run_script(webgpu, patch + body)
    assert printed == "[-1. -2.] [-1. -2.]\n"


def test_an_empty_batch(webgpu):
    outputs = session(TOKENS, webgpu, NO_FALLBACK).run(None, ids(0, 3))
    assert_same(outputs, [np.empty((0, 3, 4096), np.float32), np.array([3])])


def test_a_parameter_that_the_device_computes_starts_a_new_partition(webgpu):
    nodes = [
        node("Abs", "n", "a"),
        node("Cast", "a", "end", to=7),
        node("Slice", "x zero end", "y"),
    ]
    feeds = {"x": random(9, 2), "n": np.float32([-4])}
    source = model(nodes, feeds, "y", {"zero": np.array([0])})
    ours = check(source, feeds, webgpu, NO_FALLBACK)
    feeds["n"] = np.float32([7])
    assert_same(ours.run(None, feeds), oracle(source, feeds))


def test_refused_nodes_run_on_the_cpu(webgpu):
    nodes = [node("Relu", "x", "r"), node("NonZero", "r", "n"), node("Cast", "n", "y", to=1)]
    feeds = {"x": random(4, 5)}
    explanation = check(model(nodes, feeds, "y"), feeds, webgpu).explain()
    assert [node.provider for node in explanation] == [DML, "CPUExecutionProvider", DML]
    assert explanation["n"].refusals[DML] == "no builder for NonZero"


def test_bad_input_is_named_and_does_no_harm(webgpu):
    ours = session(TOKENS, webgpu, NO_FALLBACK)
    with pytest.raises(errors.InvalidArgument, match=r"'x'.* fused .* index 50 is out of bounds"):
        ours.run(None, {"ids": np.array([[3, 50]])})
    with pytest.raises(errors.Fail, match=r"'x' \(Add\).* 40 and 32 do not broadcast"):
        ours.run(None, ids(1, 40))
    assert_same(ours.run(None, ids(1, 2)), oracle(TOKENS, ids(1, 2)))


@pytest.mark.parametrize(("op_type", "to"), [("Gather", 6), ("GatherElements", 7), ("GatherND", 7)])
def test_indices_computed_on_the_device_are_checked(webgpu, op_type, to):
    nodes = [
        node("Cast", "x", "i", to=to),
        node("Transpose", "i", "rows"),
        node(op_type, "table rows", "y"),
    ]
    feeds = {"x": np.float32([[4, -5, 0], [1, 2, 0]])}
    source = model(nodes, feeds, "y i", {"table": random(5, 3)})
    ours = check(source, feeds, webgpu, NO_FALLBACK)
    for index in (5, -6):
        shown = "" if op_type == "GatherND" else f" {index}"
        with pytest.raises(errors.InvalidArgument, match=rf"'y'.* index{shown} is out of bounds"):
            ours.run(None, {"x": np.float32([[0, index, 0], [0, 0, 0]])})
    assert_same(ours.run(None, feeds), oracle(source, feeds))


def test_a_run_with_a_fractional_power_of_an_integer_goes_to_the_cpu(webgpu):
    source, feeds = one_op("Pow", np.int32([3, 2**30 + 1]), np.float32([19, 1]))
    ours = check(source, feeds, webgpu, NO_FALLBACK)
    feeds = one_op("Pow", np.int32([49, 2**20]), np.float32([0.5, 1.5]))[1]
    assert session(source, webgpu).run(None, feeds)[0].tolist() == [7, 2**30]
    with pytest.raises(errors.Fail, match="exponent is not whole"):
        ours.run(None, feeds)


def test_a_tensor_past_the_binding_limit_runs_on_the_cpu(webgpu, device, monkeypatch, capfd):
    monkeypatch.setattr(device, "binding_limit", 1 << 19)
    large = random(512, 512)
    for case in one_op("Relu", large), one_op("MatMul", large[:1], large, constant=[1], free=True):
        assert "binding limit" in check(*case, webgpu, atol=1e-4).explain()["y0"].refusals[DML]
    source, feeds = one_op("Relu", large, free=True)
    check(source, feeds, webgpu)
    assert "binding limit is 0.5 MiB. CPUExecutionProvider took over" in capfd.readouterr().err
    with pytest.raises(errors.Fail, match=r"needs 1\.0 MiB.* binding limit is 0\.5 MiB"):
        session(source, webgpu, NO_FALLBACK).run(None, feeds)


def test_more_workgroups_than_one_dimension_takes(webgpu):
    check(*one_op("Neg", random(32768 * 64 + 9, dtype=np.int8)), webgpu, NO_FALLBACK)


def test_a_loop_that_a_software_adapter_would_cut_short_is_never_wrong(webgpu):
    check(*one_op("CumSum", np.ones(70000, np.int32), np.array(0), constant=[1]), webgpu)


def test_context_model_with_free_shapes(webgpu, tmp_path):
    path = tmp_path / "tokens_ctx.onnx"
    session(TOKENS, webgpu, {"ep.context_enable": 1, "ep.context_file_path": path})
    assert b"EPContext" in path.read_bytes()
    loaded = session(path, webgpu, NO_FALLBACK)
    for shape in (1, 3), (2, 7):
        assert_same(loaded.run(None, ids(*shape)), oracle(TOKENS, ids(*shape)))


def test_the_provider_kit(webgpu, tmp_path):
    options = [f"--ort-option={name}={value}" for name, value in webgpu[0][1].items()]
    command = [sys.executable, "-m", "pytest", "--ort-provider=dml", "--ort-only", *options]
    chosen = "conv_with_strides or test_transpose_default or threads or context_round_trip"
    subprocess.run([*command, "--ort-report=report.json", "-k", chosen], cwd=tmp_path, check=True)
    report = json.loads((tmp_path / "report.json").read_text())
    assert len(report) == 4 and {test["outcome"] for test in report.values()} == {"passed"}

"""Sessions in unkind processes, and the memory that they take and give back."""

import gc
import os
import subprocess
import sys
import textwrap
import tracemalloc
import weakref
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
import pytest

import ort_core as ort
from ort_core.session import releasing
from tests.models import assert_same, graph, model, node, oracle, random, session

F = np.float32
MB = 1 << 20
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="this machine has no /proc")
PRELUDE = """
import faulthandler, os, sys, threading, time
import numpy as np, ort_core as ort
faulthandler.dump_traceback_later(200, exit=True)

def load(path="m.onnx", threads=2, **options):
    providers = [("CPUExecutionProvider", options)]
    return ort.InferenceSession(path, ort.SessionOptions(intra_op_num_threads=threads), providers)
"""


def layers(width, count):
    nodes = [node("MatMul", [f"v{n}", f"w{n}"], f"v{n + 1}") for n in range(count)]
    weights = {f"w{n}": random(width, width, seed=n) / F(width**0.5) for n in range(count)}
    return model(nodes, {"v0": (F, ["n", width])}, f"v{count}", weights)


def in_a_process(folder, source, script, **environment):
    (folder / "m.onnx").write_bytes(source)
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script)]
    subprocess.run(command, cwd=folder, env=os.environ | environment, check=True)


@contextmanager
def traced():
    """Gives a function for the bytes that are held, and their peak. NumPy reports its arrays."""
    tracemalloc.start()
    try:
        yield tracemalloc.get_traced_memory
    finally:
        tracemalloc.stop()


def broadcasting(weights):
    """The usual code is for operands with as many rows."""
    nodes = [node("MatMul", "a w", "p"), node("Add", "p b", "y")]
    inputs = {"a": (F, ["n", len(weights)]), "b": (F, ["m", weights.shape[1]])}
    return model(nodes, inputs, "y", {"w": weights})


@pytest.mark.parametrize("codegen", ["0", "1"])
def test_numpys_error_state_changes_nothing(codegen):
    weights = random(128, 128)
    weights[0, :4] = 1e-6, 1e-42, 3e38, 0
    feeds = {"a": np.ones((3, 128), F), "b": np.full((1, 128), 1e-50).tolist()}
    expected = oracle(broadcasting(weights), feeds | {"b": np.zeros((1, 128), F)})
    with np.errstate(all="raise"):
        ours = session(broadcasting(weights), [("CPUExecutionProvider", {"codegen": codegen})])
        actual = ours.run(None, feeds)
    assert_same(actual, expected)


@needs_linux
def test_runs_work_alone_if_no_thread_can_start(tmp_path):
    chain = [node("Mul", "x x", "a"), node("Add", "a x", "b"), node("Mul", "b a", "y")]
    script = """
        import resource
        generated, on_arrays, feeds = load(), load(codegen="0"), {"x": np.full(1 << 21, 2, "f4")}
        import ort_core.session.background
        if os.getuid() == 0:
            os.setuid(54321)  # the limit does not bind root
        resource.setrlimit(resource.RLIMIT_NPROC, (1, 1))
        for session in generated, on_arrays:
            assert (session.run(None, feeds)[0] == 24).all()
            assert (session.run_async(None, feeds).result()[0] == 24).all()
    """
    in_a_process(tmp_path, model(chain, {"x": (F, ["n"])}, "y"), script)


def test_gevent_may_patch_threads_between_two_models(tmp_path):
    (tmp_path / "other.onnx").write_bytes(layers(100, 1))
    script = """
        first = load()
        first.run(None, {"v0": np.ones((500, 64), "f4")})
        import gevent.monkey
        gevent.monkey.patch_all()
        run = lambda: load("other.onnx").run(None, {"v0": np.ones((500, 100), "f4")})[0].shape
        assert [job.get() for job in [gevent.spawn(run), gevent.spawn(run)]] == [(500, 100)] * 2
    """
    in_a_process(tmp_path, layers(64, 1), script)


@needs_linux
def test_a_child_works_whenever_it_was_forked(tmp_path):
    """Meanwhile a thread imports, loads, runs, and compiles in a run."""
    script = """
        def work():
            session = load()
            for rows in 300, 1:
                feeds = {"a": np.ones((300, 64), "f4"), "b": np.ones((rows, 64), "f4")}
                assert (session.run(None, feeds)[0] == 65).all()

        (worker := threading.Thread(target=work)).start()
        children = []
        while worker.is_alive() and len(children) < 4:
            time.sleep(0.01)
            if not (child := os.fork()):
                import signal
                signal.alarm(200)
                work()
                os._exit(0)
            children.append(child)
        assert not any(os.waitpid(child, 0)[1] for child in children)
    """
    in_a_process(tmp_path, broadcasting(np.ones((64, 64), F)), script)


@needs_linux
def test_sessions_take_few_mappings_and_free_them(tmp_path):
    script = """
        import gc
        mappings = lambda: len(open("/proc/self/maps").readlines())
        load(), load()
        before, descriptors = mappings(), len(os.listdir("/proc/self/fd"))
        sessions = [load() for _ in range(200)]
        assert all(s.run(None, {"v0": np.ones((1, 8), "f4")})[0].any() for s in sessions)
        assert mappings() - before < 3 * 200 and len(os.listdir("/proc/self/fd")) <= descriptors
        sessions.clear()
        gc.collect()
        assert mappings() - before < 50
    """
    cache = {"ORT_CORE_CACHE": "1", "ORT_CORE_CACHE_DIR": str(tmp_path / "cache")}
    in_a_process(tmp_path, layers(8, 2), script, **cache)


def test_a_dropped_session_is_freed_without_the_collector():
    ours = session(layers(64, 2))
    ours.run(None, {"v0": random(300, 64)})
    program = weakref.ref(ours._program)
    gc.collect()
    gc.disable()
    try:
        del ours
        assert program() is None
    finally:
        gc.enable()


def test_regions_share_their_memory():
    """Each value takes 1 MB, and few are needed at a time."""
    nodes = []
    for n in range(12):
        branches = {
            name: graph([node(op_type, f"v{n}", f"{name}{n}")], {}, f"{name}{n}")
            for name, op_type in [("then_branch", "Tanh"), ("else_branch", "Relu")]
        }
        nodes += node("If", "flag", f"u{n}", **branches), node("Neg", f"u{n}", f"v{n + 1}")
    ours = session(model(nodes, {"v0": (F, ["n", 512]), "flag": (bool, [])}, "v12"))
    feeds = {"v0": random(512, 512), "flag": np.array(True)}
    with traced() as memory:
        ours.run(None, feeds)
        assert memory()[1] < 6 * MB


@pytest.mark.parametrize("way", ["arena off", "shrinkage", "neither"])
def test_memory_can_be_given_back_after_a_large_run(way):
    options, run_options = ort.SessionOptions(), ort.RunOptions()
    options.enable_cpu_mem_arena = way != "arena off"
    if way == "shrinkage":
        run_options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
    ours, feeds = ort.InferenceSession(layers(32, 2), options), {"v0": random(250_000, 32)}
    with traced() as memory:
        ours.run(None, feeds, run_options)
        assert (memory()[0] < MB) == (way != "neither")


@needs_linux
def test_a_large_model_holds_its_weights_once(tmp_path):
    (tmp_path / "small.onnx").write_bytes(layers(8, 1))
    script = """
        import psutil
        load("small.onnx")
        before, session = psutil.Process().memory_info().rss, load()
        session.run(None, {"v0": np.ones((1, 2048), "f4")})
        assert 64 < (held := (psutil.Process().memory_info().rss - before) >> 20) < 96, held
    """
    in_a_process(tmp_path, layers(2048, 4), script)


@pytest.mark.parametrize("source", ["bytes", "file", "cache", "deleted", "overwritten"])
def test_released_weights_come_back_for_a_run_that_compiles(tmp_path, monkeypatch, source):
    monkeypatch.setattr(releasing, "LARGE", 0)
    monkeypatch.setattr("ort_core.cache.start_up.WORTH_CACHING", 0)
    monkeypatch.setattr("ort_core.cache.software._STARTED", 2**40)
    monkeypatch.setenv("ORT_CORE_CACHE", str(int(source == "cache")))
    content, path = broadcasting(random(48, 40)), tmp_path / "m.onnx"
    has_side_file = source == "deleted"
    onnx.save(onnx.load_from_string(content), path, save_as_external_data=has_side_file)
    ours = session(content if source == "bytes" else path)
    if source == "overwritten":
        path.write_bytes(broadcasting(random(48, 41)))
    elif source != "file":
        for file in filter(Path.is_file, tmp_path.iterdir()):
            file.unlink()
    usual, rare = ({"a": random(5, 48), "b": random(rows, 40)} for rows in (5, 1))
    if source == "overwritten" or (source == "deleted" and sys.platform == "win32"):
        with pytest.raises(ort.Fail, match="has changed or gone"):
            ours.run(None, rare)
    else:
        assert_same(ours.run(None, rare), oracle(content, rare))
    assert_same(ours.run(None, usual), oracle(content, usual))

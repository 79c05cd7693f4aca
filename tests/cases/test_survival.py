"""A session stays right through bad runs, threads, forks, signals and many shapes."""

import gc
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from ort_core.errors import SESSION_ERRORS, Fail, InvalidArgument
from tests.cases.text_models import from_text, residual_block, softmax
from tests.models import assert_same, one_op, random, session

ROOT = Path(__file__).parents[2]
needs_posix = pytest.mark.skipif(os.name != "posix", reason="this machine is not POSIX")
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="this machine is not Linux")


@pytest.mark.parametrize("index", [10, -11, 2**32 + 1])
def test_an_index_out_of_range_is_refused(index):
    table, ids = random(10, 4), np.int64([9, -10])
    ours = session(from_text("y = Gather(table, ids)", {"ids": ids}, "y", {"table": table}))
    with pytest.raises(InvalidArgument, match=r"ind(ex|ices).*(range|bounds)"):
        ours.run(None, {"ids": np.int64([0, index])})
    assert_same(ours.run(None, {"ids": ids}), [table[ids]])


@pytest.mark.parametrize("text", ["y = Add(a, b)", "y = MatMul(a, b)", "y = Concat<axis=0>(a, b)"])
def test_shapes_that_disagree_are_refused(text):
    good = {"a": random(3, 3), "b": random(3, 3)}
    ours = session(from_text(text, good))
    before = ours.run(None, good)
    with pytest.raises((Fail, InvalidArgument)):
        ours.run(None, good | {"b": random(5, 5)})
    assert_same(ours.run(None, good), before)


def test_a_model_compiled_for_an_accelerator_is_named_as_such():
    attributes = {"embed_mode": 1, "ep_cache_context": "blob", "source": "QNNExecutionProvider"}
    with pytest.raises(SESSION_ERRORS, match="EPContext"):
        session(one_op("EPContext", random(2), domain="com.microsoft", **attributes)[0])


def test_threads_that_start_together_get_their_own_answers():
    source, expected = residual_block(128)
    ours, start = session(source), threading.Barrier(8)

    def work(thread):
        inputs = [random(rows, 128, seed=thread) for rows in (64, 1 + thread, 64, 33) * 10]
        start.wait()
        return [(x, ours.run(None, {"x": x})) for x in inputs]

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as threads:
            results = [pair for pairs in threads.map(work, range(8)) for pair in pairs]
    finally:
        sys.setswitchinterval(interval)
    for x, outputs in results:
        assert_same(outputs, expected(x))


def test_outputs_outlive_later_runs_and_the_session():
    source, expected = residual_block(64)
    ours = session(source)
    inputs = [random(n, 64, seed=i) for i, n in enumerate([8, 8, 200, 3] * 3)]
    results = [ours.run(None, {"x": x}) for x in inputs]
    del ours
    gc.collect()
    session(source).run(None, {"x": random(200, 64)})
    assert_same(results, list(map(expected, inputs)))


@pytest.mark.parametrize("output", "abc")
def test_inputs_are_never_modified(output):
    x, update = random(4, 8), random(1, 8)
    a, b = np.maximum(x, 0).reshape(1, 32) * 2, np.concatenate([update, x[1:]])
    text = "v = Flatten<axis=0>(x) r = Relu(v) a = Add(r, r) b = ScatterND(x, i, u) c = Softmax(x)"
    feeds = {"x": x.copy(), "u": update.copy()}
    ours = session(from_text(text, feeds, output, {"i": np.int64([[0]])}))
    assert_same(ours.run(None, feeds), [{"a": a, "b": b, "c": softmax(x)}[output]])
    assert_same(list(feeds.values()), [x, update], rtol=0, atol=0)


def test_a_chain_of_ten_thousand_nodes():
    x = np.arange(-4, 4, dtype=np.float32)
    links = (f"t{i + 1} = Add(t{i}, one) t{i + 2} = Abs(t{i + 1})" for i in range(0, 10_000, 2))
    source = from_text(" ".join(links), {"t0": x}, "t10000", {"one": np.float32(1)})
    assert_same(session(source).run(None, {"t0": x}), [np.abs(x + 1) + 4999], rtol=0, atol=0)


def test_hundreds_of_inputs_and_outputs():
    feeds = {f"x{i}": random(2, seed=i) for i in range(300)}
    text = " ".join(f"y{i} = Neg(x{i})" for i in range(300)) + " z = Unique(x0) w = Neg(z)"
    source = from_text(
        text, feeds, [*(f"y{i}" for i in reversed(range(300))), "w", "x0"], free=False
    )
    expected = [*(-x for x in reversed(feeds.values())), -np.unique(feeds["x0"]), feeds["x0"]]
    assert_same(session(source).run(None, feeds), expected)


def test_one_node_with_hundreds_of_outputs():
    words = np.array([f"word {i}" for i in range(300)], object)
    source, feeds = one_op("Split", words, outputs=300, num_outputs=300)
    assert_same(session(source).run(None, feeds), np.split(words, 300))


def command(scenario):
    return [sys.executable, "-m", "tests.cases.scenarios", scenario]


@pytest.mark.parametrize(
    "scenario",
    [
        pytest.param("many_shapes", marks=needs_posix),
        pytest.param("many_sessions", marks=needs_posix),
        pytest.param("fork", marks=needs_posix),
        pytest.param("absurd_allocation", marks=needs_linux),
    ],
)
def test_in_a_process_of_its_own(scenario):
    subprocess.run(command(scenario), cwd=ROOT, check=True, timeout=240)


@needs_posix
@pytest.mark.parametrize("scenario", ["endless_loop", "long_chain"])
def test_ctrl_c_stops_a_long_run_and_the_session_still_works(scenario):
    with subprocess.Popen(command(scenario), cwd=ROOT, stdout=subprocess.PIPE, text=True) as child:
        try:
            assert child.stdout.readline() == "running\n"
            time.sleep(0.5)
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=60) == ("interrupted, and still right\n", None)
        finally:
            child.kill()

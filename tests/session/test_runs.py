"""Stopping a run, running in the background, and profiling."""

import asyncio
import gc
import json
import queue
import threading
from pathlib import Path

import numpy as np
import pytest

import ort_core as ort
from ort_core.provider import current_run
from tests.models import assert_same, graph, model, node, random, session
from tests.toy_provider import relu, toy_provider

X = random(4, 8)
MODEL = model(
    [node("Relu", "x", "first"), node("MatMul", "first w", "second"), node("Neg", "second", "y")],
    {"x": X},
    "y",
    {"w": np.eye(8, dtype=np.float32)},
)
EXPECTED = [-relu(X)]
WAIT = 60  # seconds; only a failing test waits this long


def test_terminate_stops_a_long_run_and_the_session_still_works():
    body = graph(
        [node("Identity", "go", "again"), node("Sin", "old", "new")],
        {"i": np.int64(0), "go": np.True_, "old": X},
        {"again": np.True_, "new": X},
    )
    loop = node("Loop", ["count", "", "x"], "y", body=body)
    runner = session(model([loop], {"count": np.int64(0), "x": X}, "y"))
    options = ort.RunOptions()
    threading.Timer(0.1, setattr, (options, "terminate", True)).start()
    for count in 2**60, 1:
        with pytest.raises(ort.Fail, match="terminate"):
            runner.run(None, {"count": np.array(count), "x": X}, options)
    options.terminate = False
    assert_same(runner.run(None, {"count": np.array(1), "x": X}, options), [np.sin(X)])


def test_a_provider_sees_the_config_entries_of_its_own_run():
    seen, options = [], ort.RunOptions()
    options.add_run_config_entry("toy.mode", "burst")
    with toy_provider({"Relu": lambda x: seen.append(current_run()) or relu(x)}) as toy:
        runner = session(MODEL, [toy])
    runner.run(None, {"x": X}, options)
    runner.run(None, {"x": X})
    assert (seen[0].config, seen[1]) == ({"toy.mode": "burst"}, None)
    assert options.get_run_config_entry("toy.mode") == "burst"


def test_run_async_calls_back_from_another_thread():
    runner, calls = session(MODEL), queue.Queue()

    def callback(*arguments):
        calls.put((*arguments, threading.current_thread()))

    runner.run_async(None, {"x": X}, callback, "mine")
    outputs, user_data, error, thread = calls.get(timeout=WAIT)
    assert_same(outputs, EXPECTED)
    assert (user_data, error) == ("mine", "")
    assert thread is not threading.current_thread()
    future = runner.run_async(None, {"x": X[0]}, callback, None)
    outputs, _, error, _ = calls.get(timeout=WAIT)
    assert outputs == []
    assert "'x' has rank 1" in error
    assert isinstance(future.exception(WAIT), ort.InvalidArgument)


def test_run_async_can_be_awaited():
    async def both(runner):
        futures = (runner.run_async(None, {"x": x}) for x in (X, -X))
        return await asyncio.gather(*map(asyncio.wrap_future, futures))

    assert_same(asyncio.run(both(session(MODEL))), [EXPECTED, [-relu(-X)]])


def test_a_failing_callback_is_not_silent(monkeypatch):
    failures = []
    monkeypatch.setattr(threading, "excepthook", failures.append)
    session(MODEL).run_async(None, {"x": X}, lambda *_: 1 / 0).result(WAIT)
    assert [failure.exc_type for failure in failures] == [ZeroDivisionError]


def profiled(folder, providers=None):
    options = ort.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(folder / "trace")
    return ort.InferenceSession(MODEL, options, providers)


def test_the_profile_is_a_chrome_trace_with_each_nodes_provider(tmp_path):
    with toy_provider({"Relu": relu}) as toy:
        runner = profiled(tmp_path, [toy])
    for _ in range(2):
        assert_same(runner.run(None, {"x": X}), EXPECTED)
    path = Path(runner.end_profiling())
    events = json.loads(path.read_text())
    assert path.parent == tmp_path
    assert all(event.keys() >= {"name", "ph", "pid", "tid", "ts", "dur"} for event in events)
    nodes = [event for event in events if event["cat"] == "Node"]
    providers = {event["args"]["node"]: event["args"]["provider"] for event in nodes}
    assert providers == {placement.name: placement.provider for placement in runner.explain()}
    assert providers["first"] == toy
    runs = [event for event in events if event["name"] == "model_run"]
    steps = [event for event in nodes if event["name"] == "first_kernel_time"]
    for run, step in zip(runs, steps, strict=True):
        assert run["ts"] <= step["ts"] < step["ts"] + step["dur"] <= run["ts"] + run["dur"]
    assert len(runs) == 2
    assert runner.end_profiling() == session(MODEL).end_profiling() == ""


def test_dropped_sessions_write_a_profile_each(tmp_path):
    for _ in range(2):
        profiled(tmp_path).run(None, {"x": X})
    gc.collect()
    assert len(list(tmp_path.glob("trace_*.json"))) == 2

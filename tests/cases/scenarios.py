"""What test_survival.py runs in a process of its own: `python -m tests.cases.scenarios NAME`."""

import gc
import multiprocessing
import resource
import signal
import sys

import numpy as np
import pytest

import ort_core
from benchmarks.engines import peak_megabytes
from ort_core.errors import RuntimeException
from tests.cases.text_models import from_text, residual_block
from tests.models import assert_same, random, session

GROWTH_LIMIT = 64  # MB, where each step uses about 1


def with_two_threads(source):
    options = ort_core.SessionOptions()
    options.intra_op_num_threads = 2
    return ort_core.InferenceSession(source, options)


def assert_flat_memory(step, arguments):
    for count, argument in enumerate(arguments):
        step(argument)
        if count % 10 == 0:
            gc.collect()
        if count == 10:
            before = peak_megabytes()
    assert peak_megabytes() - before < GROWTH_LIMIT


def many_shapes():
    source, expected = residual_block(64)
    ours, x = session(source), random(4096, 64)
    (y,) = expected(x)

    def step(rows):
        assert_same(ours.run(None, {"x": x[:rows]})[0][-9:], y[:rows][-9:])

    assert_flat_memory(step, [4096, *np.random.default_rng(0).permutation(299) + 3797])


def many_sessions():
    def step(seed):
        source, expected = residual_block(512, seed)
        assert_same(session(source).run(None, {"x": random(2, 512)}), expected(random(2, 512)))

    assert_flat_memory(step, range(100))


def fork():
    source, expected = residual_block(256)
    inherited, x = with_two_threads(source), random(512, 256)
    y = expected(x)

    def use():
        for ours in (inherited, with_two_threads(source)):
            assert_same(ours.run(None, {"x": x}), y)

    use()
    child = multiprocessing.get_context("fork").Process(target=use, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0
    use()


def absurd_allocation():
    """Four terabytes, as an output and between nodes, in a process that may map 8 GiB."""
    small = {"s": np.int64([2, 3])}
    filled = with_two_threads(from_text("y = ConstantOfShape(s)", small, free=False))
    vectors = {"a": random(2, 1), "b": random(1, 3)}
    outer = with_two_threads(from_text("p = Add(a, b) y = MatMul(p, p)", vectors))
    resource.setrlimit(resource.RLIMIT_AS, (8 << 30, 8 << 30))
    with pytest.raises(RuntimeException, match="memory"):
        filled.run(None, {"s": np.int64([2**20, 2**20])})
    with pytest.raises(RuntimeException, match="memory"):
        outer.run(None, {"a": random(2**20, 1), "b": random(1, 2**20)})
    assert_same(filled.run(None, small), [np.zeros((2, 3), np.float32)])
    a, b = random(2, 1), random(1, 2)
    assert_same(outer.run(None, {"a": a, "b": b}), [(a + b) @ (a + b)])


def await_interrupt(source, short, long):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    ours = with_two_threads(source)
    before = ours.run(None, short)
    with pytest.raises(KeyboardInterrupt):
        print("running", flush=True)
        ours.run(None, long)
    assert_same(ours.run(None, short), before)
    print("interrupted, and still right")


def endless_loop():
    body = "step (int64 i, bool go, float[4] v) => (bool on, float[4] w)"
    text = f"y = Loop(count, , x) <body = {body} {{on = Identity(go) w = Cos(v)}}>"
    feeds = {"count": np.array(3, np.int64), "x": random(4)}
    await_interrupt(from_text(text, feeds), feeds, feeds | {"count": np.array(2**62, np.int64)})


def long_chain():
    """No control flow, and 140 teraflops."""
    links = (f"p{i} = MatMul(t{i}, t0) t{i + 1} = Tanh(p{i})" for i in range(1000))
    short = {"t0": random(2, 2)}
    await_interrupt(from_text(" ".join(links), short, "t1000"), short, {"t0": random(4096, 4096)})


if __name__ == "__main__":
    globals()[sys.argv[1]]()

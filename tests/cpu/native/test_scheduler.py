"""Sharing steps between many more threads than there are cores."""

from unittest import mock

import numpy as np
import pytest

import ort_core
from ort_cpu.runtime.layout import LOOK_CYCLES
from ort_cpu.runtime.scheduler import sharing
from ort_cpu.runtime.thread_pool import ThreadPool
from tests.cpu.native.harness import check_native, native_session, steps_of
from tests.models import model, node, one_op, random

STEPS = 12
# Each step reads what other threads wrote in the last, so an item that is late or lost shows.
CHAIN = model(
    [
        part
        for n in range(STEPS)
        for part in (
            node("Gather", [f"v{n}", "order"], f"g{n}"),
            node("CumSum", [f"g{n}", "axis"], f"v{n + 1}"),
        )
    ],
    {"v0": (np.int64, ["rows", 64]), "order": (np.int64, ["rows"])},
    f"v{STEPS}",
    {"axis": np.int64(1)},
)


def check_chain(session, rng):
    rows = int(rng.choice([1, 17, 60, 300, 1500]))
    x, order = rng.integers(-9, 9, (rows, 64)), rng.permutation(rows)
    (y,) = session.run(None, {"v0": x, "order": order})
    for _ in range(STEPS):
        x = x[order].cumsum(1)
    np.testing.assert_array_equal(y, x)


@pytest.mark.parametrize(("threads", "spinning"), [(3, "1"), (16, "1"), (16, "0"), (70, "0")])
def test_every_item_runs_before_the_next_step(threads, spinning):
    session = native_session(
        CHAIN, threads=threads, **{"session.intra_op.allow_spinning": spinning}
    )
    rng = np.random.default_rng(threads)
    for _ in range(20):
        check_chain(session, rng)
    with pytest.raises(ort_core.InvalidArgument, match="out of range"):
        session.run(None, {"v0": np.ones((900, 64), np.int64), "order": np.arange(1, 901)})
    check_chain(session, rng)


def test_a_run_does_the_share_of_workers_that_never_come():
    with mock.patch.object(ThreadPool, "wake"):
        session = native_session(CHAIN, threads=41)
        for seed in range(8):
            check_chain(session, np.random.default_rng(seed))


def branches(count):
    """Lookups that do not depend on each other, and then steps that reuse their memory."""
    nodes = [node("Gather", ["x", f"i{n}"], f"g{n}", name=f"lookup{n}") for n in range(count)]
    nodes += [node("CumSum", [f"g{n}", "axis"], f"c{n}") for n in range(count)]
    nodes += [node("CumSum", [f"c{n}", "axis"], f"d{n}") for n in range(count)]
    nodes.append(node("Concat", [f"d{n}" for n in range(count)], "y", axis=0))
    indices = {f"i{n}": (np.int64, [f"rows{n}"]) for n in range(count)}
    return model(nodes, {"x": (np.int64, [50, 64]), **indices}, "y", {"axis": np.int64(1)})


@pytest.mark.parametrize("threads", [2, 16])
def test_independent_steps_share_their_threads(threads):
    session, rng = native_session(branches(11), threads=threads), np.random.default_rng(threads)
    for _ in range(30):
        x = rng.integers(-9, 9, (50, 64))
        indices = [rng.integers(0, 50, rng.choice([0, 1, 70, 150, 400])) for _ in range(11)]
        feeds = {"x": x} | {f"i{n}": rows for n, rows in enumerate(indices)}
        expected = x[np.concatenate(indices)].cumsum(1).cumsum(1)
        np.testing.assert_array_equal(session.run(None, feeds)[0], expected)
    for wrong in range(11):
        feeds |= {f"i{n}": np.full(300, 50 * (n == wrong)) for n in range(11)}
        with pytest.raises(ort_core.InvalidArgument, match=f"'lookup{wrong}'"):
            session.run(None, feeds)


@pytest.mark.parametrize("cycles", [3_000, 50_000, 1_000_000, 10**8])
def test_the_tickets_that_are_read_grow_no_faster_than_the_threads(cycles):
    for threads in (2, 16, 256):
        sharers, looks = sharing(10_000, cycles, threads, min)
        assert 1 <= looks < sharers <= threads
        assert sharers * looks <= threads + cycles // LOOK_CYCLES


@pytest.mark.parametrize(
    "case",
    [
        one_op("Transpose", random(2, 2051, 21), perm=[0, 2, 1]),
        one_op("Transpose", random(1027, 70, dtype=np.uint8)),
        one_op("MaxPool", random(1, 32, 4, 301), kernel_shape=[3, 3], free=True),
        one_op("MatMul", random(900, 128), random(128, 700) / 9, constant=[1], free=True),
    ],
    ids=["transposition", "narrow transposition", "stencil", "product"],
)
def test_steps_with_few_rows_are_divided_for_many_threads(case):
    check_native(*case, threads=16)


@pytest.mark.parametrize(
    ("op_type", "attributes"),
    [
        ("ReduceSum", {}),
        ("ReduceMax", {}),
        ("ReduceLogSumExp", {}),
        ("ArgMin", {"axis": 1}),
        ("LogSoftmax", {"axis": 1}),
        ("MeanVarianceNormalization", {"axes": [1]}),
    ],
)
def test_many_threads_divide_a_long_reduction(op_type, attributes):
    x = random(2, 3001, 70) + np.float32(1)
    axes = [np.int64([1])] * (not attributes)
    source, feeds = one_op(op_type, x, *axes, constant=[1] * len(axes), **attributes)
    session = check_native(source, feeds, threads=16, rtol=1e-4, atol=1e-4)
    assert len(steps_of(session, feeds)) > len(steps_of(native_session(source, threads=1), feeds))

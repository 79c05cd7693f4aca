"""How a program is put together and run: fusion, shapes, threads and memory."""

import pickle
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import ml_dtypes
import numpy as np
import pytest

import ort_core
from ort_cpu.codegen import jit
from ort_cpu.lowering import prefault
from ort_cpu.runtime.memory import WeightStore
from ort_cpu.runtime.thread_pool import shared_pool
from tests.cpu.native.harness import (
    check_native,
    guard_pages,
    native_session,
    on_array_tier,
    steps_of,
)
from tests.models import assert_same, model, node, one_op, oracle, random

FREE = (np.float32, [None, None, 32])
LAYER = model(
    [
        node("MatMul", "x w", "p"),
        node("Add", "p b", "q"),
        node("Gelu", "q", "g"),
        node("MatMul", "g v", "r"),
        node("Add", "r x", "s"),
        node("ReduceMean", "s last", "mean"),
        node("Sub", "s mean", "centred"),
        node("Pow", "centred two", "squares"),
        node("ReduceMean", "squares last", "variance"),
        node("Sqrt", "variance", "deviation"),
        node("Div", "centred deviation", "y"),
    ],
    {"x": FREE},
    "y",
    {
        "w": random(32, 96) / 6,
        "b": random(96),
        "v": random(96, 32) / 9,
        "last": [-1],
        "two": np.float32(2),
    },
)


def test_a_layer_is_two_products_and_one_loop():
    feed = {"x": random(2, 7, 32)}
    assert steps_of(check_native(LAYER, feed), feed) == ["MatMul", "MatMul", "Div"]


def test_a_new_shape_compiles_nothing():
    session = native_session(LAYER)
    with mock.patch.object(jit, "_written", side_effect=AssertionError("it compiled")):
        jit.machine_code.cache_clear()
        for shape in [(1, 1), (3, 200), (0, 5), (2, 0), (7, 33)]:
            feed = {"x": random(*shape, 32)}
            (y,) = session.run(None, feed)
            assert y.shape == feed["x"].shape
            if y.size:
                assert_same([y], oracle(LAYER, feed))


def test_free_axes_may_broadcast_after_all():
    source = model(
        [node("Add", "a b", "s"), node("Softmax", "s", "y")], {"a": FREE, "b": FREE}, "y"
    )
    shapes = [((2, 3), (2, 3)), ((1, 3), (2, 3)), ((2, 1), (1, 4)), ((5, 3), (5, 3))]
    session = check_native(
        source, *({"a": random(*a, 32), "b": random(*b, 32, seed=1)} for a, b in shapes)
    )
    with pytest.raises(ort_core.Fail, match=r"node 's' \(Add\).*sizes 2 and 3 do not broadcast"):
        session.run(None, {"a": random(2, 1, 32), "b": random(3, 1, 32)})


def test_caches_that_grow_alike_share_one_size_but_may_differ_after_all():
    nodes = [node("Concat", [name, "new"], f"longer_{name}", axis=0) for name in "kv"]
    inputs = {name: (np.float32, [f"{name}_length", 4]) for name in ("k", "v", "new")}
    source = model([*nodes, node("Add", "longer_k longer_v", "y")], inputs, "y")
    feeds = [
        {"k": random(k, 4), "v": random(v, 4), "new": random(new, 4)}
        for k, v, new in [(3, 3, 2), (0, 0, 1), (5, 0, 1), (0, 5, 1)]
    ]
    session = check_native(source, *feeds)
    assert len(session._program._usual.only_region.symbols) == 2


def test_generated_code_goes_on_after_a_size_that_depends_on_data():
    nodes = [
        node("Greater", "x zero", "positive"),
        node("NonZero", "positive", "places"),
        node("Gather", "x places", "kept"),
        node("Shape", "kept", "size"),
        node("Cast", "size", "counts", to=1),
        node("Softmax", "kept", "y"),
    ]
    source = model(nodes, {"x": (np.float32, [None])}, "y counts", {"zero": np.float32(0)})
    session = native_session(source)
    assert on_array_tier(session) == ["NonZero"]
    for size in (40, 3, 500):
        assert_same(session.run(None, {"x": random(size)}), oracle(source, {"x": random(size)}))


@pytest.mark.parametrize("count", [3, 100_000])
@pytest.mark.parametrize("index", [10, -11, 2**32 + 1])
def test_a_bad_index_fails_the_run_alone(index, count):
    table, indices = random(10, 4), np.zeros(count, np.int64)
    session = native_session(one_op("Gather", table, indices, constant=[0])[0])
    with pytest.raises(ort_core.InvalidArgument, match=r"'y0' \(Gather\).*out of range.* size 10"):
        session.run(None, {"x1": np.append(indices[1:], index)})
    assert_same(session.run(None, {"x1": indices}), [table[indices]])


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_many_callers_share_a_session_and_its_workers(threads):
    session = native_session(LAYER, threads=threads)
    feeds = [{"x": random(2, 30 * (1 + n % 7), 32, seed=n)} for n in range(60)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda feed: session.run(None, feed), feeds))
    for feed, result in zip(feeds[::6], results[::6], strict=True):
        assert_same(result, oracle(LAYER, feed))


@pytest.mark.parametrize("spinning", [True, False])
def test_idle_workers_fall_asleep(spinning):
    session = native_session(
        LAYER, threads=4, **{"session.intra_op.allow_spinning": str(int(spinning))}
    )
    session.run(None, {"x": random(8, 200, 32)})
    team, deadline = shared_pool(4, spinning), time.monotonic() + 60
    while len(team.absent) < 3 and time.monotonic() < deadline:
        time.sleep(0.01)
    assert [isinstance(worker, int) for worker in team.absent] == [False] * 3


def test_a_large_output_is_reused_only_once_no_view_of_it_is_left():
    session = native_session(one_op("Neg", x := random(300, 300))[0])
    (first,) = session.run(None, {"x0": x})
    address = first.ctypes.data
    views = [first.T[::2], memoryview(session.run(None, {"x0": 2 * x})[0])]
    del first
    for _ in range(4):
        session.run(None, {"x0": 3 * x})
    assert_same([views[0], np.asarray(views[1])], [-x.T[::2], -2 * x])
    addresses = {session.run(None, {"x0": x})[0].ctypes.data for _ in range(5)}
    assert len(addresses) == 1 and address not in addresses


def test_a_region_is_plain_data():
    session, feed = native_session(LAYER), {"x": random(2, 9, 32)}
    variant = pickle.loads(pickle.dumps(session._program._usual))
    assert_same(variant.bind([feed["x"].shape], [feed["x"]])((feed["x"],)), oracle(LAYER, feed))


def test_a_target_that_the_cpu_lacks_is_refused_by_name():
    with pytest.raises(ort_core.InvalidArgument, match=r"'sse9'.*plain"):
        native_session(LAYER, "sse9")


@pytest.mark.parametrize(
    "op_type, shapes", [("MatMul", [(9, 70), (70, 33)]), ("Conv", [(2, 6, 9, 9), (20, 6, 3, 3)])]
)
def test_bfloat16_products_round_their_operands_and_sum_in_float32(op_type, shapes):
    operands = [random(*shape) for shape in shapes]
    attributes = {"pads": [1, 0, 1, 1]} if op_type == "Conv" else {}
    source, feed = one_op(op_type, *operands, constant=[1], **attributes)
    try:
        with guard_pages():
            outputs = ort_core.InferenceSession(source, providers=[("cpu", {"bfloat16": 1})]).run(
                None, feed
            )
    except ort_core.InvalidArgument as error:
        assert "AVX512-BF16" in str(error)
        pytest.skip("this machine has no AVX512-BF16")
    rounded = [array.astype(ml_dtypes.bfloat16).astype(np.float32) for array in operands]
    assert_same(outputs, oracle(*one_op(op_type, *rounded, constant=[1], **attributes)))


@pytest.mark.parametrize("mode", ["reflect", "wrap", "edge"])
def test_pads_may_be_wider_than_a_free_axis(mode):
    source, _ = one_op("Pad", random(9), np.int64([4, 3]), constant=[1], free=True, mode=mode)
    feeds = [{"x0": random(size)} for size in (9, 3, 2, 1)]
    check_native(source, *feeds, expected=lambda _, feed: [np.pad(feed["x0"], (4, 3), mode)])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("op_type", "extreme"), [("Mul", np.inf), ("Mul", -3e38), ("Add", -3e38)])
def test_a_quantized_op_with_an_extreme_constant_saturates(op_type, extreme):
    nodes = [
        node("DequantizeLinear", "x step zero", "a"),
        node(op_type, "a c", "b"),
        node("QuantizeLinear", "b step zero", "y"),
    ]
    constants = {"step": np.float32(0.01), "zero": np.uint8(100), "c": np.float32([extreme, 1, 2])}
    feeds = {"x": np.uint8([[90, 7, 101], [110, 8, 102]])}
    check_native(model(nodes, feeds, "y", constants), feeds)


def test_weights_are_packed_into_pages_that_another_thread_touched(monkeypatch):
    monkeypatch.setattr(prefault, "_PIECE", 4096)
    source, feeds = one_op("MatMul", random(5, 300), random(300, 200, seed=1), constant=[1])
    reserve = WeightStore.reserve
    with mock.patch.object(WeightStore, "reserve", autospec=True, side_effect=reserve) as spy:
        check_native(source, feeds, rtol=1e-4, atol=1e-4)
    assert spy.call_args.args[1] == 4 * 300 * 200


def test_layers_of_other_sizes_share_their_machine_code():
    def compilations(width):
        source, feeds = one_op("Conv", random(1, width, 99), random(128, width, 1), constant=[1])
        with mock.patch.object(jit, "compiled", wraps=jit.compiled) as compiled:
            check_native(source, feeds, rtol=1e-4, atol=1e-4)
        return [call for call in compiled.call_args_list if "@Product(" in "".join(call.args[0])]

    compilations(192)
    assert not compilations(320)

"""A cache whose past and present are bound to one buffer."""

import numpy as np
import pytest

import ort_core
from tests.models import assert_same, model, node, oracle, random

CAPACITY, UNUSED = 150, 7.0
WIDTHS = [("q", 96), ("k", 32), ("v", 32)]


def grouped_attention(*extra, has_bias=False, dtype=np.float32):
    inputs = {"q": (dtype, [None, None, 96]), "ends": (np.int32, [None])}
    inputs |= dict.fromkeys(["k", "v"], (dtype, [None, None, 32]))
    inputs |= dict.fromkeys(["past_k", "past_v"], (dtype, [None, 2, None, 16]))
    inputs |= {"mask": (np.int64, [None, None])}
    inputs |= {"bias": (dtype, [None, 1, None, None])} if has_bias else {}
    operands = [
        "q",
        "k",
        "v",
        "past_k",
        "past_v",
        "ends",
        "total",
        *["", "", "", "bias"] * has_bias,
    ]
    form = {"num_heads": 6, "kv_num_heads": 2, "domain": "com.microsoft"}
    nodes = [
        node("Shape", "mask", "width", start=1),
        node("Cast", "width", "total", to=6),
        node("GroupQueryAttention", operands, "y present_k present_v", **form),
        *extra,
    ]
    return model(nodes, inputs, ["y", "present_k", "present_v", *(n.output[0] for n in extra)])


def step(held, new, has_bias=False, dtype=np.float32):
    feeds = {
        name: random(1, new, width, dtype=dtype, seed=held + n)
        for n, (name, width) in enumerate(WIDTHS)
    }
    feeds |= {"ends": np.array([held + new - 1], np.int32), "mask": np.ones((1, held + new), int)}
    return feeds | ({"bias": random(1, 1, new, held + new, dtype=dtype)} if has_bias else {})


def bound(session, buffers):
    binding = session.io_binding()
    for output in session.get_outputs():
        binding.bind_output(output.name)
    for name, buffer in buffers.items():
        place = "cpu", 0, buffer.dtype, buffer.shape, buffer.ctypes.data
        binding.bind_input(f"past_{name}", *place)
        binding.bind_output(f"present_{name}", *place)
    return binding


def run(session, binding, feeds):
    for name, feed in feeds.items():
        binding.bind_cpu_input(name, feed)
    session.run_with_iobinding(binding)
    return binding.copy_outputs_to_cpu()


def caches(dtype=np.float32):
    return {name: np.full((1, 2, CAPACITY, 16), UNUSED, dtype) for name in "kv"}


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float16, 2e-3)])
@pytest.mark.parametrize(("codegen", "has_bias"), [(1, False), (1, True), (0, False)])
def test_grouped_attention_writes_only_the_new_tokens(codegen, has_bias, dtype, tolerance):
    source, buffers, held = grouped_attention(has_bias=has_bias, dtype=dtype), caches(dtype), 0
    session = ort_core.InferenceSession(source, None, [("cpu", {"codegen": codegen})])
    binding, pasts = bound(session, buffers), [buffer[:, :, :0] for buffer in buffers.values()]
    for new in 3, 1, 1, 130, 1, 14:
        feeds = step(held, new, has_bias, dtype)
        y, *pasts = oracle(source, feeds | dict(zip(["past_k", "past_v"], pasts, strict=True)))
        assert_same(run(session, binding, feeds)[0], y, tolerance, tolerance)
        held += new
        assert_same([buffer[:, :, :held] for buffer in buffers.values()], pasts)
        assert all((buffer[:, :, held:] == UNUSED * codegen).all() for buffer in buffers.values())
    with pytest.raises(ort_core.errors.InvalidArgument, match="out of range"):
        run(
            session,
            binding,
            step(held - 1, 1, has_bias, dtype) | {"ends": np.array([held], np.int32)},
        )


def test_a_past_that_something_else_reads_is_not_overwritten_early():
    source = grouped_attention(node("Sub", "present_k past_k", "change"))
    session, buffers, feeds = ort_core.InferenceSession(source), caches(), step(9, 1)
    expected = session.run(None, feeds | {f"past_{n}": x for n, x in caches().items()})
    assert run(session, bound(session, buffers), feeds)[3][0, :, 9].all()
    assert_same(buffers["k"], expected[1])


def test_only_a_buffer_that_is_still_shared_is_overwritten():
    session, buffers = ort_core.InferenceSession(grouped_attention()), caches()
    run(session, binding := bound(session, buffers), step(9, 1))
    before = buffers["k"].copy()
    binding.bind_output("present_k")
    present = run(session, binding, step(10, 1))[1]
    assert_same(buffers["k"], before)
    assert_same(present[0, :, 10].ravel(), step(10, 1)["k"].ravel())


@pytest.mark.parametrize("is_shared", [True, False])
@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int8])
def test_tensor_scatter(dtype, is_shared):
    cache, new = random(2, 3, 700, 11, dtype=dtype), random(2, 3, 4, 11, dtype=dtype)
    feeds = {"new": new, "starts": np.array([5, 696], np.int64)}
    nodes = [node("TensorScatter", "past_k new starts", "present_k")]
    source = model(nodes, {"past_k": cache, **feeds}, "present_k", opset=24)
    expected, session = cache.copy(), ort_core.InferenceSession(source)
    expected[0, :, 5:9], expected[1, :, 696:] = new
    binding = bound(session, {"k": cache} if is_shared else {})
    assert_same(run(session, binding, feeds | {"past_k": cache}), [expected], 0, 0)
    assert np.array_equal(cache, expected) == is_shared

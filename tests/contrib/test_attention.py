"""The attention family of com.microsoft, against onnxruntime."""

import numpy as np
import pytest

from ort_core.errors import InvalidArgument
from tests.cpu.native.harness import check_native
from tests.models import assert_same, check, model, node, one_op, oracle, random, session

MS = "com.microsoft"
BATCH, LENGTH, HEADS, SIZE = 2, 3, 2, 4
X = random(BATCH, LENGTH, 8)


def masks(keys):
    flags = np.int32(np.arange(keys) < np.array([[keys], [keys - 1]]))
    return {
        "none": None,
        "ends": np.int32([keys, 2]),
        "ends and starts": np.int32([keys, 2, 0, 0]),
        "flags": flags,
        "flags for each query": flags[:, None].repeat(LENGTH, 1),
    }


def check_both_ways(op_type, *operands, **attributes):
    for free in (False, True):
        check(*one_op(op_type, *operands, domain=MS, num_heads=HEADS, free=free, **attributes))


@pytest.mark.parametrize("mask", masks(3))
@pytest.mark.parametrize(("past", "unidirectional"), [(0, 0), (0, 1), (2, 1)])
def test_attention(mask, past, unidirectional):
    cache = random(2, BATCH, HEADS, past, SIZE) if past else None
    operands = X, random(8, 24), random(24), masks(LENGTH + past)[mask], cache
    check_both_ways("Attention", *operands, unidirectional=unidirectional, outputs=1 + bool(past))


def test_attention_with_unequal_sizes_a_bias_and_left_padding():
    operands = X, random(8, 28), random(28), np.int32([3, 3, 1, 2]), None, random(1, HEADS, 3, 3)
    attributes = {"qkv_hidden_sizes": [8, 8, 12], "scale": 0.3, "mask_filter_value": -5.0}
    check_both_ways("Attention", *operands, **attributes)


@pytest.mark.parametrize("per_column", [False, True])
def test_quantized_attention(per_column):
    shape = (24,) if per_column else ()
    x, weights = random(*X.shape, dtype=np.uint8), random(8, 24, dtype=np.int8)
    scales = np.float32(0.01), np.abs(random(*shape)) / np.float32(100)
    zeros = np.uint8(120), random(*shape, dtype=np.int8)
    past = random(2, BATCH, HEADS, 2, SIZE)
    operands = x, weights, random(24), *scales, masks(5)["flags"], *zeros, past
    check_both_ways("QAttention", *operands, unidirectional=1, outputs=2)


@pytest.mark.parametrize("mask", ["none", "ends", "flags", "flags for each query"])
def test_cross_attention(mask):
    operands = X, random(BATCH, 5, 8), random(BATCH, 5, 12), random(28), masks(5)[mask]
    check_both_ways("MultiHeadAttention", *operands, random(BATCH, 1, LENGTH, 5))


@pytest.mark.parametrize("length", [1, 3])
def test_multi_head_attention_with_a_cache(length):
    new = [random(BATCH, length, 8, seed=seed) for seed in range(3)]
    past = [random(BATCH, HEADS, 4, SIZE, seed=seed) for seed in range(2)]
    operands = *new, random(24), None, None, *past
    check_both_ways("MultiHeadAttention", *operands, unidirectional=1, outputs=3)


def test_multi_head_attention_with_keys_that_are_already_split():
    cache = [random(BATCH, HEADS, 5, SIZE, seed=seed) for seed in range(2)]
    check_both_ways("MultiHeadAttention", X, *cache, random(24))


def test_packed_multi_head_attention_equals_the_unpacked():
    parts = [random(BATCH, LENGTH, 8, seed=seed) for seed in range(3)]
    expected = oracle(*one_op("MultiHeadAttention", *parts, domain=MS, num_heads=HEADS))
    packed = np.stack([part.reshape(BATCH, LENGTH, HEADS, SIZE) for part in parts], axis=3)
    for operands in ([packed], [parts[0], packed[:, :, :, 1:]]):
        source, feeds = one_op("MultiHeadAttention", *operands, domain=MS, num_heads=HEADS)
        assert_same(session(source).run(None, feeds), expected)


def grouped(length, cached, ends, packed=False, extras=(), dtype=np.float32, **attributes):
    """A GroupQueryAttention with 4 query heads and 2 key heads of size 16, and its feeds."""
    batch, total = len(ends), max(ends)
    widths = [128] if packed else [64, 32, 32]
    new = [random(batch, length, width, seed=i, dtype=dtype) for i, width in enumerate(widths)]
    past = [random(batch, 2, cached, 16, seed=seed, dtype=dtype) for seed in range(2)]
    half = attributes.pop("half", 8)
    tables = [random(20, half, seed=seed, dtype=dtype) for seed in range(2)]
    tables = tables if attributes.get("do_rotary") else [None, None]
    lengths = np.int32(ends) - 1, np.int32(total)
    operands = *new, *[None] * (3 - len(new)), *past, *lengths, *tables, *extras
    attributes = {"free": True, "outputs": 3, "num_heads": 4, "kv_num_heads": 2, **attributes}
    return one_op("GroupQueryAttention", *operands, domain=MS, **attributes)


STEPS = {
    "prompt": (5, 0, [5, 5]),
    "token": (1, 6, [7, 7]),
    "token in ragged rows": (1, 6, [7, 4]),
    "second prompt": (3, 4, [7]),
}
VARIANTS = [
    {},
    {"packed": True, "do_rotary": 1},
    {"do_rotary": 1, "rotary_interleaved": 1, "scale": 0.1},
    {"local_window_size": 2},
    {"softcap": 1.5},
    {"smooth_softmax": 1},
    {"causal": 0},
    {"extras": [None, None, random(4)]},
    {"qk_output": 2, "outputs": 4},
]


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("variant", VARIANTS, ids=lambda variant: "+".join(variant))
def test_group_query_attention(step, variant):
    for free in (False, True):
        check(*grouped(*STEPS[step], **variant, free=free))


@pytest.mark.parametrize("step", STEPS)
def test_group_query_attention_with_positions_and_a_bias(step):
    length, _, ends = STEPS[step]
    positions = np.arange(length) + np.full((len(ends), 1), 3)
    bias = random(1, 4, length, max(ends))
    check(*grouped(*STEPS[step], extras=[positions, bias], do_rotary=1))


@pytest.mark.parametrize("step", STEPS)
def test_group_query_attention_normalizes_its_heads_before_it_turns_them(step):
    """onnxruntime's CPU kernel takes no such weights, so it gets normalized heads."""
    weights = random(16), random(16, seed=1)
    source, feeds = grouped(*STEPS[step], extras=[*[None] * 5, *weights], do_rotary=1, free=False)
    plain, normalized = grouped(*STEPS[step], do_rotary=1)
    for name, weight in zip(("x0", "x1"), weights, strict=True):
        heads = feeds[name].reshape(-1, 16)
        heads = heads / np.sqrt((heads**2).mean(1, keepdims=True) + 1e-6) * weight
        normalized[name] = heads.reshape(feeds[name].shape)
    expected = oracle(plain, normalized)
    assert_same(session(source, [("cpu", {"codegen": 0})]).run(None, feeds), expected)
    check_native(source, feeds, expected=lambda *_: expected)


def test_group_query_attention_in_float16():
    check(*grouped(1, 6, [7, 7], dtype=np.float16, do_rotary=1), rtol=1e-2, atol=1e-2)


@pytest.mark.parametrize(
    ("length", "cached", "ends"), [(5, 0, [5, 3]), (1, 9, [5, 3]), (3, 9, [3])]
)
@pytest.mark.parametrize("free", [False, True])
def test_group_query_attention_with_padding_or_room_to_spare(length, cached, ends, free):
    source, feeds = grouped(length, cached, ends, do_rotary=1, free=free)
    ours, theirs = session(source).run(None, feeds), oracle(source, feeds)
    assert [x.shape for x in ours] == [x.shape for x in theirs]
    for row, end in enumerate(ends):
        assert_same(ours[0][row, :end], theirs[0][row, :end])
        assert_same([x[row, :, :end] for x in ours[1:]], [x[row, :, :end] for x in theirs[1:]])


def test_group_query_attention_with_lengths_from_a_mask():
    """As onnxruntime's GenAI builder writes it."""
    _, feeds = grouped(1, 6, [7, 7], packed=True)
    feeds = {name: feeds[name] for name in ("x0", "x3", "x4")} | {"mask": np.ones((2, 7), np.int64)}
    inputs = ["x0", "", "", "x3", "x4", "last", "total"]
    nodes = [
        node("ReduceSum", "mask one", "sums", keepdims=0),
        node("Sub", "sums one", "last64"),
        node("Cast", "last64", "last", to=6),
        node("Shape", "mask", "total64", start=1),
        node("Cast", "total64", "total", to=6),
        node("GroupQueryAttention", inputs, "y k v", domain=MS, num_heads=4, kv_num_heads=2),
    ]
    free = {"x0": [None, None, 128], "x3": [None, 2, None, 16], "mask": [None, None]}
    declared = {name: (x.dtype, free.get(name, free["x3"])) for name, x in feeds.items()}
    check(model(nodes, declared, "y k v", {"one": np.int64([1])}), feeds)


@pytest.mark.parametrize("last", [-2, 7, 2**31 - 1])
@pytest.mark.parametrize("free", [False, True])
def test_a_length_outside_the_cache_is_refused(last, free):
    source, feeds = grouped(1, 6, [7], free=free)
    with pytest.raises(InvalidArgument, match="out of range"):
        session(source).run(None, feeds | {"x5": np.int32([last])})

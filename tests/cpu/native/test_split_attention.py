"""A token's attention, whose keys are divided into parts."""

import numpy as np
import pytest

from tests.cpu.native.harness import TARGETS, check_native, native_session
from tests.models import assert_same, model, node, random

F = np.float32


def attention(group, size):
    operands = ["q", "", "", "past_k", "past_v", "last", "total", "", "", "", "bias", "sinks"]
    form = {"num_heads": 2 * group, "kv_num_heads": 2, "domain": "com.microsoft"}
    nodes = [
        node("Shape", "bias", "width", start=3),
        node("Cast", "width", "total", to=6),
        node("GroupQueryAttention", operands, "y k v", **form),
    ]
    inputs = {"q": (F, [None, None, (2 * group + 4) * size]), "last": (np.int32, [None])}
    inputs |= dict.fromkeys(["past_k", "past_v"], (F, [None, 2, None, size]))
    inputs |= {"bias": (F, [None, 1, None, None])}
    return model(nodes, inputs, "y", {"sinks": random(2 * group)})


def token(group, size, *lengths):
    batch, total = len(lengths), max(lengths)
    bias = random(batch, 1, 1, total)
    bias[..., 60:200] = -np.inf  # whole parts
    bias[..., 300:301] = 30
    feeds = {f"past_{x}": random(batch, 2, total - 1, size, seed=n) for n, x in enumerate("kv")}
    query = random(batch, 1, (2 * group + 4) * size)
    return feeds | {"q": query, "last": np.array(lengths, np.int32) - 1, "bias": bias}


@pytest.mark.parametrize("target", TARGETS)
def test_it_agrees_with_onnxruntime(target):
    group, size = [(3, 64), (8, 24), (1, 80), (5, 8)][TARGETS.index(target) % 4]
    lengths = [(2,), (64,), (65,), (129, 3, 70), (1057,), (9, 290)]
    check_native(attention(group, size), *(token(group, size, *n) for n in lengths), target=target)


def test_results_depend_neither_on_the_threads_nor_on_the_capacity():
    source, feeds = attention(3, 64), token(3, 64, 700)
    room = [(0, 0), (0, 0), (0, 4000), (0, 0)]
    roomy = {n: np.pad(feeds[n], room, constant_values=np.nan) for n in ("past_k", "past_v")}
    expected = native_session(source, threads=1).run(None, feeds)
    assert_same(native_session(source, threads=3).run(None, feeds | roomy), expected, 0, 0)

"""Attention on both tiers: the plain results whatever hidden keys hold, in little memory."""

import tracemalloc

import numpy as np
import pytest

from tests.cpu.native.harness import TARGETS, check_native, on_array_tier, steps_of
from tests.models import assert_same, model, node, random, session

MS, F, LOWEST = "com.microsoft", np.float32, np.finfo(np.float32).min
HEADS, SIZE = 2, 16


def plain(q, k, v, masked, zeroed=lambda weights: False):
    """In float64. `masked` changes the scores, and `zeroed` says which weights become 0."""
    with np.errstate(all="ignore"):
        scores = masked(np.float64(q) @ k.mT / 4)
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        weights /= weights.sum(-1, keepdims=True)
        return F((np.where(zeroed(weights), 0, weights)[..., None] * v[:, :, None]).sum(-2))


def joined(x):
    return x.swapaxes(1, 2).reshape(len(x), x.shape[2], -1)


def ages(q, k, offset):
    """How far each key lies behind each query."""
    return np.arange(q.shape[2])[:, None] + offset - np.arange(k.shape[2])


def spelled_out(masking, zeroing):
    def form(q, k, v, lengths):
        seen = (ages(q, k, lengths - q.shape[2]) >= 0) & (np.arange(k.shape[2]) > 2)
        low = LOWEST if zeroing is None else F(-np.inf)
        bias, blind = np.where(seen, F(0), low), ~seen.any(-1, keepdims=True)
        nodes = [
            node("Transpose", "k", "t", perm=[0, 1, 3, 2]),
            node("MatMul", "q t", "p"),
            node("Div", "p four", "s"),
            node("Add", "s bias", "m") if masking == "Add" else node("Where", "seen s low", "m"),
            node("Softmax", "m", "w"),
            node("IsNaN", "w", "nan"),
            node("Where", [zeroing, "zero", "w"], "z") if zeroing else node("Identity", "w", "z"),
            node("MatMul", "z v", "y"),
        ]
        constants = {"four": F(4), "zero": F(0), "low": low}
        y = plain(
            *(q, k, v),
            lambda s: s + bias if masking == "Add" else np.where(seen, s, low),
            lambda w: {None: False, "nan": np.isnan(w), "blind": blind}[zeroing],
        )
        feeds = {"q": q, "k": k, "v": v, "bias": bias, "seen": seen, "blind": blind}
        return nodes, constants, feeds, y

    return form


def standard(has_mask, **attributes):
    def form(q, k, v, lengths):
        age, flags = ages(q, k, lengths - q.shape[2]), random(1, k.shape[2]) > -1
        seen = (np.arange(k.shape[2]) < lengths) & (flags | (not has_mask))
        seen = seen & (age >= -attributes.get("right_window_size", 0))
        seen = seen & (age <= attributes.get("left_window_size", np.inf))
        cap = attributes.get("softcap")
        y = plain(
            *(q, k[:, :1], v[:, :1]),
            lambda s: (cap * np.tanh(s / cap) if cap else s) + np.where(seen, 0, -np.inf),
            lambda _: ~seen.any(-1, keepdims=True),
        )
        inputs = ["q", "k", "v", "flags" * has_mask, "", "", "lengths"]
        feeds = {"q": q, "k": k[:, :1], "v": v[:, :1], "flags": flags, "lengths": lengths.ravel()}
        return [node("Attention", inputs, "y", **attributes)], {}, feeds, y

    return form


def multi_head(q, k, v, lengths):
    is_seen = (ages(q, k, 0) >= 0) | (q.shape[2] == 1)
    bias = np.where(is_seen, np.where(np.arange(k.shape[2]) < lengths, 0, LOWEST), LOWEST)
    attributes = {"num_heads": HEADS, "unidirectional": 1, "mask_filter_value": float(LOWEST)}
    nodes = [node("MultiHeadAttention", ["q", "k", "v", "", "ends"], "y", domain=MS, **attributes)]
    feeds = {"q": joined(q), "k": joined(k), "v": joined(v), "ends": np.int32(lengths.ravel())}
    return nodes, {}, feeds, joined(plain(q, k, v, lambda s: s + bias))


def group_query(window):
    def form(q, k, v, lengths):
        """The new tokens are the last of a row. Beyond them the cache does not count."""
        length, ends = q.shape[2], np.maximum(lengths, q.shape[2])
        age, places = ages(q, k, ends - length), (ends - length + np.arange(length)[:, None])
        seen = (age >= 0) & ((age < window) | (window < 0))
        held = np.where(np.arange(k.shape[2])[:, None] < ends, v, 0)
        y = plain(q, k, held, lambda s: np.where(seen, s, -np.inf))
        new_k, new_v = (joined(np.take_along_axis(x, places, 2)) for x in (k, v))
        feeds = {"q": joined(q), "new_k": new_k, "new_v": new_v, "k": k, "v": v}
        feeds |= {"last": np.int32(ends.ravel() - 1), "total": np.array(k.shape[2], "i4")}
        attributes = {"num_heads": HEADS, "kv_num_heads": HEADS, "local_window_size": window}
        nodes = [node("GroupQueryAttention", list(feeds), "y pk pv", domain=MS, **attributes)]
        return nodes, {}, feeds, joined(y)

    return form


FORMS = {
    "added": spelled_out("Add", None),
    "chosen": spelled_out("Where", None),
    "zero for NaN": spelled_out("Add", "nan"),
    "zero if blind": spelled_out("Where", "blind"),
    "causal": standard(False, is_causal=1),
    "window": standard(True, left_window_size=20, right_window_size=3, softcap=2.0),
    "multi-head": multi_head,
    "group-query": group_query(-1),
    "group-query window": group_query(20),
}


def declared(feeds):
    """Sizes are free, except those of heads."""
    fixed = (1, HEADS, SIZE, HEADS * SIZE)
    return {n: (x.dtype, [d if d in fixed else None for d in x.shape]) for n, x in feeds.items()}


def example(form, rng, queries):
    batch, keys = 3, int(rng.integers(100, 300))
    q, k, v = (rng.standard_normal((batch, HEADS, n, SIZE), F) for n in (queries, keys, keys))
    for x in (k, v, k, v, q)[rng.integers(5) :]:
        x[tuple(rng.integers(x.shape))] = rng.choice([np.nan, np.inf, -np.inf])
    lengths = rng.permutation([keys, rng.integers(keys), rng.integers(4)])
    return form(q, k, v, lengths.reshape(batch, 1, 1, 1))


@pytest.mark.parametrize("form", FORMS)
def test_hidden_keys_and_blind_queries(form):
    rng = np.random.default_rng(len(form))
    examples = [example(FORMS[form], rng, queries) for queries in (40, 1, 3, 7, 70) * 2]
    nodes, constants, feeds, _ = examples[0]
    source = model(nodes, declared(feeds), "y", constants, opset=25)
    expected = {id(feeds): [y] for _, _, feeds, y in examples}
    all_feeds = [feeds for _, _, feeds, _ in examples]
    for target in (TARGETS[0], TARGETS[-1]):
        ours = check_native(
            source, *all_feeds, target=target, expected=lambda _, f: expected[id(f)]
        )
        assert "Softmax" not in steps_of(ours, feeds)
    on_arrays = session(source, [("cpu", {"codegen": 0})])
    for feeds in all_feeds:
        assert_same(on_arrays.run(None, feeds), expected[id(feeds)])


def test_a_huge_score_outweighs_its_mask():
    q, k, v = np.ones((1, 1, 40, SIZE), F), random(1, 1, 200, SIZE), random(1, 1, 200, SIZE, seed=1)
    k[:, :, 150] = 1e33
    nodes, constants, feeds, _ = FORMS["added"](q, k, v, np.full((1, 1, 1, 1), 60))
    feeds["bias"] = feeds["bias"].clip(-1e31)
    expected = [np.broadcast_to(v[:, :, 150:151], q.shape)]
    check_native(model(nodes, feeds, "y", constants), feeds, expected=lambda *_: expected)


@pytest.mark.parametrize("queries", [1, 40])
def test_the_mean_of_many_equal_values(queries):
    q, v = np.zeros((1, 1, queries, SIZE), F), np.full((1, 1, 200_000, SIZE), 0.96, F)
    feeds = {"q": q, "v": v}
    source = model([node("Attention", "q v v", "y")], feeds, "y", opset=23)
    np.testing.assert_allclose(session(source).run(None, feeds)[0], 0.96, 3e-5)


TOKENS = 4000
X, CACHE = np.ones((1, TOKENS, SIZE), F), np.ones((1, 1, 0, SIZE), F)
FLAGS, END = np.ones((1, TOKENS), np.int32), np.array(TOKENS, np.int32)
ONE_HEAD = {"q_num_heads": 1, "kv_num_heads": 1}
CAUSAL = {"domain": MS, "num_heads": 1, "unidirectional": 1}
LONG = {
    "causal": ("Attention", [X, X, X, FLAGS > 0], {"is_causal": 1, "softcap": 9.0, **ONE_HEAD}),
    "window": (
        "Attention",
        [X, X, X, *[None] * 3, np.int64([9])],
        {"left_window_size": 5, **ONE_HEAD},
    ),
    "projecting": ("Attention", [X, np.ones((SIZE, 3 * SIZE), F), None, FLAGS], CAUSAL),
    "multi-head": ("MultiHeadAttention", [X, X, X, None, FLAGS], CAUSAL),
    "group-query": (
        "GroupQueryAttention",
        [X, X, X, CACHE, CACHE, END[None] - 1, END],
        {"domain": MS, "num_heads": 1, "kv_num_heads": 1, "local_window_size": 9},
    ),
}


@pytest.mark.parametrize("codegen", [0, 1])
@pytest.mark.parametrize("form", LONG)
def test_memory_does_not_grow_with_the_square(form, codegen):
    op_type, operands, attributes = LONG[form]
    names = ["" if x is None else f"x{number}" for number, x in enumerate(operands)]
    feeds = {name: x for name, x in zip(names, operands, strict=True) if name}
    outputs = "y k v" if form == "group-query" else "y"
    source = model([node(op_type, names, outputs, **attributes)], feeds, outputs, opset=25)
    ours = session(source, [("cpu", {"codegen": codegen})])
    assert bool(on_array_tier(ours)) != codegen
    tracemalloc.start()
    ours.run(None, feeds)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < TOKENS**2 * (0.25 if codegen else 3)

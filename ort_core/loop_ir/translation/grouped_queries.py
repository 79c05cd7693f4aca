"""com.microsoft's GroupQueryAttention."""

from __future__ import annotations

from ort_core.errors import Unsupported
from ort_core.expressions import expr as e
from ort_core.expressions.expr import Expr
from ort_core.graph.dims import Dim, Shape, is_symbol
from ort_core.graph.nodes import Value
from ort_core.graph.types import TensorType
from ort_core.loop_ir.dtypes import BOOL, F32, I64
from ort_core.loop_ir.host_kernels import as_long_as_cache
from ort_core.loop_ir.ops import AttentionForm, CacheUpdate
from ort_core.loop_ir.translation.attention import attend, grouped
from ort_core.loop_ir.translation.movement import take
from ort_core.loop_ir.translation.normalization import rms_normalized
from ort_core.loop_ir.translation.rotary import rotate
from ort_core.loop_ir.translation.translator import Translator, translations
from ort_core.shapes.contrib_rules import GroupedAttentionAttributes


@translations.register("GroupQueryAttention", domain="com.microsoft")
def group_query_attention(
    t: Translator,
    query: Value,
    key: Value | None,
    value: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    last_positions: Value,
    total_length: Value,
    cos: Value | None = None,
    sin: Value | None = None,
    position_ids: Value | None = None,
    bias: Value | None = None,
    sinks: Value | None = None,
    key_scale: Value | None = None,
    value_scale: Value | None = None,
    query_norm: Value | None = None,
    key_norm: Value | None = None,
) -> list[Value]:
    form = GroupedAttentionAttributes.of(t.source)
    heads, shared = form.num_heads, form.kv_num_heads
    (batch, length, _), size = query.shape, query.shape[2] // (heads if key else heads + 2 * shared)
    if query.dtype != F32 or not isinstance(size, int) or len(t.source.outputs) < 3:
        raise Unsupported("it does not take float32 heads of a fixed size, or returns no cache")
    if key_scale or value_scale or t.source.attributes.get("sliding_window_cache"):
        raise Unsupported("its cache is quantized, or holds only a window")
    if (past_key is None) != (past_value is None):
        raise Unsupported("it has only one of its two caches")
    capacity = _capacity(t, total_length, past_key)
    ends = t.loop(lambda last: last.astype(I64) + 1, t.reshape(last_positions, (batch, 1)))
    steps = t.counter(0, length), t.counter(length)
    positions = t.loop(
        lambda end, step, n: e.maximum(end - n, 0) + step, ends, *steps, shape=(batch, length)
    )

    def split(x: Value, count: int) -> Value:
        return t.reshape(x, (batch, length, count, size))

    def rotated(x: Value) -> Value:
        if not form.do_rotary:
            return x
        if cos is None or sin is None or cos.rank != 2 or cos.shape != sin.shape:
            raise Unsupported("its rotary tables are missing")
        rows = _renumbered(t, positions, position_ids, total_length) if position_ids else positions
        cosines, sines = (take(t, table, rows, 0) for table in (cos, sin))
        return rotate(t, x, cosines, sines, bool(form.rotary_interleaved))

    def prepared(x: Value, weight: Value | None, epsilon: float) -> Value:
        return rotated(_normalized(t, x, weight, epsilon or form.qk_norm_epsilon) if weight else x)

    if key and value:
        shape, reason = (batch, length, shared * size), "it has fewer new keys than queries"
        k, v = (split(_expected(t, x, shape, reason), shared) for x in (key, value))
        q = split(query, heads)
    else:
        packed = split(query, heads + 2 * shared)
        spans = (0, heads), (heads, shared), (heads + shared, shared)
        q, k, v = (t.slice(packed, 2, *span) for span in spans)
    q, k = prepared(q, query_norm, form.q_norm_epsilon), prepared(k, key_norm, form.k_norm_epsilon)
    caches = [
        _updated(t, past, new, ends, capacity) for past, new in ((past_key, k), (past_value, v))
    ]

    groups = (shared, heads // shared)
    q = t.transpose(t.reshape(q, (batch, length, *groups, size)), (0, 2, 3, 1, 4))
    k, v = (t.reshape(cache, (batch, shared, 1, capacity, size)) for cache in caches)
    keys, held = capacity, ends
    if bias and bias.rank == 4:
        keys = bias.shape[3]
    elif k.dtype != F32 and total_length.content is not None:
        (keys,) = total_length.integers
    if keys != capacity:  # a shared buffer has room beyond them
        t.expect(capacity, keys, "its bias is longer than the cache")
        k, v = (t.slice(cache, 3, 0, keys) for cache in (k, v))
        held = take(t, t.counter(0, keys + 1), ends, 0)  # fails for a longer row
    k, v = t.cast(k, F32), t.cast(v, F32)
    given = {"keys": t.reshape(held, (batch, 1, 1, 1, 1))}
    if form.causal:
        last = t.loop(lambda position, end: e.minimum(position, end - 1), positions, ends)
        given["last"] = last = t.reshape(last, (batch, 1, 1, length, 1))
        if form.local_window_size > 0:
            given["first"] = t.loop(lambda last: last - (form.local_window_size - 1), last)
    if bias:
        given["mask"] = grouped(t, _bias(t, bias, (batch, heads, length, keys)), groups)
    if sinks:
        t.require_shape(sinks, (heads,))
        given["sink"] = t.reshape(t.cast(sinks, F32), (*groups, 1, 1))
    elif form.smooth_softmax == 1:
        given["sink"] = t.constant(0, F32)
    scale = (form.scale or size**-0.5) / (form.softcap or 1)
    y = attend(t, q, k, v, q.shape, AttentionForm(scale, form.softcap), **given)
    return [t.reshape(t.transpose(y, (0, 3, 1, 2, 4)), t.shape), *caches]


def _expected(t: Translator, x: Value, shape: Shape, reason: str) -> Value:
    """`x` in its usual shape. A run in which it has another takes the array tier."""
    for size, wanted in zip(x.shape, shape, strict=True):
        t.expect(size, wanted, reason)
        t.expect(wanted, size, reason)
    return t.fitted(x, shape)


def _capacity(t: Translator, total_length: Value, past: Value | None) -> Dim:
    """The length of the present cache. If data decides it, Python reads that first."""
    capacity = t.source.outputs[1].shape[2]
    if total_length.content is None and total_length.constant is None and is_symbol(capacity):
        inputs = [total_length, *filter(None, [past])]
        t.hosted(as_long_as_cache, inputs, TensorType(BOOL, (0, capacity)))
    return capacity


def _updated(t: Translator, past: Value | None, new: Value, ends: Value, capacity: Dim) -> Value:
    """`new` is [batch, length, heads, size], and the caches have their heads first."""
    batch, _, heads, size = new.shape
    held = [past] if past and past.shape[2] != 0 else []
    new = t.transpose(t.cast(new, (past or new).dtype), (0, 2, 1, 3))
    return t.emit(CacheUpdate(), [new, ends, *held], new.dtype, (batch, heads, capacity, size))


def _renumbered(t: Translator, positions: Value, given: Value, total_length: Value) -> Value:
    """A first prompt counts on from the first of the given positions."""

    def chosen(position: Expr, given: Expr, first: Expr, total: Expr, length: Expr) -> Expr:
        return e.where(e.equal(total.astype(I64), length), first + position, given)

    if given.dtype != I64 or given.rank != 2:
        raise Unsupported("its positions are not a matrix of int64")
    given = _expected(t, given, positions.shape, "it is not given a position for each token")
    first = t.slice(t.slice(given, 0, 0, 1), 1, 0, 1)
    lengths = t.reshape(total_length, ()), t.counter(positions.shape[1])
    return t.loop(chosen, positions, given, first, *lengths)


def _normalized(t: Translator, x: Value, weight: Value, epsilon: float) -> Value:
    def normalize(x: Expr, weight: Expr) -> Expr:
        return rms_normalized(x, epsilon) * weight.astype(F32)

    t.require_shape(weight, x.shape[-1:])
    return t.loop(normalize, x, weight, axes=[3])


def _bias(t: Translator, bias: Value, scores: Shape) -> Value:
    batch, heads, *rest = scores
    if bias.dtype != F32 or bias.rank != 4 or bias.shape[1] not in (1, heads):
        raise Unsupported("its bias is not known to be for one head or for all")
    shape = (1 if bias.shape[0] == 1 else batch, bias.shape[1], *rest)
    return _expected(t, bias, shape, "its bias is not known to have a row for each query")

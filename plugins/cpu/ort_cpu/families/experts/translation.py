"""MoE and QMoE: route, sort the tokens by expert, apply two layers, and mix the results."""

from __future__ import annotations

from ort_core.provider import Array, Expr, Unsupported, Value
from ort_core.provider import expr as e
from ort_core.provider.loops import Translator, gather_elements, reduce_sum, softmax_of, take
from ort_core.provider.shapes import Dim, product
from ort_cpu.array.contrib.experts import SHARES, Mixture
from ort_cpu.array.registry import MICROSOFT
from ort_cpu.codegen.values import F32, I64
from ort_cpu.families.experts.grouping import grouped
from ort_cpu.families.experts.products import expert_product
from ort_cpu.families.ranking.heaps import ranking_key
from ort_cpu.families.ranking.top_k import TopPositionsOp
from ort_cpu.families.table import translations


@translations.register("MoE", "QMoE", domain=MICROSOFT)
def mixture_of_experts(t: Translator, x: Value, logits: Value, *_: Value | None) -> Value:
    node, mixture = t.source, Mixture.of(t.source)
    if (x.dtype, logits.dtype, logits.rank) != (F32, F32, 2) or not x.rank:
        raise Unsupported("it does not take float32, with a row of logits for each token")
    count, width, experts = product(x.shape[:-1]), x.shape[-1], logits.shape[1]
    if not isinstance(experts, int) or not 0 < mixture.k <= experts:
        raise Unsupported("it is not known to have enough experts")
    chosen, shares = _routed(t, mixture, _per_token(t, logits, experts))

    def weights(position: int) -> Array | None:
        value = node.optional_input(position)
        return value.array if value else None

    grouping, layers = grouped(t, chosen, experts), mixture.layers(weights)
    owners = take(t, t.reshape(chosen, grouping.order.shape), grouping.order, 0)

    def through(number: int, rows: Value) -> Value:
        y = expert_product(t, rows, grouping.groups, layers[number], experts)
        if (bias := node.optional_input(mixture.biases[number])) is None:
            return y
        t.require_shape(bias, (experts, y.shape[1]))
        return t.loop(e.add, y, take(t, bias, owners, 0))

    tokens = t.loop(lambda choice: choice / mixture.k, grouping.order)
    inner = through(0, take(t, t.reshape(x, (count, width)), tokens, 0))
    assert isinstance(inner.shape[1], int)
    parts = mixture.activated_columns(inner.shape[1])
    hidden = t.loop(
        mixture.activation, *(t.slice(inner, 1, p.start, len(p), p.step) for p in parts)
    )
    results = take(t, through(1, hidden), grouping.places, 0)
    t.require_shape(results, (count, mixture.k, width))
    shares = t.reshape(shares, (*chosen.shape, 1))
    mixed = t.loop(lambda y, share: reduce_sum(y * share), results, shares, axes=[1], reduces=True)
    return t.reshape(mixed, t.shape)


def _per_token(t: Translator, table: Value, experts: Dim) -> Value:
    shape = (product(t.shape[:-1]), experts)
    t.require_shape(table, shape)
    return t.fitted(table, shape)


def _routed(t: Translator, mixture: Mixture, logits: Value) -> tuple[Value, Value]:
    """Each token's experts, and their shares in its result."""

    def normalized(share: Expr) -> Expr:
        return share / reduce_sum(share)

    (count, experts), keys = logits.shape, t.loop(ranking_key, logits)
    chosen = t.emit(TopPositionsOp(axis=1), [keys], I64, (count, mixture.k))
    given = t.source.optional_input(SHARES) if mixture.is_quantized else None
    shares = _per_token(t, given, experts) if given else t.loop(softmax_of, logits, axes=[1])
    shares = gather_elements(t, shares, chosen, axis=1)
    return chosen, t.loop(
        normalized, shares, axes=[1]
    ) if mixture.normalize_routing_weights else shares

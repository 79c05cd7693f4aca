"""Attention as one instruction, and the translation of the core's DotProductAttention."""

from __future__ import annotations

import math

from ort_core.errors import Unsupported
from ort_core.expressions import expr as e
from ort_core.expressions.expr import Expr
from ort_core.graph.dims import Shape
from ort_core.graph.nodes import Value
from ort_core.graph.types import dtype_code
from ort_core.loop_ir.dtypes import F32, F64
from ort_core.loop_ir.ops import RULED_OUT, AttentionForm, FusedAttention
from ort_core.loop_ir.primitives import reduce_max
from ort_core.loop_ir.translation.translator import Translator, translations
from ort_core.passes.idioms.attention import attention_ending_in

_MAX_DEPTH = 2048  # a kernel may be unrolled along it


def attend(
    t: Translator,
    q: Value,
    k: Value,
    v: Value,
    shape: Shape,
    form: AttentionForm,
    **given: Value | None,
) -> Value:
    """`given` has the further inputs of `FusedAttention`, by their roles."""
    if not all(isinstance(size := x.shape[-1], int) and size <= _MAX_DEPTH for x in (q, v)):
        raise Unsupported("its heads are large, or have no fixed size")
    operands = {role: value for role, value in given.items() if value}
    inputs = [q, k, v, *operands.values()]
    return t.emit(FusedAttention(form=form, roles=tuple(operands)), inputs, F32, shape)


def grouped(t: Translator, x: Value, heads: Shape) -> Value:
    """`x`, which broadcasts to [batch, heads, queries, any], with its heads as two axes."""
    batch, count, *rest = (1,) * (4 - x.rank) + x.shape
    if count == 1:
        return t.reshape(x, (batch, 1, 1, *rest))
    full = t.expand(x, (batch, heads[0] * heads[1], *rest))
    return t.reshape(full, (batch, *heads, *rest))


@translations.register("DotProductAttention", domain="ort_core")
def dot_product_attention(
    t: Translator,
    q: Value,
    k: Value,
    v: Value,
    bias: Value | None = None,
    first: Value | None = None,
    last: Value | None = None,
    *,
    scale: float | None = None,
    softcap: float = 0,
    hidden: float = -math.inf,
    zero_if_blind: int = 0,
    softmax_precision: int = 0,
) -> Value:
    (batch, count, length, size), shared = t.shape, k.shape[1]
    if {q.dtype, k.dtype, v.dtype} != {F32} or softmax_precision == dtype_code(F64):
        raise Unsupported("it is not in float32")
    if not isinstance(depth := q.shape[3], int) or not depth:
        raise Unsupported("its heads have no fixed size")
    heads = (count, 1) if shared == count else (shared, count // shared)
    form = AttentionForm(
        (depth**-0.5 if scale is None else scale) / (softcap or 1), softcap, hidden=hidden
    )
    blind = _blind(t, k, bias, first, last) if zero_if_blind else None
    given = {"mask": bias, "first": first, "last": last, "blind": blind}
    operands = {role: grouped(t, x, heads) for role, x in given.items() if x}
    k, v = (t.reshape(x, (*x.shape[:2], 1, *x.shape[2:])) for x in (k, v))
    y = attend(t, grouped(t, q, heads), k, v, (batch, *heads, length, size), form, **operands)
    return t.reshape(y, t.shape)


@translations.pattern("MatMul")
def spelled_attention(t: Translator, weights: Value, _: Value) -> Value | None:
    """One node for the attention that ends in this product, if one does."""
    unit = attention_ending_in(t.graph, t.source, sees_shared=True)
    if unit is None or weights.dtype != F32:
        return None
    given, shape = unit.node.attributes, t.shape
    scores = next(node for node in unit.members if node.is_op("MatMul")).output
    if scores.shape != weights.shape or weights.shape[:-1] != shape[:-1]:
        return None  # a mask or the values may broadcast the scores
    q, k, v = unit.node.reads[:3]
    mask, blind = map(unit.node.optional_input, (3, 4))
    if mask and "fill" in given:
        if not given["fill"] <= RULED_OUT:
            return None
        fill, zero = t.constant(given["fill"], F32), t.constant(0, F32)
        mask = t.loop(e.where, mask, *((fill, zero) if given["fills_where"] else (zero, fill)))
    if given["transposed_key"]:
        k = t.transpose(k, (*range(k.rank - 2), k.rank - 1, k.rank - 2))
    if given["grouped"]:
        heads = k.shape[1], shape[1] // k.shape[1]
        q, mask, blind = grouped(t, q, heads), *(x and grouped(t, x, heads) for x in (mask, blind))
        shape = (shape[0], *heads, *shape[2:])
    t.absorb(*unit.members[:-1])
    form = AttentionForm(
        given["scale"], replaces="fill" in given, zero_for_nan=given["zero_for_nan"]
    )
    return t.reshape(attend(t, q, k, v, shape, form, mask=mask, blind=blind), t.shape)


def _blind(t: Translator, k: Value, *operands: Value | None) -> Value:
    """Whether all of a query's biases are -inf."""

    def is_blind(key: Expr, bias: Expr | None, first: Expr | None, last: Expr | None) -> Expr:
        bias = bias or e.constant(0, F32)
        is_seen = (key >= (first or key)) & (key <= (last or key))
        return e.equal(reduce_max(e.where(is_seen, bias, e.minimum(bias, -math.inf))), -math.inf)

    shapes = [(1,) * (4 - x.rank) + x.shape for x in operands if x]
    rows = (t.shape[axis] if any(s[axis] != 1 for s in shapes) else 1 for axis in range(3))
    keys = t.counter(0, k.shape[2])
    return t.loop(is_blind, keys, *operands, shape=(*rows, *keys.shape), axes=[3], reduces=True)

"""Rotary position embeddings."""

from __future__ import annotations

from ort_core.errors import Unsupported
from ort_core.expressions.expr import Expr
from ort_core.expressions.special import shift_left
from ort_core.graph.nodes import Value
from ort_core.loop_ir.dtypes import F32, I64, U32
from ort_core.loop_ir.ops import SplitElements
from ort_core.loop_ir.primitives import reinterpret
from ort_core.loop_ir.translation.movement import take
from ort_core.loop_ir.translation.translator import Translator, translations


@translations.register("RotaryEmbedding")
def rotary_embedding(
    t: Translator,
    x: Value,
    cos: Value,
    sin: Value,
    positions: Value | None = None,
    *,
    interleaved: int,
    rotary_embedding_dim: int,
    num_heads: int = 0,
) -> Value:
    t.require(rotary_embedding_dim, 0, "rotary_embedding_dim is negative")
    if x.rank == 4:
        tokens = t.transpose(x, (0, 2, 1, 3))
    elif x.rank == 3 and num_heads > 0 and x.shape[2] % num_heads == 0:
        tokens = t.reshape(x, (*x.shape[:2], num_heads, x.shape[2] // num_heads))
    else:
        raise Unsupported("its heads are not known to be whole")
    half, tables = (rotary_embedding_dim or tokens.shape[3]) // 2, []
    for table in (cos, sin):
        table = take(t, table, positions, 0) if positions else table
        if table.rank != 3:
            raise Unsupported("its tables do not have a row for each token")
        t.infer.broadcast_to(table.shape[:2], tokens.shape[:2], "a table")
        t.require(table.shape[2], half, "the tables are narrower than half of what turns")
        tables.append(t.expand(t.slice(table, 2, 0, half), (*tokens.shape[:2], half)))
    t.checks += t.infer.checks
    y = rotate(t, tokens, tables[0], tables[1], bool(interleaved))
    return t.fitted(t.transpose(y, (0, 2, 1, 3)), t.shape) if x.rank == 4 else t.reshape(y, t.shape)


def rotate(t: Translator, x: Value, cos: Value, sin: Value, interleaved: bool) -> Value:
    """`x` is [batch, length, heads, size], and the tables are [batch, length, half]."""
    (*outer, size), half = x.shape, cos.shape[-1]
    t.require(size, 2 * half, "the rotary tables are wider than a head")
    turning = x if size == 2 * half else t.slice(x, 3, 0, 2 * half)
    tables = [t.reshape(table, (*outer[:2], 1, half)) for table in (cos, sin)]
    turned = (_turn_neighbours if interleaved else _turn_halves)(t, turning, *tables)
    return (
        turned if turning is x else t.concat([turned, t.slice(x, 3, 2 * half, size - 2 * half)], 3)
    )


def _turn_halves(t: Translator, x: Value, cos: Value, sin: Value) -> Value:
    pairs = t.reshape(x, (*x.shape[:3], 2, cos.shape[3]))
    turned = t.loop(
        lambda x, other, sign, cos, sin: x * cos + other * sign * sin,
        pairs,
        t.slice(pairs, 3, 1, 2, -1),
        t.constant([[-1], [1]], F32),
        *(t.reshape(table, (*table.shape[:3], 1, table.shape[3])) for table in (cos, sin)),
    )
    return t.reshape(turned, x.shape)


def _turn_neighbours(t: Translator, x: Value, cos: Value, sin: Value) -> Value:
    """A pair is stored as the halves of one number, so that vectors run along the pairs."""

    def turn(real: Expr, imaginary: Expr, cos: Expr, sin: Expr) -> Expr:
        parts = real * cos - imaginary * sin, imaginary * cos + real * sin
        low, high = (reinterpret(part, U32).astype(I64) for part in parts)
        return low + shift_left(high, 32)

    parts = (t.slice(x, 3, first, cos.shape[3], 2) for first in range(2))
    return t.emit(SplitElements(), [t.loop(turn, *parts, cos, sin)], F32, x.shape)

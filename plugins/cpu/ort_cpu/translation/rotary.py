"""Rotary position embeddings."""

from __future__ import annotations

import numpy as np

from ort_core.provider import Unsupported, Value
from ort_cpu.codegen.values import F32
from ort_cpu.translation.movement import take
from ort_cpu.translation.translator import Translator, translations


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
    pair, angles, axis = ((half, 2), (half, 1), 4) if interleaved else ((2, half), (1, half), 3)
    pairs = t.reshape(turning, (*outer, *pair))
    signs = t.constant(np.array([-1, 1], F32).reshape((2,) if interleaved else (2, 1)))
    tables = (t.reshape(table, (*outer[:2], 1, *angles)) for table in (cos, sin))
    turned = t.loop(
        lambda x, other, sign, cos, sin: x * cos + other * sign * sin,
        pairs,
        t.slice(pairs, axis, 1, 2, -1),
        signs,
        *tables,
    )
    turned = t.reshape(turned, turning.shape)
    return (
        turned if turning is x else t.concat([turned, t.slice(x, 3, 2 * half, size - 2 * half)], 3)
    )

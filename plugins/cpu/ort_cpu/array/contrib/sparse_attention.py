"""SparseAttention: GroupQueryAttention in which each block of queries sees some blocks of keys."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ort_core.provider import Array
from ort_cpu.array.contrib.grouped_attention import GroupQueryAttention
from ort_cpu.array.indexing import checked
from ort_cpu.array.registry import MICROSOFT, ops


@dataclass(frozen=True)
class _BlockSparse(GroupQueryAttention):
    """`layouts` is [layouts, query blocks, key blocks]. The heads take the layouts in turn."""

    layouts: Array = field(kw_only=True)
    block_size: int = field(kw_only=True)

    def _attend(
        self, q: Array, cache: list[Array], firsts: Array, ends: Array, *_: Array | None
    ) -> tuple[Array, Array]:
        queries = np.minimum(firsts[:, None] + np.arange(q.shape[2]), ends[:, None] - 1)
        keys = np.arange(cache[0].shape[2])
        layout = np.arange(self.num_heads)[:, None, None] % len(self.layouts)
        blocks = queries[:, None, :, None] // self.block_size, keys // self.block_size
        bias = np.where(self.layouts[layout, *blocks], 0, -np.inf)
        return super()._attend(q, cache, firsts, ends, bias, None)


@ops.kernel("SparseAttention", domain=MICROSOFT)
def sparse_attention(
    query: Array,
    key: Array | None,
    value: Array | None,
    past_key: Array,
    past_value: Array,
    row_edges: Array,
    columns: Array,
    total_length: Array,
    lengths: Array,
    cos: Array | None = None,
    sin: Array | None = None,
    *,
    sparse_block_size: int,
    **attributes: Any,
) -> tuple[Array, ...]:
    """The layouts come as compressed sparse rows."""
    if total_length.item() > past_key.shape[2]:
        raise ValueError(f"{total_length.item()} tokens do not fit a cache of {past_key.shape[2]}")
    blocks = row_edges.shape[1] - 1
    layouts = np.zeros((len(row_edges), blocks, blocks), bool)
    for layout, edges, listed in zip(layouts, row_edges, columns, strict=True):
        rows = np.arange(blocks).repeat(np.diff(checked(edges, len(listed) + 1, 0)))
        layout[rows, checked(listed[edges[0] : edges[-1]], blocks, 0)] = True
    attend = _BlockSparse(layouts=layouts, block_size=sparse_block_size, **attributes)
    return attend(query, key, value, past_key, past_value, lengths - 1, total_length, cos, sin)[:3]

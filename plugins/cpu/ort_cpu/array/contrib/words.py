"""Convolutions and pools over words, which are padded at their ends."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ort_core.provider import Array
from ort_core.provider.shapes import windows
from ort_cpu.array.convolution import window_view
from ort_cpu.array.indexing import checked
from ort_cpu.array.registry import MICROSOFT, ops


@ops.kernel("WordConvEmbedding", domain=MICROSOFT)
def embed_words(words: Array, w: Array, bias: Array, table: Array) -> Array:
    """Each filter's best response along a word, whose characters are padded with 0."""
    filters, _, span, _ = w.shape
    lengths = (words > 0).sum(1) * (words[:, 0] > 0)
    characters = table[checked(words, len(table), 0)]
    runs = sliding_window_view(characters, span, 1)
    responses = np.tensordot(runs, w[:, 0], ((3, 2), (1, 2))) + bias.reshape(filters)
    is_inside = np.arange(runs.shape[1]) <= np.maximum(lengths - span, 0)[:, None]
    best = responses.max(1, where=is_inside[..., None], initial=-np.inf)
    return np.where(lengths[:, None] > 0, np.tanh(best), 0)


@ops.kernel("MaxpoolWithMask", domain=MICROSOFT)
def masked_max_pool(
    x: Array, mask: Array, *, kernel_shape: tuple[int, ...], **geometry: Any
) -> Any:
    """Each row of a window ends at its first masked element."""
    axes, lowest = windows(x.shape[2:], kernel_shape, geometry), np.finfo(x.dtype).min
    is_kept = mask != 0
    if x.ndim > 3:  # as in onnxruntime, the first element of an image is never masked
        is_kept[:, :, *[0] * len(axes)] = True
    is_kept = np.logical_and.accumulate(window_view(is_kept, axes, True), x.ndim - 1)
    return window_view(x, axes, lowest).max(tuple(range(2, x.ndim)), where=is_kept, initial=lowest)

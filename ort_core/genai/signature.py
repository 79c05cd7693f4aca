"""Telling what each of a decoder's inputs is for, and feeding those that follow from the tokens."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ort_core.genai.errors import BadValue
from ort_core.genai.spec import ModelSpec
from ort_core.graph.description import NodeArg
from ort_core.graph.types import Array, DType, TensorType
from ort_core.session.settings import CACHED_TOKENS

CACHE_FLAG, KEPT_LOGITS = "use_cache_branch", "num_logits_to_keep"


@dataclass(frozen=True)
class CachePort:
    """An input and its output, each [batch, heads, tokens, size]."""

    past: str
    present: str
    dtype: DType
    heads: int
    size: int

    def zeros(self, batch: int, tokens: int) -> Array:
        return np.zeros((batch, self.heads, tokens, self.size), self.dtype)


class Signature:
    def __init__(
        self, spec: ModelSpec, inputs: Sequence[NodeArg], outputs: Sequence[NodeArg]
    ) -> None:
        self._names = names = spec.names
        self.caches = [port for arg in inputs if (port := _cache_port(spec, arg))]
        pasts = {port.past for port in self.caches}
        self._dtypes = {arg.name: _dtype(arg) for arg in inputs if arg.name not in pasts}
        self.takes_positions = names.position_ids in self._dtypes
        self.has_capacity = CACHED_TOKENS in self._dtypes
        self.only_counts_mask = any(a.name == CACHED_TOKENS and a.shape == [0, 0] for a in inputs)
        known = [names.input_ids, names.attention_mask, names.position_ids]
        known += CACHE_FLAG, KEPT_LOGITS, CACHED_TOKENS
        given = {arg.name for arg in (*inputs, *outputs)}
        for name in (names.input_ids, names.logits, *(port.present for port in self.caches)):
            if name not in given:
                raise BadValue(f"{spec.file} has no {name!r}, so the config does not describe it")
        if unknown := [name for name in self._dtypes if name not in known]:
            raise BadValue(
                f"{spec.file} has the input {unknown[0]!r}, which is neither its tokens, mask "
                f"or positions, nor a cache named like {names.caches[0][0]!r}"
            )
        if not self.caches:
            raise BadValue(
                f"{spec.file} has no key-value cache: export it for text-generation-with-past"
            )

    def feeds(self, tokens: Array, mask: Array, positions: Array | None) -> dict[str, Array]:
        """All but the caches. `mask` covers the tokens that these hold, and then the new ones."""
        names = self._names
        held = 0 if self.only_counts_mask else mask.shape[1] - tokens.shape[1]
        values = {
            names.input_ids: tokens,
            names.attention_mask: mask,
            names.position_ids: positions,
            CACHED_TOKENS: np.empty((0, held), bool),
            CACHE_FLAG: [held > 0],
            KEPT_LOGITS: tokens.shape[1],
        }
        return {name: np.asarray(values[name], dtype) for name, dtype in self._dtypes.items()}


def _dtype(arg: NodeArg) -> DType:
    if not isinstance(arg.value_type, TensorType) or arg.value_type.dtype is None:
        raise BadValue(f"the input {arg.name!r} is {arg.type}, and must be a tensor")
    return arg.value_type.dtype


def _cache_port(spec: ModelSpec, arg: NodeArg) -> CachePort | None:
    for past, present in spec.names.caches:
        before, _, after = map(re.escape, past.partition("%d"))
        if layer := re.fullmatch(rf"{before}(\d+){after}", arg.name):
            return CachePort(
                arg.name, present.replace("%d", layer[1]), _dtype(arg), *_sizes(spec, arg)
            )
    return None


def _sizes(spec: ModelSpec, arg: NodeArg) -> tuple[int, int]:
    if len(arg.shape) != 4 or isinstance(arg.shape[2], int):
        raise BadValue(
            f"the cache {arg.name!r} has the shape {arg.shape}, "
            "and must be [batch, heads, tokens, size] for any number of tokens"
        )
    _, heads, _, size = arg.shape
    heads = heads if isinstance(heads, int) else spec.key_heads
    size = size if isinstance(size, int) else spec.head_size
    if not (heads and size):
        field = "head_size" if heads else "num_key_value_heads"
        raise BadValue(f"the config lacks model.decoder.{field}, which {arg.name!r} leaves open")
    return heads, size

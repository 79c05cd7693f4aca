"""Multiply-adds of float32, with weights that are stored in 16 bits where that is exact."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from ort_core.provider import Array
from ort_cpu.arithmetic.panels import as_bytes, by_panel, panel_vectors, stored
from ort_cpu.codegen.function import Function
from ort_cpu.codegen.target import Target
from ort_cpu.codegen.values import F16, F32, U16, U32, Ptr, Val
from ort_cpu.kernels.arithmetic import Arithmetic, Operands
from ort_cpu.runtime.memory import WeightStore

Storage: TypeAlias = Literal["float32", "float16", "bfloat16"]

_NARROWED_FROM = 1 << 12  # weights: fewer than this stay in the cache anyway


def offers(operands: Operands) -> Iterator[Arithmetic]:
    if operands.dtype == F32 and not operands.blocks:
        target, weights, vectors = operands.target, operands.weights, panel_vectors(operands)
        storage = "float32" if weights is None else exact_storage(target, weights)
        yield Float32(target, vectors, storage)


def exact_storage(target: Target, weights: Array) -> Storage:
    if weights.size >= _NARROWED_FROM:
        parts = weights.flat[:256], weights  # the first few settle most cases
        if not any(np.bitwise_or.reduce(part.view(U32), None) & 0xFFFF for part in parts):
            return "bfloat16"
        with np.errstate(over="ignore"):
            if target.has_half and all((part.astype(F16) == part).all() for part in parts):
                return "float16"
    return "float32"


@dataclass(frozen=True)
class Float32(Arithmetic):
    """As bfloat16, two vectors are stored in one, the first in the low halves. An odd one
    follows as it is.
    """

    storage: Storage = "float32"

    @property
    def step_bytes(self) -> int:
        return (4 if self.storage == "float32" else 2) * self.columns

    @property
    def unrolled(self) -> int:
        return 4 if self.target.architecture == "aarch64" else 1

    def pack(self, operands: Operands, store: WeightStore) -> Array:
        panels = by_panel(self, operands.matrices)
        if self.storage != "bfloat16":
            return stored(store, panels, F16 if self.storage == "float16" else F32)
        steps, lanes = panels.view(U32)[..., 0], self.target.lanes
        packed, even = store.empty(steps.shape, U16), self.vectors // 2 * 2 * lanes
        halves = steps[..., :even].reshape(*steps.shape[:-1], -1, 2, lanes)
        pairs = packed[..., :even].view(U32).reshape(halves[..., 0, :].shape, copy=False)
        np.right_shift(halves[..., 0, :], 16, out=pairs)
        pairs |= halves[..., 1, :]
        packed[..., even:] = steps[..., even:] >> 16
        return as_bytes(packed)

    def load_step(self, f: Function, b: Ptr) -> list[Val]:
        if self.storage == "bfloat16":
            pairs = ((b.cast(U32) + n * f.lanes).load(f.lanes) for n in range(self.vectors // 2))
            halves = [half for pair in pairs for half in (pair << 16, pair & 0xFFFF0000)]
            if self.vectors % 2:
                halves.append((b.cast(U16) + len(halves) * f.lanes).load(f.lanes).to(U32) << 16)
            return [half.bits_as(F32) for half in halves]
        start = b.cast(F16 if self.storage == "float16" else F32)
        return [(start + n * f.lanes).load(f.lanes).to(F32) for n in range(self.vectors)]

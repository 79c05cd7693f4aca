"""Choosing each kind of kernel's tiling on first use, by timing a typical problem."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from time import perf_counter

import numpy as np

from ort_core.provider import Graph, TensorType, Value
from ort_core.provider.loops import (
    AttentionForm,
    Dense,
    FusedAttention,
    Instruction,
    LoopOp,
    SliceView,
)
from ort_dml.webgpu.lowering import Target
from ort_dml.webgpu.planning import plan_region
from ort_dml.webgpu.provider import WebGpuProvider
from ort_dml.webgpu.region import Region
from ort_dml.webgpu.storage import F32
from ort_dml.webgpu.tuning import Kind, Tiling, fastest

# An input's shape, and the size of the weights or the number of keys.
PROBLEMS: dict[Kind, tuple[tuple[int, ...], int]] = {
    "product": ((1024, 512), 512),
    "few_rows": ((1, 1024), 1024),
    "attention": ((8, 256, 64), 256),
    "few_queries": ((8, 1, 64), 512),
}
_CHAIN = 8  # kernels in a run, which outweigh its transfers


def target_of(provider: WebGpuProvider) -> Target:
    device, tuning = provider.device, provider.tuning

    def tiling(kind: Kind) -> Tiling:
        if (key := (kind, tuning.tilings[kind])) not in device.tilings:
            device.tilings[key] = fastest(key[1], partial(_seconds, provider, kind))
        chosen: Tiling = device.tilings[key]
        return chosen

    limits = device.binding_count, max(device.uniform_alignment, 16)
    return Target(tuning, tiling, *limits, device.has_subgroups)


def _seconds(provider: WebGpuProvider, kind: Kind, tiling: Tiling) -> float:
    target = replace(target_of(provider), tiling=lambda _: tiling)
    region, times = Region(provider, plan_region(_problem(kind), [], target)), []
    for _ in range(3):
        start = perf_counter()
        region()
        times.append(perf_counter() - start)
    return min(times)


def _problem(kind: Kind) -> Graph:
    """It reads only constants, and gives only a sliver of its result."""
    (shape, size), nodes = PROBLEMS[kind], list[Instruction[LoopOp]]()
    x = Value.of(np.full(shape, 0.1, F32))
    op: LoopOp
    if len(shape) == 2:
        op, others = Dense(np.full((size, size), 1.1 / size, F32)), []
    else:
        op = FusedAttention(AttentionForm(1), ())
        others = [Value.of(np.full((shape[0], size, shape[2]), 0.1, F32))] * 2
    for _ in range(_CHAIN):
        nodes.append(Instruction.of(op, [x, *others], x := Value("", TensorType(F32, shape)), kind))
    sliver = Value("", TensorType(F32, (*shape[:-1], 1)))
    nodes.append(Instruction.of(SliceView(len(shape) - 1, 0), [x], sliver, kind))
    return Graph((), (sliver,), tuple(nodes))

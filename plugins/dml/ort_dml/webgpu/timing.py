"""Choosing each kind of kernel's tiling on first use, by timing a typical problem."""

from __future__ import annotations

from dataclasses import replace
from time import perf_counter

import numpy as np

from ort_core.provider import Graph, TensorType, Value
from ort_core.provider.loops import (
    AttentionForm,
    BroadcastView,
    Dense,
    FusedAttention,
    Instruction,
    LoopOp,
    SliceView,
)
from ort_dml.webgpu.lowering import Target
from ort_dml.webgpu.plan import RegionPlan
from ort_dml.webgpu.planning import plan_region
from ort_dml.webgpu.provider import WebGpuProvider
from ort_dml.webgpu.region import Region
from ort_dml.webgpu.storage import F32
from ort_dml.webgpu.tuning import Kind, Tiling

# An input's shape, and the size of the weights or the number of keys.
PROBLEMS: dict[Kind, tuple[tuple[int, ...], int]] = {
    "few_rows": ((1, 1024), 1024),
    "small_product": ((128, 768), 768),
    "medium_product": ((2048, 512), 512),
    "large_product": ((16384, 384), 384),
    "attention": ((16, 1024, 64), 256),
    "few_queries": ((8, 1, 64), 512),
}
_CHAIN = 6  # kernels in a run, which outweigh its transfers
_SECONDS_FOR_A_TILING = 0.02


def target_of(provider: WebGpuProvider) -> Target:
    device, tuning = provider.device, provider.tuning

    def tiling(kind: Kind) -> Tiling:
        if (key := (kind, tuning.tilings[kind])) not in device.tilings:
            device.tilings[key] = _fastest(provider, *key)
        chosen: Tiling = device.tilings[key]
        return chosen

    limits = device.binding_count, max(device.uniform_alignment, 16), device.workgroup_memory
    return Target(tuning, tiling, *limits, device.has_subgroups)


def _fastest(provider: WebGpuProvider, kind: Kind, tilings: tuple[Tiling, ...]) -> Tiling:
    if len(tilings) == 1:
        return tilings[0]
    problem = _problem(kind)
    plans = {tiling: _plan(provider, problem, tiling) for tiling in tilings}
    with provider.device.held():
        provider.device.compiled([step for plan in plans.values() for step in plan.steps])
    regions = {tiling: Region(provider, plan) for tiling, plan in plans.items()}
    return min(regions, key=lambda tiling: _seconds(regions[tiling]))


def _plan(provider: WebGpuProvider, problem: Graph, tiling: Tiling) -> RegionPlan:
    return plan_region(problem, [], replace(target_of(provider), tiling=lambda _: tiling))


def _seconds(region: Region) -> float:
    """The first run also allocates, but on a slow device that counts for little."""
    times: list[float] = []
    while len(times) < 5 and sum(times[1:] or times) < _SECONDS_FOR_A_TILING * (
        1 if times[1:] else 5
    ):
        start = perf_counter()
        region()
        times.append(perf_counter() - start)
    return min(times)


def _problem(kind: Kind) -> Graph:
    """It reads only constants, and gives only a sliver of its result."""
    (shape, size), nodes = PROBLEMS[kind], list[Instruction[LoopOp]]()
    row = Value.of(np.full(shape[-1], 0.1, F32))
    nodes.append(
        Instruction.of(BroadcastView(), [row], x := Value("", TensorType(F32, shape)), kind)
    )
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

"""What a region's plan comes to for one set of sizes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ort_core.provider import Array, Fail, Unsupported
from ort_dml.webgpu.plan import RegionPlan
from ort_dml.webgpu.provider import WebGpuProvider
from ort_dml.webgpu.tuning import Tuning


@dataclass(frozen=True)
class Submit:
    """Steps, each with its count of workgroups. With a `first`, it is a part of one long step."""

    steps: Sequence[tuple[int, int]]
    first: int | None = None


@dataclass(frozen=True)
class Frame:
    uniforms: Array
    slot_sizes: Array
    input_shapes: list[tuple[int, ...]]
    output_shapes: list[tuple[int, ...]]
    submits: list[Submit]

    @staticmethod
    def of(plan: RegionPlan, sizes: Sequence[int], provider: WebGpuProvider) -> Frame:
        found, tuning = plan.table(*sizes), provider.tuning
        for check in plan.checks:
            if (slack := found[check.slack]) < 0 or (slack and check.is_exact):
                raise Fail(check.message.format(*[found[number] for number in check.shown]))
        try:
            values = np.array(found, np.int64)
        except OverflowError:
            raise Unsupported("a size is past the range of int64") from None
        slot_sizes = np.maximum.reduceat(values[plan.sizes], plan.slot_starts)
        provider.check_size(max(int(slot_sizes.max()), plan.largest_weight))
        groups = values[plan.groups]
        iterations = values[plan.iterations] * (groups > 0)
        if (limit := tuning.loop_limit) and (most := iterations.max(initial=0)) > limit:
            raise Unsupported(f"it loops {most} times, and this adapter stops at {limit}")
        inputs, outputs = (
            [tuple([found[number] for number in port.shape]) for port in ports]
            for ports in (plan.inputs, plan.outputs)
        )
        submits = _submits(groups, (iterations + 1) * plan.invocations, tuning)
        return Frame(values[plan.uniforms].astype(np.uint32), slot_sizes, inputs, outputs, submits)


def _submits(groups: Array, costs: Array, tuning: Tuning) -> list[Submit]:
    """The work in order, in parts of at most `submit_steps`, or else of one workgroup."""
    (active,) = np.nonzero(groups > 0)
    work = list(zip(active.tolist(), groups[active].tolist(), strict=True))
    submits, most, limit = list[Submit](), tuning.first_submit, tuning.submit_steps
    if groups.astype(float) @ costs <= limit:
        while len(work) > most * 3 // 2:
            submits.append(Submit(work[:most]))
            work, most = work[most:], 2 * most
        return [*submits, Submit(work)]
    steps, total = list[tuple[int, int]](), 0
    for (step, count), cost in zip(work, costs[active].tolist(), strict=True):
        if steps and total + count * cost > limit:
            submits.append(Submit(steps))
            steps, total = [], 0
        if count * cost > limit:
            size = max(limit // cost, 1)
            submits += (Submit([(step, min(size, count - n))], n) for n in range(0, count, size))
        else:
            steps.append((step, count))
            total += count * cost
    return [*submits, Submit(steps)]

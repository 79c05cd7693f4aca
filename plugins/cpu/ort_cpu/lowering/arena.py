"""Giving buffers their places in the arena, once for all sizes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce

from ort_core.provider import Node
from ort_core.provider.loops import typical
from ort_core.provider.shapes import Dim, ceil_div, max_dim, opaque
from ort_cpu.lowering.views import Buffer
from ort_cpu.runtime.memory import ALIGNMENT


@dataclass(eq=False)
class _Bin:
    """Buffers that are never in use at the same time. It is as large as the largest of them."""

    sizes: dict[Dim, None] = field(default_factory=dict)
    typical_size: float = 0


def aligned(size: Dim) -> Dim:
    return ceil_div(size, ALIGNMENT) * ALIGNMENT


def in_place(
    uses: Sequence[Sequence[Buffer]],
    nodes: Sequence[Node],
    replaceable: Mapping[Buffer, Sequence[Buffer]],
) -> dict[Buffer, Buffer]:
    """The buffer whose memory each one uses, given the buffers and the node of each step.

    A result that replaces an operand is in the cache already, so no line is fetched to be written.
    """
    last_user = {b: node for buffers, node in zip(uses, nodes, strict=True) for b in buffers}
    owners: dict[Buffer, Buffer] = {}
    for buffers, node in zip(uses, nodes, strict=True):
        for buffer in buffers:
            if buffer not in owners:
                spent = (b for b in replaceable.get(buffer, ()) if last_user.get(b) is node)
                owners[buffer] = next((owners[b] for b in spent if b in owners), buffer)
    return owners


def offset_of(buffer: Buffer, middle: Dim) -> Dim:
    """Threads divide most buffers in order. With two, each then keeps to its side of a bin's
    middle, and need not take lines from the other's cache to write them.
    """
    return middle - _half(buffer.size)


def _half(size: Dim) -> Dim:
    return ceil_div(size, 2 * ALIGNMENT) * ALIGNMENT


def plan_arena(uses: Sequence[Sequence[Buffer]], start: Dim) -> tuple[dict[Buffer, Dim], Dim]:
    """The middle of each buffer's bin and the arena's end, given the buffers of each step."""
    last_use = {buffer: step for step, buffers in enumerate(uses) for buffer in buffers}
    bin_of: dict[Buffer, _Bin] = {}
    free: list[_Bin] = []
    for step, buffers in enumerate(uses):
        for buffer in buffers:
            if buffer not in bin_of:
                chosen = bin_of[buffer] = _take(free, size := typical(buffer.size))
                chosen.sizes[buffer.size] = None
                chosen.typical_size = max(chosen.typical_size, size)
        free += [bin_of[buffer] for buffer in dict.fromkeys(buffers) if last_use[buffer] == step]
    offsets: dict[_Bin, Dim] = {}
    for each in dict.fromkeys(bin_of.values()):
        half = _half(reduce(max_dim, each.sizes))
        offsets[each] = start + half
        start = opaque(start + 2 * half)
    return {buffer: offsets[each] for buffer, each in bin_of.items()}, start


def _take(free: list[_Bin], size: float) -> _Bin:
    """The latest bin that is about large enough, since its memory is still in the cache."""
    recent = range(len(free) - 1, max(len(free) - 17, -1), -1)
    fitting = [index for index in recent if size <= free[index].typical_size <= 16 * size + 4096]
    growing = [index for index in recent if free[index].typical_size < size]
    if fitting or growing:
        return free.pop(fitting[0] if fitting else max(growing, key=lambda i: free[i].typical_size))
    return free.pop() if len(free) > 16 else _Bin()

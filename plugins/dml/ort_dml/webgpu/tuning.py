"""How kernels divide their work."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from time import perf_counter
from typing import Literal

from ort_dml.adapters import Adapter

Kind = Literal["product", "few_rows", "attention", "few_queries"]
_SECONDS_FOR_A_KIND = 0.25


@dataclass(frozen=True)
class Tiling:
    """An invocation computes `rows` rows of `quads` times four columns, or `rows` queries.

    `splits` invocations share the depth or the keys. With a `side`, that many by that many
    invocations keep their operands' tiles in workgroup memory.
    """

    rows: int = 1
    quads: int = 1
    splits: int = 1
    side: int = 0


@dataclass(frozen=True)
class Tuning:
    """Of each kind's `tilings`, the fastest is used. The likeliest is the first.

    Up to `few_rows` rows or queries count as few. A row of up to `serial_row` elements is reduced
    by one invocation, and a longer one by a workgroup.

    `loop_limit` is the number of loop iterations after which an invocation is cut short.
    A submit has at most `submit_steps` of them, over all its invocations, since a driver resets a
    GPU whose job takes 2 s. One is up to 64 multiply-adds, or a few vectors read and written.
    """

    tilings: Mapping[Kind, tuple[Tiling, ...]]
    few_rows: int
    serial_row: int
    loop_limit: int | None = None
    submit_steps: int = 1 << 26


GPU = Tuning(
    {
        "product": (
            Tiling(4, 1, side=16),
            Tiling(8, 2, side=8),
            Tiling(8, 1),
            Tiling(4, 1, side=8),
        ),
        "few_rows": (Tiling(splits=16), Tiling(splits=4), Tiling(splits=64)),
        "attention": (Tiling(), Tiling(splits=4), Tiling(2)),
        "few_queries": (Tiling(splits=64), Tiling(splits=16)),
    },
    few_rows=8,
    serial_row=32,
)

# A CPU has no workgroup memory to gain from, and pays dearly for barriers. It has no watchdog, but
# Mesa's llvmpipe leaves its loops silently once they have run 65,535 times in all.
SOFTWARE = Tuning(
    {
        "product": (Tiling(8),),
        "few_rows": (Tiling(),),
        "attention": (Tiling(2),),
        "few_queries": (Tiling(),),
    },
    few_rows=2,
    serial_row=8192,
    loop_limit=65000,
    submit_steps=1 << 62,
)


def tuning_for(adapter: Adapter) -> Tuning:
    return SOFTWARE if adapter.kind == "software" else GPU


def fastest(tilings: tuple[Tiling, ...], seconds: Callable[[Tiling], float]) -> Tiling:
    """Those that there is no time left for are passed over."""
    if len(tilings) == 1:
        return tilings[0]
    times, deadline = {}, perf_counter() + _SECONDS_FOR_A_KIND
    for tiling in tilings:
        times[tiling] = seconds(tiling)
        if len(times) > 1 and perf_counter() > deadline:
            break
    return min(times, key=times.__getitem__)

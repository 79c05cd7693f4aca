"""How kernels divide their work."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

from ort_dml.adapters import Adapter

Kind = Literal[
    "few_rows", "small_product", "medium_product", "large_product", "attention", "few_queries"
]


@dataclass(frozen=True)
class Tiling:
    """An invocation computes `rows` rows of `quads` times four columns, or `rows` queries.

    A workgroup has so many `lanes`, of which `splits` share the depth or the keys. Or else they
    stand in rows of `across`, and keep tiles of their operands in workgroup memory. A product's
    tiles are `steps` times four deep.
    """

    rows: int = 1
    quads: int = 1
    splits: int = 1
    lanes: int = 64
    across: int = 0
    steps: int = 4


@dataclass(frozen=True)
class Tuning:
    """Of each kind's `tilings`, the fastest is used.

    Up to `few_rows` and `few_queries` count as few. `product_sizes` has the most results of each
    kind of product below the large one. A row of up to `serial_row` elements is reduced by one
    invocation, and a longer one by a workgroup. Where several workgroups share a row, each of their
    invocations takes `part_turns` elements.

    `loop_limit` is the number of loop iterations after which an invocation is cut short.
    A submit has at most `submit_steps` of them, over all its invocations, since a driver resets a
    GPU whose job takes 2 s. One is up to 64 multiply-adds, or a few vectors read and written.
    A run's first submit has at most `first_submit` dispatches, and each later one twice as many,
    so that the device works while the host encodes.
    """

    tilings: Mapping[Kind, tuple[Tiling, ...]]
    few_rows: int
    few_queries: int
    product_sizes: Mapping[Kind, int]
    serial_row: int
    part_turns: int
    loop_limit: int | None = None
    submit_steps: int = 1 << 27
    first_submit: int = 16


_SMALL_TILES, _TILES = Tiling(4, 1, lanes=64, across=8), Tiling(4, 2, lanes=128, across=8)
GPU = Tuning(
    {
        "few_rows": (Tiling(splits=32, lanes=256), Tiling(splits=8)),
        "small_product": (Tiling(4, splits=16, lanes=128), _SMALL_TILES),
        "medium_product": (_TILES, _SMALL_TILES),
        "large_product": (Tiling(8, 2, lanes=128, across=16), _TILES, Tiling(8)),
        "attention": (Tiling(4, lanes=128, across=8), Tiling(2, lanes=128, across=8)),
        "few_queries": (Tiling(splits=64), Tiling(splits=16)),
    },
    few_rows=4,
    few_queries=4,
    product_sizes={"small_product": 1 << 18, "medium_product": 1 << 22},
    serial_row=32,
    part_turns=8,
)
_DISCRETE = replace(GPU, submit_steps=1 << 29)

# A CPU has no workgroup memory to gain from, and pays dearly for barriers. It has no watchdog, but
# Mesa's llvmpipe leaves its loops silently once they have run 65,535 times in all.
SOFTWARE = Tuning(
    {
        "few_rows": (Tiling(),),
        "large_product": (Tiling(8),),
        "attention": (Tiling(2),),
        "few_queries": (Tiling(),),
    },
    few_rows=2,
    few_queries=2,
    product_sizes={},
    serial_row=8192,
    part_turns=128,
    loop_limit=65000,
    submit_steps=1 << 62,
    first_submit=1 << 62,
)


def tuning_for(adapter: Adapter) -> Tuning:
    return {"software": SOFTWARE, "discrete": _DISCRETE}.get(adapter.kind, GPU)

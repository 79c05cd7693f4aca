"""How kernels divide their work, by the kind of adapter."""

from __future__ import annotations

from dataclasses import dataclass

from ort_dml.adapters import Adapter


@dataclass(frozen=True)
class Tuning:
    """A row of up to `serial_row` elements is reduced by one invocation, else by a workgroup.

    `loop_limit` is the number of loop iterations after which an invocation is cut short.
    A submit has at most `submit_steps` of them, over all its invocations, since a driver resets a
    GPU whose job takes 2 s. One is up to 64 multiply-adds, or a few vectors read and written.
    """

    shared_tiles: bool
    tile_rows: int
    serial_row: int
    loop_limit: int | None = None
    submit_steps: int = 1 << 26


GPU = Tuning(shared_tiles=True, tile_rows=4, serial_row=32)

# A CPU has no shared memory to gain from, and pays dearly for barriers. It has no watchdog, but
# Mesa's llvmpipe leaves its loops silently once they have run 65,535 times in all.
SOFTWARE = Tuning(
    shared_tiles=False, tile_rows=8, serial_row=8192, loop_limit=65000, submit_steps=1 << 62
)


def tuning_for(adapter: Adapter) -> Tuning:
    return SOFTWARE if adapter.kind == "software" else GPU

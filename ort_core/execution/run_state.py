"""What the run in progress on this thread was asked to do, beyond computing its outputs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Set
from contextvars import ContextVar
from dataclasses import dataclass, field

from ort_core.errors import Fail


@dataclass(frozen=True)
class Event:
    """One timed step. Times are in seconds, on the clock of `time.perf_counter`.

    A step that fuses several nodes names the values that it `writes`.
    """

    name: str
    op_type: str
    start: float
    duration: float
    writes: tuple[str, ...] = ()


@dataclass(slots=True)  # not frozen, which would triple the cost of making one
class RunState:
    """`config` has the run's config entries. `events` is a list only while profiling.

    `overwritable` has the `id` of each input array that the caller wants updated in place. The one
    node that reads it, a TensorScatter or a GroupQueryAttention, may return it as its new cache.
    `on_device` names the outputs that the caller wants left on the program's device.
    """

    config: Mapping[str, str] = field(default_factory=dict)
    is_cancelled: Callable[[], bool] = lambda: False
    events: list[Event] | None = None
    overwritable: Set[int] = frozenset()
    on_device: Set[str] = frozenset()

    def check_cancelled(self) -> None:
        if self.is_cancelled():
            raise Fail("the run was stopped, because its terminate flag is set")


active_run: ContextVar[RunState | None] = ContextVar("active_run", default=None)
current_run: Callable[[], RunState | None] = active_run.get
"""None in a plain run, which has no run options and is not profiled."""

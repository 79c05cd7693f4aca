"""What the lowering needs of a back end."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from ort_core.provider import Array, DType, Settings
from ort_dml.adapters import Adapter

if TYPE_CHECKING:
    from ort_dml.operators import Operator
    from ort_dml.schedule import Schedule

Runner = Callable[[Sequence[Array]], list[Array]]
"""Takes the arrays for a schedule's inputs, and returns new ones. Many threads may call it."""


class Backend(Protocol):
    """One session's use of an adapter. Its device memory is freed when it and its runners go."""

    adapter: Adapter

    def check_size(self, dtype: DType, count: int, computed: bool) -> None:
        """Raise `Unsupported` if the device cannot hold such a buffer."""

    def refusal(self, operator: Operator) -> str | None:
        """Why the device cannot run `operator`, if it cannot."""

    def plan(self, schedule: Schedule) -> Any:
        """All that can be worked out without the device, as data for the start-up cache."""

    def source(self, plan: Any) -> str:
        """What the device is given, as text."""

    def load(self, plan: Any) -> Runner: ...


@dataclass(frozen=True)
class Provider:
    """The provider's state for one session."""

    backend: Backend
    settings: Settings

"""Running a partition that is lowered for one set of shapes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np

from ort_core.provider import Array, DType, Event, current_run
from ort_dml.backend import Provider
from ort_dml.checks import Check
from ort_dml.schedule import Schedule

LocatedChecks = tuple[tuple[int, Check], ...]
"""Each check, with the position of the array that holds its values."""


@dataclass(frozen=True)
class Lowered:
    """`dtypes` are those of the outputs.

    Values to be checked that the device computes come back after the outputs.
    """

    name: str
    schedule: Schedule
    dtypes: tuple[DType, ...]
    input_checks: LocatedChecks
    result_checks: LocatedChecks


class DeviceProgram:
    """It pickles as what was lowered, which is put on the device again."""

    def __init__(self, provider: Provider, lowered: Lowered) -> None:
        self._provider, self._lowered = provider, lowered
        self._run = provider.backend.load(lowered.schedule)

    def __reduce__(self) -> tuple[Any, ...]:
        return DeviceProgram, (self._provider, self._lowered)

    def __call__(self, *arrays: Array) -> tuple[Array, ...]:
        lowered = self._lowered
        _check(lowered.input_checks, arrays)
        state, start = current_run(), perf_counter()
        if state is not None:
            state.check_cancelled()
        results = self._run(arrays)
        _check(lowered.result_checks, results[len(lowered.dtypes) :])
        with np.errstate(all="ignore"):
            pairs = zip(results, lowered.dtypes, strict=False)
            outputs = tuple(array.astype(dtype, copy=False) for array, dtype in pairs)
        if state is not None and state.events is not None:
            state.events.append(Event(lowered.name, "DmlPartition", start, perf_counter() - start))
        return outputs


def _check(checks: LocatedChecks, arrays: Sequence[Array]) -> None:
    for position, check in checks:
        check(check.tensor.view_of(arrays[position]))

"""Running the iterations of a Loop or a Scan in generated code, if its body is one region.

Between iterations only addresses change, so nothing is copied: a state is read where the last
iteration wrote it, and a row is written straight into its stack.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ort_core.provider import Array, Program, Rewired, current_run
from ort_cpu.array.control_flow import Iterated, Iterations
from ort_cpu.codegen.loader import Library
from ort_cpu.runtime.layout import (
    ADDRESS,
    CELL,
    FIRST_OPERAND,
    MAX_ARGUMENTS,
    SOURCE,
    STRIDE,
    TOGGLE,
)
from ort_cpu.runtime.region import Frame, Region

_FEWEST_TRIPS = 16
_MOST_CYCLES = 1 << 20  # of an iteration. Beside more, Python's share does not count
_CYCLES_AT_ONCE = 1 << 26  # between two looks at signals
_FIRST_ROOM = 64  # rows, for a loop that may end early


@dataclass(frozen=True)
class NativeIterations:
    """A call gives None where the body, or this run of it, is not that simple."""

    body: Program
    library: Library
    driver: int  # its number there

    def __call__(self, job: Iterations) -> Iterated | None:
        run = current_run()
        if job.trips < _FEWEST_TRIPS or (run is not None and run.events is not None):
            return None
        wiring = self.body if isinstance(self.body, Rewired) else None
        given: Sequence[int] = wiring.inputs if wiring else range(len(job.inputs))
        find = getattr(wiring.program if wiring else self.body, "only_region", None)
        if not (found := find and find([job.inputs[position] for position in given])):
            return None
        region, frame, read = found
        if frame.cycles > _MOST_CYCLES or len(read) + len(frame.outputs) > MAX_ARGUMENTS // 2:
            return None
        results = [allocate() for allocate in frame.outputs]
        sources: Sequence[Any] = (*results, *job.inputs, *(wiring.constants if wiring else ()))
        picks: Sequence[int] = wiring.outputs if wiring else range(len(results))

        def is_steady(state: int) -> bool:
            """Whether it keeps its type, or else its value."""
            position, pick = job.first_carried + state, picks[state] - len(results)
            before, after = job.inputs[position], sources[picks[state]]
            if pick < 0:
                return _are_alike(before, after)
            return np.array_equal(before, after) if pick >= len(job.inputs) else pick == position

        are_rows_computed = all(pick < len(results) for pick in picks[job.carried :])
        if not (are_rows_computed and all(map(is_steady, range(job.carried)))):
            return None
        reads = [given[position] for position in read]
        if [job.inputs[position].dtype for position in reads] != region.dtypes:
            return None
        repetition = _Repetition(job, region, frame, reads, results, picks)
        return repetition.run(self.library.address_of(self.driver))


def _are_alike(before: Any, after: Array) -> bool:
    return isinstance(before, np.ndarray) and (before.shape, before.dtype) == (
        after.shape,
        after.dtype,
    )


class _Repetition:
    """`reads` has the body's input for each of the region's, and `picks` the region's output for
    each of the body's. A pick beyond the `results` is a state that never changes.
    """

    def __init__(
        self,
        job: Iterations,
        region: Region,
        frame: Frame,
        reads: Sequence[int],
        results: Sequence[Array],
        picks: Sequence[int],
    ) -> None:
        self._job, self._region, self._frame, self._picks = job, region, frame, picks
        self._results, self._first_result = results, FIRST_OPERAND + len(reads)
        self._count = np.zeros((), np.int64)
        self._cells = np.zeros((self._first_result + len(results), CELL), np.int64)
        self._cells[:, SOURCE] = np.arange(len(self._cells))
        self._held = [self._read(FIRST_OPERAND + n, position) for n, position in enumerate(reads)]
        self._stacks: dict[int, list[Array]] = {pick: [] for pick in picks[job.carried :]}
        self._spares = {n: np.empty_like(y) for n, y in enumerate(results) if n not in self._stacks}
        for number, spare in self._spares.items():  # even iterations write a result, odd ones this
            cell = self._cells[self._first_result + number]
            cell[ADDRESS] = address = results[number].ctypes.data
            cell[TOGGLE] = address ^ spare.ctypes.data

    def _read(self, number: int, position: int) -> Array:
        job, cell = self._job, self._cells[number]
        state = position - job.first_carried
        if state < 0:
            array = self._count
        elif 0 <= state - job.carried < len(job.scanned):
            array = np.ascontiguousarray(job.scanned[state - job.carried])
            cell[STRIDE] = array[:1].nbytes
        else:
            array = np.ascontiguousarray(job.inputs[position])
            if state < job.carried and self._picks[state] < len(self._results):
                cell[SOURCE] = self._first_result + self._picks[state]
        cell[ADDRESS] = array.ctypes.data
        return array

    def run(self, driver: int) -> Iterated | None:
        """None also if a step fails. Running it again from Python tells why."""
        job, count, room, status = self._job, 0, 0, 0
        may_end = job.obeys_flag and self._picks[0] < len(self._results)
        flag = self._first_result + self._picks[0] if may_end else -1
        while count < job.trips and not status:
            if run := current_run():
                run.check_cancelled()
            if count == room:
                is_open = may_end or job.trips > 1 << 32
                room = int(min(job.trips, max(4 * count, _FIRST_ROOM) if is_open else math.inf))
                self._add_room(room - count)
            stop = min(room, count + _CYCLES_AT_ONCE // (self._frame.cycles + 100))
            status = self._region.repeat(self._frame, driver, self._cells, self._count, stop, flag)
            count = int(self._count)
        if status < 0:
            return None
        stacks = {
            pick: parts[0] if len(parts) == 1 and count == room else _joined(parts, room - count)
            for pick, parts in self._stacks.items()
        }

        def final(number: int, pick: int) -> Any:
            if pick in stacks:
                return stacks[pick][-1, ...]
            if pick in self._spares:
                return self._results[pick] if count % 2 else self._spares[pick]
            return job.inputs[job.first_carried + number]

        states = map(final, range(job.carried), self._picks)
        return Iterated(tuple(states), [stacks[pick] for pick in self._picks[job.carried :]])

    def _add_room(self, rows: int) -> None:
        for pick, parts in self._stacks.items():
            row, cell = self._results[pick], self._cells[self._first_result + pick]
            parts.append(np.empty((rows, *row.shape), row.dtype))
            cell[ADDRESS], cell[STRIDE] = parts[-1].ctypes.data, row.nbytes


def _joined(parts: Sequence[Array], unused: int) -> Array:
    return np.concatenate([*parts[:-1], parts[-1][: len(parts[-1]) - unused]])

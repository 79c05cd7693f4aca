"""Compiling on a second thread, while NumPy packs weights. Both release the GIL."""

from __future__ import annotations

from _queue import SimpleQueue  # gevent replaces that of `queue` with one for greenlets
from collections.abc import Iterable
from contextlib import suppress

from ort_core.provider import start_thread, system_lock
from ort_cpu.codegen.function import Routine
from ort_cpu.codegen.jit import compile_routine
from ort_cpu.codegen.linker import MachineCode
from ort_cpu.codegen.target import Target


def compile_as_they_come(routines: Iterable[Routine], target: Target) -> list[MachineCode]:
    waiting: SimpleQueue[Routine | None] = SimpleQueue()
    codes: dict[Routine, MachineCode] = {}
    wanted: list[Routine] = []
    working = system_lock()

    def work() -> None:
        with working, suppress(Exception):  # the caller meets it again, below
            while (routine := waiting.get()) is not None and wanted:
                if routine not in codes:
                    codes[routine] = compile_routine(routine, target)

    start_thread(work)
    try:
        for routine in routines:
            wanted.append(routine)
            waiting.put(routine)
        waiting.put(None)
        with working:
            return [codes.get(routine) or compile_routine(routine, target) for routine in wanted]
    finally:
        wanted.clear()
        waiting.put(None)
        with working:  # LLVM must be idle before a fork or Python's exit
            pass

"""Compiling on a second thread, while NumPy packs weights. Both release the GIL."""

from __future__ import annotations

import threading
from collections.abc import Iterable
from contextlib import suppress
from queue import SimpleQueue

from ort_cpu.codegen.function import Routine
from ort_cpu.codegen.jit import compile_routine
from ort_cpu.codegen.loader import MachineCode
from ort_cpu.codegen.target import Target


def compile_as_they_come(routines: Iterable[Routine], target: Target) -> list[MachineCode]:
    """This uses no executor, since those refuse work once the main thread has ended."""
    waiting: SimpleQueue[Routine | None] = SimpleQueue()
    codes: dict[Routine, MachineCode] = {}
    wanted: list[Routine] = []

    def work() -> None:
        with suppress(Exception):  # the caller meets it again, below
            while (routine := waiting.get()) is not None and wanted:
                if routine not in codes:
                    codes[routine] = compile_routine(routine, target)

    worker = threading.Thread(target=work, name="ort-cpu-compiler")
    with suppress(RuntimeError):  # no thread starts while Python exits
        worker.start()
    try:
        for routine in routines:
            wanted.append(routine)
            waiting.put(routine)
        waiting.put(None)
        if worker.is_alive():
            worker.join()
        return [codes.get(routine) or compile_routine(routine, target) for routine in wanted]
    finally:
        wanted.clear()
        waiting.put(None)

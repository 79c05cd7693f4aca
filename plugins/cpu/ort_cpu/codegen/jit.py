"""Compiling routines to object code."""

from __future__ import annotations

from functools import lru_cache

from ort_core.provider import system_lock
from ort_cpu.codegen import llvm
from ort_cpu.codegen.function import Function, Routine, name_of
from ort_cpu.codegen.target import Target


class MachineCode:
    """One function, and the generated functions that it calls, by the names that it gives them."""

    def __init__(self, routine: Routine, target: Target) -> None:
        self.routine, self.architecture, self._target = routine, target.architecture, target
        source, callees = _written(routine, target)
        self.callees = {name: machine_code(callee, target) for callee, name in callees.items()}
        self._content: str | bytes = source
        self._lock = system_lock()

    @property
    def is_compiled(self) -> bool:
        return isinstance(self._content, bytes)

    def object_file(self) -> bytes:
        """The first thread that asks compiles it."""
        with self._lock:
            if isinstance(self._content, str):
                self._content = llvm.emitted(self._content, self._target)
            return self._content


machine_code = lru_cache(maxsize=1024)(MachineCode)


def llvm_ir(routine: Routine, target: Target) -> str:
    return llvm.optimized_text(_written(routine, target)[0], target)


def assembly(routine: Routine, target: Target) -> str:
    return llvm.emitted(_written(routine, target)[0], target, as_object=False).decode()


def _written(routine: Routine, target: Target) -> tuple[str, dict[Routine, str]]:
    routine.write(function := Function(target))
    return function.module(name_of(routine)), function.callees

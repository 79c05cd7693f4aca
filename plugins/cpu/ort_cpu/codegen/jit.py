"""Compiling routines to object code."""

from __future__ import annotations

from functools import lru_cache
from hashlib import sha256
from weakref import WeakValueDictionary

from ort_core.provider import system_lock
from ort_cpu.codegen import llvm
from ort_cpu.codegen.function import Function, Routine, name_of
from ort_cpu.codegen.target import Target


class Module:
    """The text of one function, and later its object file."""

    def __init__(self, source: str, target: Target) -> None:
        self._content: str | bytes = source
        self._target, self._lock = target, system_lock()

    @property
    def is_compiled(self) -> bool:
        return isinstance(self._content, bytes)

    def object_file(self) -> bytes:
        """The first thread that asks compiles it."""
        with self._lock:
            if isinstance(self._content, str):
                self._content = llvm.emitted(self._content, self._target)
            return self._content


_modules: WeakValueDictionary[tuple[str, Target], Module] = WeakValueDictionary()


class MachineCode:
    """One function, and the generated functions that it calls, by the names that it gives them.

    Those that differ only in what they call have the same text, and so share their `module`.
    """

    def __init__(self, routine: Routine, target: Target) -> None:
        self.routine, self.architecture = routine, target.architecture
        source, callees = _written(routine, target)
        self.callees = {name: machine_code(callee, target) for callee, name in callees.items()}
        key = sha256(source.encode()).hexdigest(), target
        self.module = _modules.setdefault(key, Module(source, target))


machine_code = lru_cache(maxsize=1024)(MachineCode)


def llvm_ir(routine: Routine, target: Target) -> str:
    return llvm.optimized_text(_written(routine, target)[0], target)


def assembly(routine: Routine, target: Target) -> str:
    return llvm.emitted(_written(routine, target)[0], target, as_object=False).decode()


def _written(routine: Routine, target: Target) -> tuple[str, dict[Routine, str]]:
    routine.write(function := Function(target))
    return function.module(name_of(routine)), function.callees

"""Compiling routines to object code."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from functools import lru_cache
from hashlib import sha256
from weakref import WeakValueDictionary

from ort_core.provider import system_lock
from ort_cpu.codegen import llvm
from ort_cpu.codegen.batch import ObjectCode, compiled
from ort_cpu.codegen.function import Function, Routine, name_of
from ort_cpu.codegen.target import Target


class Module:
    """The text of one function, until the first thread that needs its code compiles it."""

    def __init__(self, source: str, target: Target) -> None:
        self._content: str | ObjectCode = source
        self._target, self._lock = target, system_lock()

    @property
    def is_compiled(self) -> bool:
        return not isinstance(self._content, str)

    def object_code(self) -> ObjectCode:
        with self._lock:
            if isinstance(self._content, str):
                (self._content,) = compiled([self._content], self._target)
            return self._content

    @staticmethod
    def compile_together(modules: Sequence[Module]) -> None:
        """Those of these modules, all for one target, that no other thread has taken."""
        sources: dict[Module, str] = {}
        with ExitStack() as afterwards:
            for module in modules:
                if module._lock.acquire(blocking=False):
                    afterwards.callback(module._lock.release)
                    if isinstance(module._content, str):
                        sources[module] = module._content
            codes = compiled([*sources.values()], modules[0]._target) if sources else []
            for module, code in zip(sources, codes, strict=True):
                module._content = code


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

"""Compiling routines to object code, and loading that into the process."""

from __future__ import annotations

import itertools
import os
import sys
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any
from weakref import WeakKeyDictionary

from llvmlite import binding

from ort_cpu.codegen.function import Function, Routine
from ort_cpu.codegen.target import Target, host_architecture

_ENTRY = "entry"
_lock = threading.RLock()
_library_numbers = itertools.count()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


@dataclass(frozen=True, eq=False)
class MachineCode:
    """An object file with one function, and the functions that it calls. It holds no address."""

    image: bytes
    callees: Mapping[str, MachineCode]

    @property
    def address(self) -> int:
        """Where the function is loaded, for as long as this object lives."""
        with _lock:
            if self not in _loaded:
                library = binding.JITLibraryBuilder().add_object_img(self.image)
                for name, callee in self.callees.items():
                    library.import_symbol(name, callee.address)
                library.add_current_process().export_symbol(_ENTRY)
                _loaded[self] = library.link(_linker(), f"kernel{next(_library_numbers)}")
            return int(_loaded[self][_ENTRY])


_loaded: WeakKeyDictionary[MachineCode, Any] = WeakKeyDictionary()


@lru_cache(maxsize=1024)
def compile_routine(routine: Routine, target: Target) -> MachineCode:
    function = Function(target)
    routine.write(function)
    callees = {name: compile_routine(callee, target) for callee, name in function.callees.items()}
    with _lock:
        return MachineCode(_machine(target).emit_object(optimized(function)), callees)


def optimized(function: Function) -> Any:
    """The generators vectorise and unroll by themselves, so a few cheap passes are enough."""
    machine = _machine(function.target)
    module = binding.parse_assembly(function.module(_ENTRY), binding.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    passes = binding.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, binding.create_pass_builder(machine, binding.PipelineTuningOptions(2)))
    return module


@cache
def _machine(target: Target) -> Any:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    triple = binding.get_process_triple() + ("-elf" if sys.platform == "win32" else "")
    if target.architecture != host_architecture():
        triple = f"{target.architecture}-unknown-linux-gnu"
    features = ",".join(f"+{feature}" for feature in sorted(target.features))
    return binding.Target.from_triple(triple).create_target_machine(
        target.cpu, features, opt=2, reloc="pic", codemodel="small"
    )


@cache
def _linker() -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding.create_lljit_compiler(use_jit_link=True)

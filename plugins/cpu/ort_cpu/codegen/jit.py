"""Compiling routines to object code."""

from __future__ import annotations

import sys
from functools import cache, lru_cache
from typing import Any

from llvmlite import binding

from ort_cpu.codegen.function import Function, Routine
from ort_cpu.codegen.loader import ENTRY, MachineCode, llvm_lock
from ort_cpu.codegen.target import Target, host_architecture


@lru_cache(maxsize=1024)
def compile_routine(routine: Routine, target: Target) -> MachineCode:
    function = Function(target)
    routine.write(function)
    callees = {name: compile_routine(callee, target) for callee, name in function.callees.items()}
    with llvm_lock:
        return MachineCode(_machine(target).emit_object(optimized(function)), callees)


def optimized(function: Function) -> Any:
    """The generators vectorise and unroll by themselves, so a few cheap passes are enough."""
    machine = _machine(function.target)
    module = binding.parse_assembly(function.module(ENTRY), binding.create_context())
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

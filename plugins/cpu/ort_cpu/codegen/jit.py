"""Compiling routines to object code."""

from __future__ import annotations

from functools import cache, lru_cache
from typing import Any

from llvmlite import binding

from ort_core.provider import system_lock
from ort_cpu.codegen.function import Function, Routine, name_of
from ort_cpu.codegen.linker import MachineCode
from ort_cpu.codegen.target import Target

_llvm_lock = system_lock()


@lru_cache(maxsize=1024)
def compile_routine(routine: Routine, target: Target) -> MachineCode:
    function = _written(routine, target)
    callees = {name: compile_routine(callee, target) for callee, name in function.callees.items()}
    with _llvm_lock:
        image = _machine(target).emit_object(optimized(function, name_of(routine)))
    return MachineCode(routine, target.architecture, image, callees)


def llvm_ir(routine: Routine, target: Target) -> str:
    with _llvm_lock:
        return str(optimized(_written(routine, target), name_of(routine)))


def assembly(routine: Routine, target: Target) -> str:
    with _llvm_lock:
        module = optimized(_written(routine, target), name_of(routine))
        return str(_machine(target).emit_assembly(module))


def _written(routine: Routine, target: Target) -> Function:
    routine.write(function := Function(target))
    return function


def optimized(function: Function, name: str) -> Any:
    """The generators vectorise and unroll by themselves, so a few cheap passes are enough."""
    machine = _machine(function.target)
    module = binding.parse_assembly(function.module(name), binding.create_context())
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
    features = [f"+{feature}" for feature in sorted(target.features)]
    if target.architecture == "aarch64":
        features.append("+reserve-x18")  # Windows and macOS keep it for themselves
    # With no system named, LLVM calls only standard C. Only x64 Windows passes arguments otherwise.
    system = "pc-windows-msvc" if target.has_windows_abi else "unknown-none"
    return binding.Target.from_triple(f"{target.architecture}-{system}-elf").create_target_machine(
        target.cpu, ",".join(features), opt=2, reloc="pic", codemodel="small"
    )

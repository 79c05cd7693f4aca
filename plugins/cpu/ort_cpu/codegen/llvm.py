"""LLVM, on several threads at once.

llvmlite takes one lock around every call, so the few that each module needs are bound here without
it. LLVM allows that where the threads share neither a context nor a target machine, and llvmlite's
wrappers of these keep no state. They are not its public API, so check them with each new version.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from ctypes import (
    CFUNCTYPE,
    PYFUNCTYPE,
    byref,
    c_bool,
    c_char_p,
    c_int,
    c_size_t,
    c_void_p,
    string_at,
)
from functools import cache
from typing import Any

from llvmlite import binding

from ort_core.provider import system_lock
from ort_cpu.codegen.target import Target


def _bound(name: str, result: Any, *parameters: Any, is_slow: bool = False) -> Any:
    """A quick call keeps the GIL, which can take milliseconds to get back."""
    prototype = (CFUNCTYPE if is_slow else PYFUNCTYPE)(result, *parameters)
    return prototype((f"LLVMPY_{name}", binding.ffi.lib))


_Ref = c_void_p
_new_context, _free_context = _bound("ContextCreate", _Ref), _bound("ContextDispose", None, _Ref)
_parse = _bound("ParseAssembly", _Ref, _Ref, c_char_p, _Ref, is_slow=True)
_is_broken = _bound("VerifyModule", c_bool, _Ref, _Ref)
_new_builder = _bound("CreatePassBuilder", _Ref, _Ref, _Ref)
_free_builder = _bound("DisposePassBuilder", None, _Ref)
_run_passes = _bound("RunNewModulePassManager", None, _Ref, _Ref, _Ref, is_slow=True)
_print = _bound("PrintModuleToString", None, _Ref, _Ref)
_emit = _bound("TargetMachineEmitToMemory", _Ref, _Ref, _Ref, c_int, _Ref, is_slow=True)
_start, _size = _bound("GetBufferStart", _Ref, _Ref), _bound("GetBufferSize", c_size_t, _Ref)
_free_buffer = _bound("DisposeMemoryBuffer", None, _Ref)
_free_string = _bound("DisposeString", None, _Ref)

_making = system_lock()  # llvmlite's own lock may be one for greenlets


class _Machine:
    """What one thread needs for a target. The generators vectorise and unroll by themselves, so a
    few cheap passes are enough.
    """

    def __init__(self, target: Target) -> None:
        features = [f"+{feature}" for feature in sorted(target.features)]
        if target.architecture == "aarch64":
            features.append("+reserve-x18")  # Windows and macOS keep it for themselves
        # With no system named, LLVM calls only standard C. Only x64 Windows has its own convention.
        system = "pc-windows-msvc" if target.has_windows_abi else "unknown-none"
        self.ref = ref = _family(f"{target.architecture}-{system}-elf").create_target_machine(
            target.cpu, ",".join(features), opt=2, reloc="pic", codemodel="small"
        )
        self.header = f'target triple = "{ref.triple}"\ntarget datalayout = "{ref.target_data}"\n'
        self.tuning = binding.PipelineTuningOptions(2)
        self.passes = binding.create_new_module_pass_manager()
        self.passes.add_sroa_pass()
        self.passes.add_instruction_combine_pass()
        self.passes.add_simplify_cfg_pass()


_idle: dict[Target, list[_Machine]] = defaultdict(list)


@cache
def _family(triple: str) -> Any:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    return binding.Target.from_triple(triple)


@contextmanager
def _string() -> Iterator[c_char_p]:
    """For LLVM to set. llvmlite's own would be freed under its lock, and without the GIL."""
    text = c_char_p()
    try:
        yield text
    finally:
        _free_string(text)


def optimized_text(source: str, target: Target) -> str:
    with _optimized(source, target) as (module, _), _string() as text:
        _print(module, byref(text))
        return (text.value or b"").decode()


def emitted(source: str, target: Target, as_object: bool = True) -> bytes:
    """An object file, or else assembly."""
    with _optimized(source, target) as (module, machine), _string() as error:
        if not (buffer := _emit(machine.ref, module, as_object, byref(error))):
            raise RuntimeError(error.value)
        content = string_at(_start(buffer), _size(buffer))
        _free_buffer(buffer)
        return content


@contextmanager
def _optimized(source: str, target: Target) -> Iterator[tuple[int, _Machine]]:
    with _making:
        machine = _idle[target].pop() if _idle[target] else _Machine(target)
    with ExitStack() as afterwards, _string() as error:
        afterwards.callback(_idle[target].append, machine)
        afterwards.callback(_free_context, context := _new_context())  # and with it the module
        module = _parse(context, (machine.header + source).encode(), byref(error))
        if not module or _is_broken(module, byref(error)):
            raise RuntimeError(f"the generated code is not valid: {error.value!r}")
        # A builder keeps pointers into the run that it served, so each run needs its own.
        afterwards.callback(_free_builder, builder := _new_builder(machine.ref, machine.tuning))
        _run_passes(machine.passes, module, builder)
        yield module, machine

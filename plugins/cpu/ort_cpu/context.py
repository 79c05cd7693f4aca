"""Saving the cpu provider's programs.

A context has the optimised graphs and their weights, and loads on any CPU. The start-up cache has
the programs themselves, with their machine code and packed weights.
"""

from __future__ import annotations

from collections.abc import Mapping

from ort_core.provider import Context, Graph, Program, hookimpl
from ort_cpu.array_program import ArrayProgram
from ort_cpu.codegen.host import obstacle
from ort_cpu.codegen.target import host_targets
from ort_cpu.program import CpuProgram


@hookimpl
def ort_save_context(programs: Mapping[str, ArrayProgram | CpuProgram]) -> Context:
    from ort_core.provider.contexts import save_graphs

    return Context(save_graphs({name: program.graph for name, program in programs.items()}))


@hookimpl
def ort_load_context(context: Context) -> dict[str, Graph]:
    from ort_core.provider.contexts import load_graphs

    return load_graphs(context.data)


@hookimpl
def ort_cache_key() -> str:
    """Every feature of the CPU that generated code may use, and LLVM's version."""
    if obstacle():
        return "no generated code"
    from llvmlite.binding import llvm_version_info

    targets = [(name, sorted(target.features)) for name, target in host_targets().items()]
    return repr([targets, llvm_version_info])


@hookimpl
def ort_save_cached(programs: Mapping[str, Program]) -> Mapping[str, Program]:
    return programs


@hookimpl
def ort_load_cached(cached: Mapping[str, Program]) -> Mapping[str, Program]:
    return cached

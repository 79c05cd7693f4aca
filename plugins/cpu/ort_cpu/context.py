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
from ort_cpu.options import CpuOptions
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
    """What a target's name leaves open."""
    if obstacle():
        return "no generated code"
    plain = host_targets()["plain"]
    return repr([plain.architecture, sorted(plain.features)])


@hookimpl
def ort_cache_targets(provider: CpuOptions) -> list[str] | None:
    if obstacle():
        return None
    return [provider.target] if provider.target else list(host_targets())


@hookimpl
def ort_cache_ignores_resources() -> bool:
    return True


@hookimpl
def ort_save_cached(programs: Mapping[str, Program]) -> Mapping[str, Program]:
    return programs


@hookimpl
def ort_load_cached(cached: Mapping[str, Program]) -> Mapping[str, Program]:
    return cached

"""A library's functions as text."""

from __future__ import annotations

from collections.abc import Callable

from ort_cpu.codegen.function import Routine
from ort_cpu.codegen.linker import Linker
from ort_cpu.codegen.target import Target


def listing(linker: Linker, target: Target, render: Callable[[Routine, Target], str]) -> str:
    """Each under the name that the plan and a profiler show."""
    return "\n".join(
        f"; {symbol.name}: {symbol.size} bytes\n{render(code.routine, target)}"
        for code, symbol in zip(linker.numbers, linker.library.symbols, strict=True)
    )

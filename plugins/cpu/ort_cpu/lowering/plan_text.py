"""A region's steps as text."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ort_core.provider.loops import LoopPrinter
from ort_core.provider.printing import given_fields
from ort_core.provider.shapes import Dim
from ort_cpu.kernels.base import Address, RuntimeArg
from ort_cpu.lowering.builder import Step
from ort_cpu.lowering.views import Buffer


def format_plan(
    steps: Sequence[tuple[Step, str]], op_types: Mapping[str, str], offsets: Mapping[Buffer, Dim]
) -> str:
    """Each step comes with its kernel's name, and `offsets` are those in the arena."""
    printer = _KernelPrinter(offsets)

    def lines() -> Iterator[str]:
        for number, (step, symbol) in enumerate(steps):
            name, work = step.node.name, step.work
            yield f"step {number}: {symbol}  # {name!r} ({op_types.get(name, '')})"
            fields = {"items": work.items, "cycles": work.cycles, **given_fields(work.kernel)}
            yield from (f"    {key} = {printer.attribute(item)}" for key, item in fields.items())

    return printer.text(lines())


class _KernelPrinter(LoopPrinter):
    """Buffers that start at one place in the arena have one number."""

    def __init__(self, offsets: Mapping[Buffer, Dim]) -> None:
        super().__init__()
        numbers = {offset: n for n, offset in enumerate(dict.fromkeys(offsets.values()))}
        self._places = {buffer: numbers[offset] for buffer, offset in offsets.items()}

    def attribute(self, item: Any) -> str:
        if isinstance(item, RuntimeArg):
            return super().attribute(item.dim)
        if not isinstance(item, Address):
            return super().attribute(item)
        if item.buffer.in_arena:
            place = f"arena{self._places[item.buffer]}"
        else:
            place = "weights" if item.buffer.port is None else f"operand{item.buffer.port}"
        return f"{item.dtype} {place}" + (f" + {item.offset}" if item.offset != 0 else "")

"""A schedule's operator descriptions as text, for `ort dump`."""

from __future__ import annotations

from enum import Enum
from typing import Any

from ort_core.provider.printing import GraphPrinter, given_fields
from ort_dml.schedule import Schedule
from ort_dml.tensors import Buffer, Tensor


def format_schedule(schedule: Schedule) -> str:
    printer = _TensorPrinter()
    lines = [f"input {printer.attribute(tensor)}" for tensor in schedule.inputs]
    for operator in schedule.operators:
        fields = given_fields(operator).items()
        lines.append(type(operator).__name__)
        lines += (f"    {key} = {printer.attribute(item)}" for key, item in fields)
    lines += (f"output {printer.attribute(tensor)}" for tensor in schedule.outputs)
    return "\n".join(lines)


class _TensorPrinter(GraphPrinter):
    def __init__(self) -> None:
        super().__init__()
        self._buffers: dict[Buffer, int] = {}

    def attribute(self, item: Any) -> str:
        if not isinstance(item, Tensor):
            return item.name if isinstance(item, Enum) else super().attribute(item)
        buffer = item.buffer
        place = f"%{self._buffers.setdefault(buffer, len(self._buffers))}"
        layout = f"{item.dtype}{list(item.sizes)}, strides {list(item.strides)}"
        return f"{'const ' if buffer.content else ''}{place}: {layout}"

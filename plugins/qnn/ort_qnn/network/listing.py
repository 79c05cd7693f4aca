"""A network as text, for `ort dump`."""

from __future__ import annotations

from typing import Any

from ort_core.provider.printing import GraphPrinter
from ort_qnn.network.ops import Network, Tensor


def format_network(network: Network) -> str:
    printer = _TensorPrinter()
    lines = [f"input {printer.declared(x)}  # {name!r}" for name, x in network.inputs.items()]
    for op in network.ops:
        operands = [printer.attribute(x) for x in op.inputs]
        operands += (f"{key}={printer.attribute(item)}" for key, item in op.parameters.items())
        outputs = ", ".join(map(printer.declared, op.outputs))
        lines.append(f"{outputs} = {op.type}({', '.join(operands)})  # {op.origin!r}")
    lines += (f"output {printer.attribute(x)}  # {name!r}" for name, x in network.outputs.items())
    return "\n".join(lines)


class _TensorPrinter(GraphPrinter):
    def __init__(self) -> None:
        super().__init__()
        self._tensors: dict[Tensor, int] = {}

    def declared(self, x: Tensor) -> str:
        return f"{self.attribute(x)}: {x.dtype}{list(x.device_shape)}{self._encoding(x)}"

    def attribute(self, item: Any) -> str:
        if not isinstance(item, Tensor):
            return super().attribute(item)
        if item.data is not None:
            return super().attribute(item.data) + self._encoding(item)
        return f"%{self._tensors.setdefault(item, len(self._tensors))}"

    def _encoding(self, x: Tensor) -> str:
        return f" {self.attribute(x.encoding)}" if x.encoding else ""

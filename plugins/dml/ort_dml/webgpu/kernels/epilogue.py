"""What happens to a sum before it is stored."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from ort_dml import operators as dml
from ort_dml.tensors import FLOAT32, Tensor
from ort_dml.webgpu.kernels.formulas import activated, saturated
from ort_dml.webgpu.shader import Lanes, Shader
from ort_dml.webgpu.storage import wgsl_type


@dataclass(frozen=True)
class Epilogue:
    """`activation(alpha * sum + beta * addend)`, or with `scales`, a requantization.

    That multiplies by all but the last of `scales`, divides by the last, and adds `zero_point`.
    """

    output: Tensor
    addend: Tensor | None = None
    alpha: float = 1.0
    beta: float = 1.0
    activation: dml.Unary | None = None
    scales: tuple[Tensor, ...] = ()
    zero_point: Tensor | None = None

    def viewed(self, view: Callable[[Tensor], Tensor]) -> Epilogue:
        """With `view` applied to the output, and to each operand once it is broadcast to that."""

        def operand(tensor: Tensor) -> Tensor:
            return view(tensor.broadcast(self.output.sizes))

        return replace(
            self,
            output=view(self.output),
            addend=self.addend and operand(self.addend),
            scales=tuple(map(operand, self.scales)),
            zero_point=self.zero_point and operand(self.zero_point),
        )

    def store(self, shader: Shader, at: Sequence[str | None], total: str, lanes: Lanes) -> str:
        def load(tensor: Tensor) -> str:
            return shader.load(tensor.broadcast(self.output.sizes), at, lanes)

        value = total if self.alpha == 1 else f"{total} * {shader.real(self.alpha)}"
        if self.addend:
            factor = "" if self.beta == 1 else f" * {shader.real(self.beta)}"
            value = f"{value} + {load(self.addend)}{factor}"
        if self.scales:
            reals, (*factors, divisor) = wgsl_type(FLOAT32, lanes.width), map(load, self.scales)
            value = f"round({reals}({value}) * ({' * '.join(factors)} / {divisor}))"
            value += f" + {reals}({load(self.zero_point)})" if self.zero_point else ""
            value = saturated(value, self.output.dtype, lanes.width)
        value = activated(shader, self.activation, value, lanes.width)
        return shader.store(self.output, at, value, lanes)

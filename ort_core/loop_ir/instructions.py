"""The nodes of a graph in the loop IR. What is neither of these is still an ONNX node."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Generic, TypeGuard, TypeVar

from ort_core.execution.sequence import Kernel
from ort_core.expressions.expr import Expr, variable
from ort_core.graph.nodes import Node, Value


@dataclass(frozen=True)
class LoopOp:
    """What an instruction does. A provider's own ops derive from this too."""

    merges_if_equal: ClassVar[bool] = False


@dataclass(frozen=True)
class FusibleOp(LoopOp):
    """What is stored is `epilogue`: its input 0 is the op's result, and the others are the
    instruction's `captures`, which broadcast to it.
    """

    epilogue: Expr = field(default=variable(0, "float32"), kw_only=True)


AnyOp = TypeVar("AnyOp", bound=LoopOp)
_Op_co = TypeVar("_Op_co", bound=LoopOp, covariant=True)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Instruction(Node, Generic[_Op_co]):
    """An op with its operands and its one output. It has the name of the node that it came from."""

    op: _Op_co
    domain: str = "ort.loops"

    @staticmethod
    def of(op: AnyOp, inputs: Sequence[Value], output: Value, name: str) -> Instruction[AnyOp]:
        return Instruction(type(op).__name__, tuple(inputs), (output,), name=name, op=op)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class HostCall(Node):
    """A kernel that runs in Python, between regions of generated code."""

    kernel: Kernel
    domain: str = "ort.host"


def is_a(node: Node | None, kind: type[AnyOp]) -> TypeGuard[Instruction[AnyOp]]:
    return isinstance(node, Instruction) and isinstance(node.op, kind)

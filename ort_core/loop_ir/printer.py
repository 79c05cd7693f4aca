"""A graph in the loop IR as text."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ort_core.expressions.expr import CAST, INPUT, Expr, walk
from ort_core.graph.nodes import Node
from ort_core.graph.printing import GraphPrinter, given_fields
from ort_core.graph.windows import Window
from ort_core.loop_ir.instructions import FusibleOp, Instruction
from ort_core.loop_ir.ops import LoopNest
from ort_core.loop_ir.primitives import LOOKUP, REINTERPRET
from ort_core.loop_ir.substitution import positions_read

_INFIX = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "and": "&", "or": "|"}
_INFIX |= {"xor": "^", "less": "<", "less_equal": "<=", "equal": "=="}
_LONGEST_INLINED = 60


def format_expr(root: Expr, inputs: Sequence[str]) -> list[str]:
    """A line for each part that is long or is used twice, and then the result."""
    parts = walk([root])
    uses = Counter(argument for part in parts for argument in part.arguments)
    texts: dict[Expr, str] = {}
    lines: list[str] = []
    bare: set[Expr] = set()  # what needs brackets beside an operator
    for expr in parts:
        is_infix = expr.primitive.name in _INFIX
        arguments = [
            f"({texts[a]})" if is_infix and a in bare else texts[a] for a in expr.arguments
        ]
        text = _expr_text(expr, arguments, inputs)
        if expr.arguments and uses[expr] and (uses[expr] > 1 or len(text) > _LONGEST_INLINED):
            texts[expr] = f"t{len(lines)}"
            lines.append(f"{texts[expr]} = {text}")
        else:
            texts[expr] = text
            bare.update([expr] * is_infix)
    return [*lines, f"yield {texts[root]}"]


def _expr_text(expr: Expr, arguments: Sequence[str], inputs: Sequence[str]) -> str:
    name, listed = expr.primitive.name, ", ".join(arguments)
    if expr.primitive == INPUT:
        return inputs[int(expr.payload)]
    if expr.value is not None:
        return str(expr.value)
    if expr.primitive == LOOKUP:
        return f"{inputs[expr.payload]}[{listed}]"
    if expr.primitive in (CAST, REINTERPRET):
        return f"{'' if expr.primitive == CAST else 'as_'}{expr.dtype}({listed})"
    return f" {_INFIX[name]} ".join(arguments) if name in _INFIX else f"{name}({listed})"


class LoopPrinter(GraphPrinter):
    """`reasons` are shown beside the nodes that are no instructions, by name."""

    def __init__(self, reasons: Mapping[str, str] | None = None) -> None:
        super().__init__()
        self._reasons = reasons or {}

    def operation(self, node: Node) -> Iterator[str]:
        if not isinstance(node, Instruction):
            yield from super().operation(node)
            return
        op, attributes = node.op, given_fields(node.op)
        letters = [f"x{number}" for number in range(len(node.reads) + 1)]
        if isinstance(op, LoopNest):
            del attributes["expr"]
            if op.shape == node.output.shape:
                del attributes["shape"]
        attributes.pop("epilogue", None)
        yield self.call(node.op_type, node.inputs, attributes)
        if isinstance(op, LoopNest):
            yield from format_expr(op.expr, letters)
        elif isinstance(op, FusibleOp) and op.epilogue.arguments:
            yield f"epilogue({', '.join(['result', *map(self.operand, node.captures)])}):"
            yield from (f"    {line}" for line in format_expr(op.epilogue, letters))

    def comment(self, node: Node) -> str:
        reason = None if isinstance(node, Instruction) else self._reasons.get(node.name)
        return super().comment(node) + (f", on the host because {reason}" if reason else "")

    def attribute(self, item: Any) -> str:
        if isinstance(item, Window):
            geometry = f"kernel={item.kernel}, stride={item.stride}, dilation={item.dilation}"
            return f"Window({geometry}, pads={self.attribute((item.before, item.after))})"
        if isinstance(item, Expr):
            lines = format_expr(
                item, [f"x{n}" for n in range(max(positions_read(item), default=0) + 1)]
            )
            return "; ".join(lines).replace("yield ", "")
        return super().attribute(item)

"""A graph as text, a node on each line."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from ort_core.graph.dims import SymbolicDim
from ort_core.graph.nodes import Graph, Node, Value
from ort_core.graph.types import TensorType

_MOST_ELEMENTS = 8  # of an array that is shown whole


class GraphPrinter:
    """Values are numbered in order, and a constant is shown where it is read."""

    def __init__(self) -> None:
        self._numbers: dict[Value, int] = {}

    def format(self, graph: Graph) -> str:
        return "\n".join(self.lines(graph))

    def lines(self, graph: Graph) -> Iterator[str]:
        for value in graph.inputs:
            yield f"input {self.definition(value)}  # {value.name!r}"
        for node in graph.nodes:
            outputs = ", ".join(map(self.definition, node.outputs))
            first, *others = self.operation(node)
            yield f"{outputs} = {first}  # {self.comment(node)}"
            yield from (f"    {line}" for line in others)
        yield f"return {self.operands(graph.outputs)}"

    def operation(self, node: Node) -> Iterator[str]:
        """Its first line, and those that are indented below it."""
        domain = node.domain and f"{node.domain}."
        plain = {name: item for name, item in node.attributes.items() if name not in node.bodies}
        yield self.call(_one_line(domain + node.op_type), node.operands, plain)
        for name, body in node.bodies.items():
            yield f"{_one_line(name)}:"
            yield from (f"    {line}" for line in self.lines(body))

    def comment(self, node: Node) -> str:
        return repr(node.name)

    def call(self, name: str, operands: Iterable[Value | None], attributes: dict[str, Any]) -> str:
        named = (f"{_one_line(key)}={self.attribute(item)}" for key, item in attributes.items())
        return f"{name}({', '.join(filter(None, [self.operands(operands), *named]))})"

    def definition(self, value: Value) -> str:
        return f"{self.operand(value)}: {_type_text(value.type)}"

    def operands(self, values: Iterable[Value | None]) -> str:
        return ", ".join(map(self.operand, values))

    def operand(self, value: Value | None) -> str:
        if value is None:
            return "_"
        if value.constant is not None:
            return self.attribute(value.constant)
        return f"%{self._numbers.setdefault(value, len(self._numbers))}"

    def attribute(self, item: Any) -> str:
        if isinstance(item, np.ndarray):
            if item.size > _MOST_ELEMENTS:
                return f"const {_type_text(TensorType(item.dtype, item.shape))}"
            text = np.array2string(item, separator=", ")
            return f"{item.dtype}({' '.join(text.split())})"
        if isinstance(item, tuple):
            shown = [*map(self.attribute, item[: 2 * _MOST_ELEMENTS])]
            return f"[{', '.join(shown + ['...'] * (len(item) > len(shown)))}]"
        if is_dataclass(item) and not isinstance(item, SymbolicDim):
            return self.call(type(item).__name__, (), given_fields(item))
        return f"{item:g}" if isinstance(item, float) else repr(item)


def given_fields(record: Any) -> dict[str, Any]:
    """The fields of a dataclass, but for those that have their default."""
    pairs = ((field, getattr(record, field.name)) for field in fields(record))
    return {
        field.name: item
        for field, item in pairs
        if isinstance(item, np.ndarray) or item != field.default
    }


def _type_text(kind: Any) -> str:
    if not isinstance(kind, TensorType):
        return "?" if kind is None else _one_line(str(kind))
    sizes = "..." if kind.shape is None else ", ".join(map(repr, kind.shape))
    return f"{'?' if kind.dtype is None else kind.dtype}[{_one_line(sizes)}]"


def _one_line(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", "?", text)

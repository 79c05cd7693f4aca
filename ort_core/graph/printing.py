"""A graph as text, a node on each line."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from ort_core.graph.dims import SymbolicDim
from ort_core.graph.nodes import Graph, Node, Value
from ort_core.graph.types import TensorType, ValueType, type_name

_MOST_ELEMENTS = 8  # of an array that is shown whole
_LONGEST_SIZE = 40  # characters. A longer one gets a name


class GraphPrinter:
    """Values are numbered in order, and a constant is shown where it is read."""

    def __init__(self) -> None:
        self._numbers: dict[Value, int] = {}
        self._sizes: dict[SymbolicDim, str] = {}
        self._new_sizes: list[str] = []
        self._size_numbers = itertools.count()

    def format(self, graph: Graph) -> str:
        return self.text(self.lines(graph))

    def text(self, lines: Iterable[str]) -> str:
        """Each size that these lines name is defined before the entry that first has it."""
        entries: list[list[str]] = [[]]
        for line in lines:
            if not line.startswith(" "):
                entries.append([])
            entries[-1] = [*self._new_sizes, *entries[-1], line]
            self._new_sizes.clear()
        return "\n".join(line for entry in entries for line in entry)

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
        return f"{self.operand(value)}: {self._type_text(value.type)}"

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
                return f"const {self._type_text(TensorType(item.dtype, item.shape))}"
            text = np.array2string(item, separator=", ")
            return f"{item.dtype}({' '.join(text.split())})"
        if isinstance(item, tuple):
            shown = [*map(self.attribute, item[: 2 * _MOST_ELEMENTS])]
            return f"[{', '.join(shown + ['...'] * (len(item) > len(shown)))}]"
        if isinstance(item, SymbolicDim):
            return self._size(item)
        if is_dataclass(item):
            return self.call(type(item).__name__, (), given_fields(item))
        return f"{item:g}" if isinstance(item, float) else repr(item)

    def _type_text(self, kind: ValueType) -> str:
        if not isinstance(kind, TensorType):
            return "?" if kind is None else type_name(kind)
        sizes = "..." if kind.shape is None else ", ".join(map(self.attribute, kind.shape))
        return f"{'?' if kind.dtype is None else kind.dtype}[{sizes}]"

    def _size(self, dim: SymbolicDim) -> str:
        if dim not in self._sizes:
            self._sizes[dim] = text = _one_line(repr(dim))
            if len(text) > _LONGEST_SIZE:
                self._sizes[dim] = name = f"${next(self._size_numbers)}"
                self._new_sizes.append(f"size {name} = {text}")
        return self._sizes[dim]


def given_fields(record: Any) -> dict[str, Any]:
    """The fields of a dataclass, but for those that have their default."""
    pairs = ((field, getattr(record, field.name)) for field in fields(record))
    return {
        field.name: item
        for field, item in pairs
        if isinstance(item, np.ndarray) or item != field.default
    }


def _one_line(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", "?", text)

"""A graph as text, a node on each line."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from ort_core.graph.dims import Atom, SymbolicDim
from ort_core.graph.nodes import Graph, Node, Value
from ort_core.graph.types import TensorType, ValueType, type_name

_MOST_ELEMENTS = 8  # of an array that is shown whole
_LONGEST_SIZE = 40  # characters. A longer one gets a name


class GraphPrinter:
    """Values are numbered in order, and a constant is shown where it is read."""

    def __init__(self) -> None:
        self._numbers: dict[Value, int] = {}
        self._symbols: dict[str, dict[Atom, int]] = {}
        self._sizes: dict[SymbolicDim, str] = {}
        self._new_sizes: list[str] = []
        self._size_numbers = itertools.count()

    def format(self, graph: Graph) -> str:
        return self.text(self.lines(graph))

    def text(self, lines: Iterable[str]) -> str:
        """Each size that these lines name is defined before the entry that first has it."""
        done: list[str] = []
        entry: list[str] = []
        for line in lines:
            if not line.startswith(" "):
                done += entry
                entry = []
            done += self._new_sizes
            self._new_sizes.clear()
            entry.append(line)
        return "\n".join(done + entry)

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
            ordered = sorted(dim.terms.items(), key=lambda term: (not term[0], term[1] < 0))
            terms = (self._term(atoms, factor) for atoms, factor in ordered)
            self._sizes[dim] = text = " + ".join(terms).replace("+ -", "- ")
            if len(text) > _LONGEST_SIZE:
                self._sizes[dim] = name = f"${next(self._size_numbers)}"
                self._new_sizes.append(f"size {name} = {text}")
        return self._sizes[dim]

    def _term(self, atoms: Sequence[Atom], factor: int) -> str:
        text = "*".join([str(factor)] * (abs(factor) != 1 or not atoms) + [*map(self._atom, atoms)])
        return f"-{text}" if factor == -1 and atoms else text

    def _atom(self, atom: Atom) -> str:
        """Symbols that a model names alike, or not at all, are told apart by a number."""
        if atom.kind != "symbol":
            return f"{atom.kind}({', '.join(map(self.attribute, atom.arguments))})"
        namesakes = self._symbols.setdefault(name := _one_line(atom.name) or "n", {})
        number = namesakes.setdefault(atom, len(namesakes))
        return f"{name}.{number}" if number or not atom.name else name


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

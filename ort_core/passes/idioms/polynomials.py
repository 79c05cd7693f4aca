"""Reading a few arithmetic nodes as a polynomial, which is the same however they are spelled."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from ort_core.errors import Unsupported
from ort_core.graph.nodes import Graph, Node, Value

Monomial = frozenset[tuple[Value, int]]  # values and their exponents
Terms = Mapping[Monomial, float]

_ARITHMETIC = ("Add", "Cast", "Div", "Mul", "Neg", "Pow", "Reciprocal", "Sub")
_MAX_DEPTH, _MAX_TERMS, _MAX_NEIGHBOURS = 8, 4, 12
_TOLERANCES = {2: 1.5e-3, 4: 2e-6, 8: 1e-14}  # of a product of rounded constants, by their bytes


def monomial(*factors: Value) -> Monomial:
    return frozenset(Counter(factors).items())


def number(value: Value | None) -> float | None:
    """The one element of a constant."""
    data = value.constant if value else None
    is_number = data is not None and data.size == 1 and data.dtype.kind in "fiu"
    return float(data.item()) if is_number and data is not None else None


def is_close(found: float, wanted: float, like: Value) -> bool:
    """Whether they differ only as constants do that are rounded to the type of `like`."""
    return math.isclose(found, wanted, rel_tol=_TOLERANCES[like.dtype.itemsize])


def made_by(graph: Graph, value: Value, *op_types: str) -> Node | None:
    node = graph.producer(value)
    return node if node and node.is_op(*op_types) and not node.function else None


@dataclass(frozen=True)
class Polynomial:
    """`nodes` compute it from its variables. It has none if it is just a variable or a number."""

    terms: Terms
    nodes: tuple[Node, ...] = ()

    @staticmethod
    def of(graph: Graph, value: Value, variables: Collection[Value]) -> Polynomial:
        """Whatever does not follow from `variables` by arithmetic is one more variable."""
        known: dict[Value, Polynomial] = {}

        def read(value: Value, depth: int) -> Polynomial:
            if value not in known:
                known[value] = expanded(value, depth) or Polynomial({monomial(value): 1})
            return known[value]

        def expanded(value: Value, depth: int) -> Polynomial | None:
            if value in variables:
                return None
            if (constant := number(value)) is not None:
                return Polynomial({monomial(): constant})
            if not (depth and (node := made_by(graph, value, *_ARITHMETIC)) and _is_real(node)):
                return None
            operands = [read(operand, depth - 1) for operand in node.reads]
            if not any(
                p.nodes or v in variables for p, v in zip(operands, node.reads, strict=True)
            ):
                return None
            try:
                terms = _applied(node.op_type, *(operand.terms for operand in operands))
            except (Unsupported, ArithmeticError):
                return None
            inner = dict.fromkeys(each for operand in operands for each in operand.nodes)
            return Polynomial(terms, (*inner, node))

        return read(value, _MAX_DEPTH)

    def equals(self, wanted: Terms, like: Value) -> bool:
        return self.terms.keys() == wanted.keys() and all(
            is_close(self.terms[key], factor, like) for key, factor in wanted.items()
        )


def sources(graph: Graph, value: Value) -> Iterator[Value]:
    """`value` and those that arithmetic makes it from, the nearest first."""
    found = [value]
    for each in found:
        yield each
        if len(found) < _MAX_NEIGHBOURS and (node := made_by(graph, each, *_ARITHMETIC)):
            found += [v for v in dict.fromkeys(node.reads) if v.constant is None and v not in found]


def results(graph: Graph, value: Value) -> list[Value]:
    """The nearest values that arithmetic makes from `value`."""
    found = [value]
    for each in found:
        for node in graph.consumers(each)[:_MAX_NEIGHBOURS]:
            is_new = node.is_op(*_ARITHMETIC) and node.output not in found
            if is_new and len(found) < _MAX_NEIGHBOURS:
                found.append(node.output)
    return found[1:]


def _is_real(node: Node) -> bool:
    return all(v.has_dtype and v.dtype.kind == "f" for v in (node.input(0), node.output))


def _applied(op_type: str, a: Terms, b: Terms | None = None) -> Terms:
    match op_type, b:
        case "Cast", None:
            return a
        case "Neg", None:
            return _product(a, {monomial(): -1})
        case "Reciprocal", None:
            return _inverse(a)
        case "Add", dict():
            return _sum(a, b)
        case "Sub", dict():
            return _sum(a, _product(b, {monomial(): -1}))
        case "Mul", dict():
            return _product(a, b)
        case "Div", dict():
            return _product(a, _inverse(b))
        case "Pow", dict() if b == {monomial(): 2}:
            return _product(a, a)
        case "Pow", dict() if b == {monomial(): 3}:
            return _product(a, _product(a, a))
    raise Unsupported("it is no polynomial")


def _sum(a: Terms, b: Terms) -> Terms:
    """Like terms could cancel, and then the model's own rounding would matter."""
    if a.keys() & b.keys() or len(a) + len(b) > _MAX_TERMS:
        raise Unsupported("it has like terms, or many")
    return {**a, **b}


def _product(a: Terms, b: Terms) -> Terms:
    total: Terms = {}
    for left, first in a.items():
        for right, second in b.items():
            exponents = Counter(dict(left))
            exponents.update(dict(right))
            if not 1e-4 < abs(first * second) < 1e4:
                raise Unsupported("a step could leave the range of its type")
            total = _sum(total, {frozenset(exponents.items()): first * second})
    return total


def _inverse(a: Terms) -> Terms:
    if len(a) != 1:
        raise Unsupported("it divides by a sum")
    return {frozenset((v, -n) for v, n in key): 1 / factor for key, factor in a.items()}

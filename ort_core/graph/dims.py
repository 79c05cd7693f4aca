"""Symbolic integers: polynomials over symbols, floor divisions, minima and maxima.

Arithmetic gives a plain int wherever the result is known, and one canonical form otherwise, so
`a == b` means that the two are provably equal. `a != b` means only that this is not known.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any, Literal, TypeAlias
from weakref import WeakValueDictionary

from ort_core.errors import Unsupported

Dim: TypeAlias = "int | SymbolicDim"
Shape: TypeAlias = tuple[Dim, ...]
Bounds: TypeAlias = tuple[float, float]
AtomKind: TypeAlias = Literal["symbol", "floordiv", "min", "max", "broadcast", "nonzero_or"]

_MAX_TERMS, _MAX_DEGREE = 4096, 64
_serials = itertools.count()
_remembered = lru_cache(maxsize=512, typed=True)  # a model's layers repeat the same few sizes


class TooComplex(Unsupported):
    """A product of sizes has more terms than any real model's."""


class Atom:
    """An indivisible factor. Its arguments are older than it, so `serial` orders evaluation."""

    __slots__ = ("__weakref__", "arguments", "bounds", "kind", "name", "serial", "symbols")

    def __init__(self, kind: AtomKind, arguments: Shape, bounds: Bounds, name: str = "") -> None:
        self.kind, self.arguments, self.bounds, self.name = kind, arguments, bounds, name
        self.serial = next(_serials)
        self.symbols: frozenset[Atom] = (
            frozenset([self]) if kind == "symbol" else _symbol_atoms(arguments)
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Atom, (self.kind, self.arguments, self.bounds, self.name)


Monomial: TypeAlias = tuple[Atom, ...]
Terms: TypeAlias = dict[Monomial, int]
_serial = operator.attrgetter("serial")
_interned: WeakValueDictionary[tuple[AtomKind, Any], Atom] = WeakValueDictionary()


class SymbolicDim:
    """A sum of products of atoms. Make one with `symbol()` and arithmetic."""

    __slots__ = ("_hash", "known_bounds", "terms")

    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        self._hash: int | None = None
        self.known_bounds: Bounds | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _sum, (list(self.terms.items()),)

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash(frozenset(self.terms.items()))
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, SymbolicDim) and self.terms == other.terms)

    def __add__(self, other: Dim) -> Dim:
        if not (added := terms_of(other)):
            return self
        terms = self.terms.copy()
        for monomial, coefficient in added.items():
            if total := terms.pop(monomial, 0) + coefficient:
                terms[monomial] = total
        return SymbolicDim(terms) if any(terms) else terms.get((), 0)

    def __mul__(self, other: Dim) -> Dim:
        if not isinstance(other, SymbolicDim):
            if (factor := operator.index(other)) in (0, 1):
                return self if factor else 0
            return SymbolicDim({monomial: c * factor for monomial, c in self.terms.items()})
        if (
            len(self.terms) * len(other.terms) > _MAX_TERMS
            or max(map(len, self.terms)) + max(map(len, other.terms)) > _MAX_DEGREE
        ):
            raise TooComplex("a size is too complex to follow")
        pairs = itertools.product(self.terms.items(), other.terms.items())
        return _sum((left + right, a * b) for (left, a), (right, b) in pairs)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other if self is not other else 0

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return _floordiv(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _floordiv(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other

    def __rmod__(self, other: Dim) -> Dim:
        return other - other // self * self

    def __repr__(self) -> str:
        return _describe(self, depth=3)


def symbol(name: str) -> SymbolicDim:
    """A new unknown size, at least 0. The name is for people: equal names mean nothing."""
    return SymbolicDim({(Atom("symbol", (), (0, math.inf), name),): 1})


def terms_of(dim: Dim) -> Terms:
    if isinstance(dim, SymbolicDim):
        return dim.terms
    return {(): operator.index(dim)} if dim else {}


def as_atom(dim: Dim) -> Atom | None:
    """The atom that `dim` consists of, if it is just one."""
    match list(terms_of(dim).items()):
        case [((atom,), 1)]:
            return atom
    return None


def is_symbol(dim: Dim) -> bool:
    atom = as_atom(dim)
    return atom is not None and atom.kind == "symbol"


def atoms_of(dims: Iterable[Dim]) -> Iterator[Atom]:
    """The atoms at the top level of `dims`."""
    for dim in dims:
        if isinstance(dim, SymbolicDim):
            for monomial in dim.terms:
                yield from monomial


def symbols_of(*dims: Dim) -> list[SymbolicDim]:
    """The symbols that `dims` depend on, oldest first."""
    return [SymbolicDim({(atom,): 1}) for atom in sorted(_symbol_atoms(dims), key=_serial)]


def product(dims: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for dim in dims:
        result = result * dim
    return result


def ceil_div(dividend: Dim, divisor: Dim) -> Dim:
    return (dividend + (divisor - 1)) // divisor


def bounds(dim: Dim) -> Bounds:
    """The lowest and the highest value that `dim` can take, as far as is known."""
    if not isinstance(dim, SymbolicDim):
        return dim, dim
    if dim.known_bounds:
        return dim.known_bounds
    low: float = 0
    high: float = 0
    for monomial, coefficient in dim.terms.items():
        term: Bounds = (coefficient, coefficient)
        for atom in monomial:
            (a, b), (c, d) = term, atom.bounds
            corners = a and c and a * c, a and d and a * d, b and c and b * c, b and d and b * d
            term = min(corners), max(corners)
        low, high = low + term[0], high + term[1]
    dim.known_bounds = low, high
    return low, high


def provably_at_least(dim: Dim, floor: Dim) -> bool:
    if not isinstance(floor, SymbolicDim):
        return (bounds(dim)[0] if isinstance(dim, SymbolicDim) else dim) >= floor
    return bounds(dim - floor)[0] >= 0 if isinstance(dim, SymbolicDim) else dim >= bounds(floor)[1]


@_remembered
def min_dim(a: Dim, b: Dim) -> Dim:
    if provably_at_least(b, a):
        return a
    if provably_at_least(a, b):
        return b
    (a_low, a_high), (b_low, b_high) = bounds(a), bounds(b)
    return _atom("min", (a, b), (min(a_low, b_low), min(a_high, b_high)), ordered=False)


@_remembered
def max_dim(a: Dim, b: Dim) -> Dim:
    if provably_at_least(a, b):
        return a
    if provably_at_least(b, a):
        return b
    (a_low, a_high), (b_low, b_high) = bounds(a), bounds(b)
    return _atom("max", (a, b), (max(a_low, b_low), max(a_high, b_high)), ordered=False)


def broadcast_dim(a: Dim, b: Dim) -> Dim:
    """The size that `a` and `b` broadcast to, given that they do."""
    if a == b or b == 1:
        return a
    if a == 1 or isinstance(b, int):
        return b
    if isinstance(a, int):
        return a
    members: dict[Dim, None] = {}
    for dim in (a, b):
        atom = as_atom(dim)
        members |= dict.fromkeys(atom.arguments if atom and atom.kind == "broadcast" else [dim])
    return _atom("broadcast", tuple(members), (0, math.inf), ordered=False)


def nonzero_or(dim: Dim, fallback: Dim) -> Dim:
    """`dim`, or `fallback` where `dim` is 0."""
    if dim == fallback or provably_at_least(dim, 1):
        return dim
    if isinstance(dim, int):
        return dim or fallback
    low = min(bounds(dim)[0], bounds(fallback)[0])
    return _atom("nonzero_or", (dim, fallback), (low, math.inf))


def opaque(dim: Dim) -> Dim:
    """`dim` as a single factor, so that a long chain of sums stays small."""
    if isinstance(dim, int) or as_atom(dim):
        return dim
    return _atom("max", (dim, dim), bounds(dim))


def _atom(kind: AtomKind, arguments: Shape, known: Bounds, ordered: bool = True) -> SymbolicDim:
    key = kind, arguments if ordered else frozenset(arguments)
    atom = _interned.get(key) or _interned.setdefault(key, Atom(kind, arguments, known))
    return SymbolicDim({(atom,): 1})


def _symbol_atoms(dims: Iterable[Dim]) -> frozenset[Atom]:
    return frozenset().union(*{atom.symbols for atom in atoms_of(dims)})


def _sum(items: Iterable[tuple[Monomial, int]]) -> Dim:
    terms: Terms = {}
    for monomial, coefficient in items:
        key = tuple(sorted(monomial, key=_serial)) if len(monomial) > 1 else monomial
        if total := terms.pop(key, 0) + coefficient:
            terms[key] = total
    return SymbolicDim(terms) if any(terms) else terms.get((), 0)


@_remembered
def _floordiv(dividend: Dim, divisor: Dim) -> Dim:
    """Division by 0 gives 0: whoever divides checks the divisor."""
    if divisor == 0:
        return 0
    if isinstance(divisor, SymbolicDim):
        if (quotient := exact_quotient(dividend, divisor)) is not None:
            return quotient
        natural = provably_at_least(dividend, 0) and provably_at_least(divisor, 0)
        return _atom("floordiv", (dividend, divisor), (0 if natural else -math.inf, math.inf))
    if divisor == 1:
        return dividend
    if divisor < 0:
        return -dividend // -divisor
    terms = terms_of(dividend).items()
    whole = _sum((m, c // divisor) for m, c in terms if not m or c % divisor == 0)
    rest = dividend - whole * divisor
    if isinstance(rest, int):
        return whole
    common = math.gcd(divisor, *(c for m, c in rest.terms.items() if m))
    rest, divisor = _sum((m, c // common) for m, c in rest.terms.items()), divisor // common
    offset = terms_of(rest).get((), 0)
    inner = as_atom(rest - offset)
    if inner and inner.kind == "floordiv":
        numerator, step = inner.arguments
        if isinstance(step, int):
            return whole + (numerator + offset * step) // (step * divisor)
    low, high = (end // divisor if math.isfinite(end) else end for end in bounds(rest))
    return whole + _atom("floordiv", (rest, divisor), (low, high))


def exact_quotient(dividend: Dim, divisor: Dim) -> Dim | None:
    """The polynomial that gives `dividend` when multiplied by `divisor`, if there is one."""

    def leading(dim: Dim) -> tuple[Monomial, int]:
        return max(terms_of(dim).items(), key=lambda t: (len(t[0]), [-a.serial for a in t[0]]))

    if divisor == 0:
        return None
    factors, scale = leading(divisor)
    quotient: Dim = 0
    while dividend != 0:
        monomial, coefficient = leading(dividend)
        left = list(monomial)
        for atom in factors:
            if atom not in left:
                return None
            left.remove(atom)
        if coefficient % scale:
            return None
        term = _sum([(tuple(left), coefficient // scale)])
        quotient, dividend = quotient + term, dividend - term * divisor
    return quotient


def _describe(dim: Dim, depth: int) -> str:
    def factor(atom: Atom) -> str:
        if atom.kind == "symbol" or not depth:
            return atom.name or "..."
        return f"{atom.kind}({', '.join(_describe(a, depth - 1) for a in atom.arguments)})"

    terms = (
        "*".join([str(c)] * (c != 1 or not m) + [factor(atom) for atom in m])
        for m, c in terms_of(dim).items()
    )
    return " + ".join(terms) or "0"

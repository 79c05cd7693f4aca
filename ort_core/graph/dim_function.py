"""Evaluating many symbolic dimensions at once, as one straight-line Python function."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Mapping, MutableMapping, Sequence
from functools import lru_cache
from typing import Any

from ort_core.graph.dims import Atom, Dim, SymbolicDim, as_atom, atoms_of, terms_of

_TEMPLATES = {
    "floordiv": "{0} // {1} if {1} else 0",
    "min": "{0} if {0} < {1} else {1}",
    "max": "{0} if {0} > {1} else {1}",
    "nonzero_or": "{0} or {1}",
}


class DimFunction:
    """Takes the values of `symbols` and returns the values of `dims`. It pickles."""

    def __init__(self, symbols: Sequence[Dim], dims: Sequence[Dim]) -> None:
        self.__setstate__(_source(symbols, dims))

    def __getstate__(self) -> str:
        return self._source

    def __setstate__(self, source: str) -> None:
        scope: dict[str, Any] = {}
        exec(source, scope)  # the source holds numbers and numbered variables, never a name
        self._source = source
        self._function: Callable[..., tuple[int, ...]] = scope["dims"]

    def __call__(self, *sizes: int) -> tuple[int, ...]:
        return self._function(*sizes)


def evaluate_dims(dims: Sequence[Dim], sizes: Mapping[SymbolicDim, int]) -> tuple[int, ...]:
    """The values of `dims`, once. For repeated use, keep a `DimFunction`."""
    values = {atom: size for symbol, size in sizes.items() if (atom := as_atom(symbol))}
    return evaluate_over(dims, values)


def evaluate_over(dims: Sequence[Dim], values: MutableMapping[Atom, int]) -> tuple[int, ...]:
    """`values` has those of the symbols, and gains those of the other atoms."""

    def value(dim: Dim) -> int:
        return sum(c * math.prod([values[atom] for atom in m]) for m, c in terms_of(dim).items())

    for atom in _compound_atoms(dims, values):
        values[atom] = _operation(atom.kind, len(atom.arguments))(*map(value, atom.arguments))
    return tuple(map(value, dims))


@lru_cache(maxsize=256)
def _operation(kind: str, count: int) -> Callable[..., int]:
    names = [f"v{number}" for number in range(count)]
    operation: Callable[..., int] = eval(f"lambda {', '.join(names)}: {_expression(kind, names)}")
    return operation


def _expression(kind: str, arguments: Sequence[str]) -> str:
    if kind == "broadcast":
        return "".join(f"{a} if {a} != 1 else " for a in arguments) + "1"
    return _TEMPLATES[kind].format(*arguments)


def _source(symbols: Sequence[Dim], dims: Sequence[Dim]) -> str:
    factors = {as_atom(dim): f"s{index}" for index, dim in enumerate(symbols)}
    lines = [f"def dims({', '.join(f's{index}' for index in range(len(symbols)))}):"]
    names: dict[Dim, str] = {}

    def assign(expression: str) -> str:
        lines.append(f" v{len(lines)} = {expression}")
        return f"v{len(lines) - 1}"

    def name(dim: Dim) -> str:
        if not isinstance(dim, SymbolicDim):
            return str(int(dim))
        if atom := as_atom(dim):
            return factors[atom]
        if dim not in names:
            products = (
                "*".join([str(c)] * (c != 1 or not m) + [factors[atom] for atom in m])
                for m, c in terms_of(dim).items()
            )
            names[dim] = assign(" + ".join(products).replace("+ -1*", "- "))
        return names[dim]

    for atom in _compound_atoms(dims):
        arguments = [name(argument) for argument in atom.arguments]
        if atom.kind == "max" and arguments[0] == arguments[1]:  # an opaque dim
            factors[atom] = arguments[0]
        else:
            factors[atom] = assign(_expression(atom.kind, arguments))
    results = "".join(f"{name(dim)}, " for dim in dims)
    return "\n".join([*lines, f" return ({results})"])


def _compound_atoms(dims: Sequence[Dim], known: Container[Atom] = ()) -> list[Atom]:
    found: set[Atom] = set()
    pending = list(atoms_of(dims))
    while pending:
        if (atom := pending.pop()) not in found and atom.kind != "symbol" and atom not in known:
            found.add(atom)
            pending.extend(atoms_of(atom.arguments))
    return sorted(found, key=lambda atom: atom.serial)

"""Guesses about input sizes that simplify shapes, and the guards that make them safe."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

from ort_core.graph.dims import Dim, SymbolicDim, is_symbol, symbols_of, terms_of
from ort_core.graph.nodes import Check


class Assumptions:
    """Only what depends on the input `symbols` alone is assumed, so guards precede a run."""

    def __init__(self, symbols: Iterable[SymbolicDim]) -> None:
        self._symbols = frozenset(symbols)
        self._aliases: dict[Dim, Dim] = {}
        self._by_role: dict[Hashable, Dim] = {}
        self.guards: dict[Check, None] = {}

    def resolve(self, dim: Dim) -> Dim:
        while dim in self._aliases:
            dim = self._aliases[dim]
        return dim

    @property
    def equalities(self) -> int:
        return len(self._aliases)

    def assume_equal(self, a: Dim, b: Dim) -> Dim | None:
        """The one form that both have from now on, or None if that cannot be assumed."""
        a, b = self.resolve(a), self.resolve(b)
        if a == b:
            return a
        if isinstance(a - b, int) or not self._symbols.issuperset(symbols_of(a, b)):
            return None
        if (pair := self._differing_symbols(a - b)) and not (is_symbol(a) and is_symbol(b)):
            self.assume_equal(*pair)  # as for the past lengths of two caches that grow alike
        kept, dropped = sorted((a, b), key=_complexity)
        if is_symbol(kept) and not is_symbol(dropped) and kept not in symbols_of(dropped):
            kept, dropped = dropped, kept
        self._aliases[dropped] = kept
        self.guards[Check(a - b, True, "")] = None
        return kept

    def _differing_symbols(self, difference: Dim) -> list[SymbolicDim] | None:
        """If it is one symbol less another, and neither has an alias."""
        pair = symbols_of(difference)
        is_plain = len(pair) == 2 and pair[0] - pair[1] in (difference, -difference)
        return pair if is_plain and self._aliases.keys().isdisjoint(pair) else None

    def assume_alike(self, role: Hashable, dim: Dim) -> Dim:
        """Assume that an input's free size equals the others that have this role."""
        first = self._by_role.setdefault(role, dim) if dim in self._symbols else dim
        return self.assume_equal(first, dim) or dim

    def assume_natural(self, slack: Dim) -> bool:
        """Assume that `slack` is at least 0, if that can be guarded."""
        if isinstance(slack, int) or not self._symbols.issuperset(symbols_of(slack)):
            return False
        self.guards[Check(slack, False, "")] = None
        return True


def _complexity(dim: Dim) -> tuple[int, int]:
    atoms = [atom for monomial in terms_of(dim) for atom in monomial]
    weight = sum(1 if atom.kind == "symbol" else 3 for atom in atoms)
    return weight, max((atom.serial for atom in atoms), default=0)

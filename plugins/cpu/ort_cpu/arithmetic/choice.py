"""Choosing an arithmetic among those that the modules of this package offer."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cache
from importlib import import_module
from pkgutil import iter_modules

from ort_cpu import arithmetic as package
from ort_cpu.kernels.arithmetic import Arithmetic, Operands


def choose_arithmetic(operands: Operands) -> Arithmetic:
    """The cheapest offer, or what a module makes of that."""
    best = min(offers_for(operands), key=lambda offer: offer.cost(operands))
    rivals = [offer for around in _functions("offers_around") for offer in around(best, operands)]
    return min([best, *rivals], key=lambda offer: offer.cost(operands)) if rivals else best


def offers_for(operands: Operands) -> list[Arithmetic]:
    return [offer for offers in _functions("offers") for offer in offers(operands)]


@cache
def _functions(name: str) -> list[Callable[..., Iterable[Arithmetic]]]:
    found = iter_modules(package.__path__, f"{package.__name__}.")
    modules = (import_module(module.name) for module in found)
    return [getattr(module, name) for module in modules if hasattr(module, name)]

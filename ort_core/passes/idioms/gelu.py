"""Gelu: `x * (1 + gate(p(x))) / 2`, where the gate is Erf or Tanh, and `p` is its polynomial."""

from __future__ import annotations

import math
from collections.abc import Iterator

from ort_core.graph.nodes import Graph, Node
from ort_core.passes.idioms.polynomials import Polynomial, monomial, results, sources
from ort_core.passes.idioms.units import can_replace, unit_of
from ort_core.plugins.records import Unit

_SLOPE = math.sqrt(2 / math.pi)
_FORMS = {"Erf": ("none", {1: math.sqrt(0.5)}), "Tanh": ("tanh", {1: _SLOPE, 3: 0.044715 * _SLOPE})}


def gelu_units(graph: Graph, gate: Node) -> Iterator[Unit]:
    """Both gates are odd, so `1 - gate(-p(x))` is the same. Keras writes that, for erfc."""
    if not gate.is_op(*_FORMS) or gate.output.dtype.kind != "f":
        return
    approximate, coefficients = _FORMS[gate.op_type]
    for x in sources(graph, gate.input(0)):
        inner = Polynomial.of(graph, gate.input(0), [x])
        for sign in (1, -1):
            wanted = {monomial(*[x] * power): sign * c for power, c in coefficients.items()}
            for y in results(graph, gate.output) if inner.equals(wanted, x) else ():
                outer = Polynomial.of(graph, y, [x, gate.output])
                if outer.equals({monomial(x): 0.5, monomial(x, gate.output): sign / 2}, x):
                    members = (*inner.nodes, gate, *outer.nodes)
                    unit = unit_of(members, "Gelu", x, approximate=approximate)
                    if can_replace(graph, unit):
                        yield unit

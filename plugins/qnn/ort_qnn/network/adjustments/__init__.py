"""The last pass: changes to QNN ops, whichever builder made them."""

from __future__ import annotations

from collections.abc import Iterable

from ort_qnn.network.adjustments import respellings, separations
from ort_qnn.network.emitter import Emitter
from ort_qnn.network.ops import Op


def adjusted(ops: Iterable[Op], has_16_bit_floats: bool) -> list[Op]:
    g = Emitter(has_16_bit_floats=has_16_bit_floats)
    for op in ops:
        g.origin = op.origin
        g.record(separations.adjusts.apply(g, respellings.adjusts.apply(g, op)))
    return g.ops

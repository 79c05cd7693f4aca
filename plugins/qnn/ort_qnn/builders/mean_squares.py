"""Sums of squares, which overflow 16 bits long before the mean or the root that they lead to."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ort_core.provider.idioms import IDIOM_DOMAIN, MeanSquare
from ort_qnn.builders.functions import divide
from ort_qnn.builders.reductions import reduced, scaled_squares
from ort_qnn.builders.registry import ops
from ort_qnn.network.dtypes import SMALLEST_NORMAL
from ort_qnn.network.emitter import Emitter
from ort_qnn.network.ops import Tensor


@ops.lowering("MeanSquare", domain=IDIOM_DOMAIN)
def mean_square(g: Emitter, *sources: Tensor, form: MeanSquare) -> Tensor:
    x, axes = _stacked(g, sources) if len(sources) > 1 else (sources[0], list(form.axes or ()))
    if form.is_centred:
        x = g.binary("Subtract", x, reduced(g, "ReduceMean", x, axes))
    count = math.prod(x.shape[axis] for axis in axes)
    gain = math.sqrt(form.factor * (count if form.is_sum else 1))
    offset, floor = math.sqrt(form.offset) / gain, math.sqrt(form.floor) / gain
    unit, mean = scaled_squares(g, x, axes, max(offset, floor))
    for name, root in ("Add", offset), ("Maximum", floor):
        if root:  # in steps, as it may be too small for 16 bits
            least = max(offset, floor, SMALLEST_NORMAL)
            ratio = g.binary("Divide", g.constant(least, x), unit)
            ratio = g.binary("Multiply", ratio, root / least)
            mean = g.binary(name, mean, g.binary("Multiply", ratio, ratio))
    root_of_mean = g.binary("Multiply", g.unary("SquareRoot", mean), gain)
    if form.power == -0.5:
        return divide(g, divide(g, g.constant(1, x), root_of_mean), unit)
    y = g.binary("Multiply", root_of_mean, unit)
    return g.binary("Multiply", y, y) if form.power == 1 else y


def _stacked(g: Emitter, sources: Sequence[Tensor]) -> tuple[Tensor, list[int]]:
    return g.concat([g.reshape(x, (1, x.size)) for x in sources], 0), [0]

"""How large a network's integers can get in a run. The device has them in 32 bits at most."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, cast

import numpy as np

from ort_qnn.network.dtypes import INT32, LARGEST
from ort_qnn.network.ops import USUAL_RANK, Network, Op, Tensor, names_other_than

LARGEST_INTEGER = 2**31 - 1
_INT64_TILE = 2048
_COMBINATIONS: dict[str, Callable[[list[int]], int]] = {
    "sum": sum,
    "product": math.prod,
    "max": max,
}
_GROWTHS = {
    **dict.fromkeys(("ElementWiseAdd", "ElementWiseSubtract", "ScatterNd"), "sum"),
    **dict.fromkeys(("CumulativeSum", "ElementWiseMultiply"), "product"),
}


class Bound(NamedTuple):
    """How large one op's integers can get: the `combination` of `constants` and earlier bounds."""

    origin: str
    combination: str
    operands: Sequence[str]
    constants: Sequence[int]
    limit: int


def first_excess(bounds: Mapping[str, Bound], sizes: Mapping[str, int]) -> str | None:
    """`sizes` are the magnitudes that the bounds start from."""
    peaks = dict(sizes)
    for name, (origin, combination, operands, constants, limit) in bounds.items():
        peaks[name] = _COMBINATIONS[combination]([*constants, *(peaks[x] for x in operands)])
        if peaks[name] > limit:
            return f"node {origin!r} may reach {peaks[name]}, and on QNN its limit is {limit}"
    return None


def bounds_for(network: Network, has_16_bit_floats: bool) -> tuple[dict[str, Bound], list[str]]:
    """In running order, and the names by which they know the network's measured integers."""
    names = {x: name for name, x in network.inputs.items() if _is_integer(x)}
    keys = names_other_than(set(network.inputs))
    names |= {x: next(keys) for x in network.measured}
    bounds: dict[str, Bound] = {}
    for op in network.ops:
        y, operands = op.outputs[0], _counted_operands(op)
        known, constants = [names[x] for x in operands if x in names], _constants(op, operands)
        is_narrowed = has_16_bit_floats and y.dtype.kind == "f"
        if not (known or constants) or not (is_narrowed or _is_integer(y)):
            continue
        limit = int(LARGEST) if is_narrowed else _integer_limit(op)
        if limit < LARGEST_INTEGER or constants or len(known) > 1:
            combination = _GROWTHS.get(op.type, "max")
            bounds[name := next(keys)] = Bound(op.origin, combination, known, constants, limit)
        else:
            (name,) = known
        names |= dict.fromkeys(filter(_is_integer, op.outputs), name)
    return bounds, [names[x] for x in network.measured]


def _constants(op: Op, operands: Sequence[Tensor]) -> list[int]:
    if op.type in ("Argmax", "Argmin", "CumulativeSum"):
        return [op.source.shape[cast(int, op.parameters["axis"])]]
    if op.type == "Cast" and op.source.dtype == bool and _is_integer(op.outputs[0]):
        return [1]
    return [int(abs(x.data.astype(np.int64)).max()) for x in operands if x.data is not None]


def _integer_limit(op: Op) -> int:
    """The HTP can pass integers through float32: top values, high ranks, tiles of int64."""
    x, y = op.source, op.outputs[0]
    is_batch = y.dtype == np.int64 and y.rank >= USUAL_RANK and y.device_shape[0] > 1
    is_large = np.int64 in (x.dtype, y.dtype) and y.size > _INT64_TILE
    is_prone = is_batch or is_large or max(x.rank, y.rank) > USUAL_RANK
    return 2**24 if is_prone or op.type == "TopK" else LARGEST_INTEGER


def _is_integer(x: Tensor) -> bool:
    return x.dtype in (INT32, np.int64) and x.encoding is None


def _counted_operands(op: Op) -> list[Tensor]:
    """The integers on whose size the result's depends, which is not so for indices and divisors."""
    if op.type.startswith("Arg"):
        return []
    skips_second = op.type.startswith(("Gather", "Scatter")) or op.type == "ElementWiseDivide"
    operands = op.inputs[::2] if skips_second else op.inputs
    if op.type in ("ElementWiseMod", "RoiAlign"):
        operands = op.inputs[1:2]
    return [x for x in operands if x and _is_integer(x)]

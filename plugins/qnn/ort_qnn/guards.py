"""Checks, in each run, that the device can hold what goes in and out. It checks nothing itself."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, cast

import numpy as np

from ort_core.provider import Array, Graph, InvalidArgument, Unsupported, Value
from ort_qnn.binding.graphs import Port
from ort_qnn.network.assembly import Fragment
from ort_qnn.network.dtypes import (
    INT32,
    LARGEST,
    SATURATED,
    as_mask,
    is_below_16_bits,
    is_beyond_16_bits,
)
from ort_qnn.network.ops import USUAL_RANK, Network, Op, Tensor, names_other_than
from ort_qnn.overflow import overflow
from ort_qnn.precision import COMPARISONS, is_swamped, masks

_LARGEST_INTEGER = 2**31 - 1
_INT64_TILE = 2048
_MARKED = ", or a value before it is, or is too large an angle or score for them"
_HARMLESS: dict[str, Callable[[Array], Array]] = {
    "mask": lambda floats: floats < 0,
    "infinity": np.isinf,
    "nan": np.isnan,
}
_COMBINATIONS: dict[str, Callable[[list[int]], int]] = {
    "sum": sum,
    "product": math.prod,
    "max": max,
}
_GROWTHS = {
    **dict.fromkeys(("ElementWiseAdd", "ElementWiseSubtract", "ScatterNd"), "sum"),
    **dict.fromkeys(("CumulativeSum", "ElementWiseMultiply", "ReduceSum"), "product"),
}


class OutOfRange(InvalidArgument, Unsupported):
    """A run's numbers do not fit the device, so that run goes to the next provider if any."""


class Bound(NamedTuple):
    """How large one op's integers can get: the `combination` of `constants` and earlier bounds."""

    origin: str
    combination: str
    operands: Sequence[str]
    constants: Sequence[int]
    limit: int


@dataclass(frozen=True)
class Guards:
    """Plain data, so that a context can keep it. Inputs are known by name.

    `harmless` says which floats beyond 16 bits an input may have, if any: a key of `_HARMLESS`.
    Those in `scale_matters` must not be tiny throughout. A float result above `largest` has
    overflowed. `watched` and `marked` are the network's. `bounds` is in running order.
    """

    index_limits: Mapping[str, int] = field(default_factory=dict)
    harmless: Mapping[str, str | None] = field(default_factory=dict)
    bounds: Mapping[str, Bound] = field(default_factory=dict)
    largest: float | None = None
    watched: Sequence[tuple[str, float]] = ()
    marked: str | None = None
    scale_matters: Sequence[str] = ()

    @property
    def may_refuse(self) -> bool:
        return bool(self.harmless or self.bounds or self.largest or self.watched)

    def admitted(self, ports: Sequence[Port], arrays: Sequence[Array]) -> list[Array]:
        admitted, peaks = list(arrays), {}
        for position, (port, array) in enumerate(zip(ports, arrays, strict=True)):
            if port.name in self.harmless and is_beyond_16_bits(array):
                admitted[position] = self._tamed(port.name, array)
            elif port.name in self.harmless:
                if port.name in self.scale_matters and is_below_16_bits(array):
                    raise OutOfRange(f"{port.name!r} is too small for the HTP's 16-bit floats")
            elif array.dtype in (INT32, np.int64) and array.size:
                peaks[port.name] = self._peak(port.name, array)
        for name, (origin, combination, operands, constants, limit) in self.bounds.items():
            peaks[name] = _COMBINATIONS[combination]([*constants, *(peaks[x] for x in operands)])
            if peaks[name] > limit:
                raise OutOfRange(
                    f"node {origin!r} may reach {peaks[name]}, and on QNN its limit is {limit}"
                )
        return admitted

    def checked(self, ports: Sequence[Port], results: list[Array]) -> list[Array]:
        """The results, without the peaks of the watched values."""
        if self.watched:
            *results, peaks = results
            for (complaint, limit), peak in zip(self.watched, peaks.tolist(), strict=True):
                if not abs(peak) <= limit:
                    raise OutOfRange(complaint)
        for port, x in zip(ports, results, strict=False):
            if self.largest and x.dtype.kind == "f" and is_beyond_16_bits(x, self.largest):
                raise OutOfRange(overflow(port.name) + _MARKED * (port.name == self.marked))
        return results

    def _tamed(self, name: str, array: Array) -> Array:
        beyond, kind = array[~(abs(array) <= LARGEST)], self.harmless[name]
        harmful = beyond[~_HARMLESS[kind](beyond)] if kind else beyond
        if harmful.size:
            raise OutOfRange(f"{name!r} holds {harmful[0]}, which the HTP's 16-bit floats cannot")
        return as_mask(array)

    def _peak(self, name: str, array: Array) -> int:
        low, high = int(array.min()), int(array.max())
        limit = self.index_limits.get(name, _LARGEST_INTEGER + 1)
        if low < -limit or high >= limit:
            raise (InvalidArgument if name in self.index_limits else OutOfRange)(
                f"{name!r} holds {low if low < -limit else high}, and on QNN its values must lie "
                f"in [{-limit}, {limit - 1}]"
            )
        return min(max(-low, high), _LARGEST_INTEGER)


def guards_for(
    graph: Graph,
    fragments: Sequence[Fragment],
    network: Network,
    is_htp: bool,
    has_fallback: bool,
    may_saturate: bool,
) -> Guards:
    """What is merely suspect is refused only if the run can then go elsewhere."""
    limits: dict[str, int] = {}
    for value, limit in (item for part in fragments for item in part.index_limits.items()):
        if value.name in network.inputs:
            limits[value.name] = min(limit, limits.get(value.name, limit))
    if not is_htp:
        return Guards(limits, bounds=_bounds(network, has_16_bit_floats=False))
    floats = [v for v in graph.inputs if v.name in network.inputs and v.dtype.kind == "f"]
    mask_values = masks(graph) if floats else set()
    harmless = {value.name: _harmless(graph, value, mask_values) for value in floats}
    has_floats = any(tensor.dtype.kind == "f" for tensor in network.outputs.values())
    largest = (SATURATED if has_fallback or may_saturate else LARGEST) if has_floats else None
    bounds = _bounds(network, has_16_bit_floats=True)
    scaled = [v.name for v in floats if has_fallback or not is_swamped(graph, v)]
    return Guards(limits, harmless, bounds, largest, network.watched, network.marked, scaled)


def _harmless(graph: Graph, value: Value, mask_values: set[Value]) -> str | None:
    readers = {node.op_type for node in graph.consumers(value)}
    if readers == {"IsNaN"}:
        return "nan"
    if readers == {"IsInf"}:
        return "infinity"
    if value not in mask_values:
        return None
    return "infinity" if readers <= COMPARISONS else "mask"


def _bounds(network: Network, has_16_bit_floats: bool) -> dict[str, Bound]:
    """For the integers that follow from inputs and constants, which the device has in 32 bits."""
    names = {x: name for name, x in network.inputs.items() if _is_integer(x)}
    keys = names_other_than(set(network.inputs))
    bounds: dict[str, Bound] = {}
    for op in network.ops:
        y, operands = op.outputs[0], _counted_operands(op)
        known = [names[x] for x in operands if x in names]
        is_narrowed = has_16_bit_floats and y.dtype.kind == "f"
        constants = [
            int(abs(x.data.astype(np.int64)).max()) for x in operands if x.data is not None
        ]
        if (
            not (known or constants)
            or not (is_narrowed or _is_integer(y))
            or op.type.startswith("Arg")
        ):
            continue
        combination = _GROWTHS.get(op.type, "max")
        if op.type == "ReduceSum":
            constants = [op.source.size // y.size]
        elif op.type == "CumulativeSum":
            constants = [op.source.shape[cast(int, op.parameters["axis"])]]
        limit = int(LARGEST) if is_narrowed else _integer_limit(op)
        if limit < _LARGEST_INTEGER or constants or len(known) > 1:
            bounds[name := next(keys)] = Bound(op.origin, combination, known, constants, limit)
        else:
            (name,) = known
        names |= dict.fromkeys(filter(_is_integer, op.outputs), name)
    return bounds


def _integer_limit(op: Op) -> int:
    """The HTP can pass integers through float32: sums, top values, high ranks, tiles of int64."""
    x, y = op.source, op.outputs[0]
    is_batch = y.dtype == np.int64 and y.rank >= USUAL_RANK and y.device_shape[0] > 1
    is_large = np.int64 in (x.dtype, y.dtype) and y.size > _INT64_TILE
    is_prone = is_batch or is_large or max(x.rank, y.rank) > USUAL_RANK
    return 2**24 if is_prone or op.type in ("ReduceSum", "TopK") else _LARGEST_INTEGER


def _is_integer(x: Tensor) -> bool:
    return x.dtype in (INT32, np.int64) and x.encoding is None


def _counted_operands(op: Op) -> list[Tensor]:
    """The integers on whose size the result's depends, which is not so for indices and divisors."""
    skips_second = op.type.startswith(("Gather", "Scatter")) or op.type == "ElementWiseDivide"
    operands = op.inputs[::2] if skips_second else op.inputs
    if op.type in ("ElementWiseMod", "RoiAlign"):
        operands = op.inputs[1:2]
    return [x for x in operands if x and _is_integer(x)]

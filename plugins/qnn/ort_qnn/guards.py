"""Checks, in each run, that the device can hold what goes in and out. It checks nothing itself."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from ort_core.provider import Array, Graph, InvalidArgument, Unsupported, Value
from ort_qnn.binding.graphs import Port
from ort_qnn.integer_bounds import LARGEST_INTEGER, Bound, bounds_for, first_excess
from ort_qnn.network.assembly import Fragment
from ort_qnn.network.dtypes import (
    INT32,
    LARGEST,
    SATURATED,
    as_mask,
    is_below_16_bits,
    is_beyond_16_bits,
)
from ort_qnn.network.ops import Network
from ort_qnn.overflow import overflow
from ort_qnn.precision import COMPARISONS, is_swamped, masks

_MARKED = ", or a value before it is, or is too large an angle or score for them"
_HARMLESS: dict[str, Callable[[Array], Array]] = {
    "mask": lambda floats: floats < 0,
    "infinity": np.isinf,
    "nan": np.isnan,
}


class OutOfRange(InvalidArgument, Unsupported):
    """A run's numbers do not fit the device, so that run goes to the next provider if any."""


@dataclass(frozen=True)
class Guards:
    """Plain data, so that a context can keep it. Inputs are known by name.

    `harmless` says which floats beyond 16 bits an input may have, if any: a key of `_HARMLESS`.
    Those in `scale_matters` must not be tiny throughout. A float result above `largest` has
    overflowed. `watched` and `marked` are the network's. `bounds` is in running order.
    Some may start from integers that are `measured` in the run, and are then checked after it.
    """

    index_limits: Mapping[str, int] = field(default_factory=dict)
    harmless: Mapping[str, str | None] = field(default_factory=dict)
    bounds: Mapping[str, Bound] = field(default_factory=dict)
    largest: float | None = None
    watched: Sequence[tuple[str, float]] = ()
    marked: str | None = None
    scale_matters: Sequence[str] = ()
    measured: Sequence[str] = ()

    @property
    def has_peaks(self) -> bool:
        """Whether the device gives one more result."""
        return bool(self.watched or self.measured)

    @property
    def may_refuse(self) -> bool:
        return bool(self.harmless or self.bounds or self.largest or self.has_peaks)

    def admitted(
        self, ports: Sequence[Port], arrays: Sequence[Array]
    ) -> tuple[list[Array], dict[str, int]]:
        """The arrays to run with, and the largest magnitude in each that has integers."""
        admitted, peaks = list(arrays), {}
        for position, (port, array) in enumerate(zip(ports, arrays, strict=True)):
            if port.name in self.harmless and is_beyond_16_bits(array):
                admitted[position] = self._tamed(port.name, array)
            elif port.name in self.harmless:
                if port.name in self.scale_matters and is_below_16_bits(array):
                    raise OutOfRange(f"{port.name!r} is too small for the HTP's 16-bit floats")
            elif array.dtype in (INT32, np.int64) and array.size:
                peaks[port.name] = self._peak(port.name, array)
        self._check_bounds(peaks | dict.fromkeys(self.measured, 0))
        return admitted, peaks

    def checked(
        self, ports: Sequence[Port], results: list[Array], sizes: dict[str, int]
    ) -> list[Array]:
        """The results, without the peaks. `sizes` are those that `admitted` found."""
        if self.has_peaks:
            *results, peaks = results
            watched, measured = np.split(abs(peaks), [len(self.watched)])
            for (complaint, limit), peak in zip(self.watched, watched.tolist(), strict=True):
                if not peak <= limit:
                    raise OutOfRange(complaint)
            if self.measured:
                found = map(int, np.fmin(measured, 2.0**31).tolist())
                self._check_bounds(sizes | dict(zip(self.measured, found, strict=True)))
        for port, x in zip(ports, results, strict=False):
            if self.largest and x.dtype.kind == "f" and is_beyond_16_bits(x, self.largest):
                raise OutOfRange(overflow(port.name) + _MARKED * (port.name == self.marked))
        return results

    def _check_bounds(self, sizes: Mapping[str, int]) -> None:
        if complaint := first_excess(self.bounds, sizes):
            raise OutOfRange(complaint)

    def _tamed(self, name: str, array: Array) -> Array:
        beyond, kind = array[~(abs(array) <= LARGEST)], self.harmless[name]
        harmful = beyond[~_HARMLESS[kind](beyond)] if kind else beyond
        if harmful.size:
            raise OutOfRange(f"{name!r} holds {harmful[0]}, which the HTP's 16-bit floats cannot")
        return as_mask(array)

    def _peak(self, name: str, array: Array) -> int:
        low, high = int(array.min()), int(array.max())
        limit = self.index_limits.get(name, LARGEST_INTEGER + 1)
        if low < -limit or high >= limit:
            raise (InvalidArgument if name in self.index_limits else OutOfRange)(
                f"{name!r} holds {low if low < -limit else high}, and on QNN its values must lie "
                f"in [{-limit}, {limit - 1}]"
            )
        return min(max(-low, high), LARGEST_INTEGER)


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
    bounds, measured = bounds_for(network, is_htp)
    if not is_htp:
        return Guards(limits, bounds=bounds, measured=measured)
    floats = [v for v in graph.inputs if v.name in network.inputs and v.dtype.kind == "f"]
    mask_values = masks(graph) if floats else set()
    harmless = {value.name: _harmless(graph, value, mask_values) for value in floats}
    has_floats = any(tensor.dtype.kind == "f" for tensor in network.outputs.values())
    largest = (SATURATED if has_fallback or may_saturate else LARGEST) if has_floats else None
    scaled = [v.name for v in floats if has_fallback or not is_swamped(graph, v)]
    return Guards(
        limits, harmless, bounds, largest, network.watched, network.marked, scaled, measured
    )


def _harmless(graph: Graph, value: Value, mask_values: set[Value]) -> str | None:
    readers = {node.op_type for node in graph.consumers(value)}
    if readers == {"IsNaN"}:
        return "nan"
    if readers == {"IsInf"}:
        return "infinity"
    if value not in mask_values:
        return None
    return "infinity" if readers <= COMPARISONS else "mask"

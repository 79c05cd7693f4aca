"""Choosing an adapter, in the same way on both back ends."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from ort_core.provider import EPFail, InvalidArgument
from ort_dml.options import DmlOptions

AdapterKind = Literal["discrete", "integrated", "npu", "software"]

_BY_SPEED = ("discrete", "integrated", "npu", "software")
_FILTERS = {"gpu": ("discrete", "integrated", "software"), "npu": ("npu",), "any": _BY_SPEED}
_PREFERENCES = {
    "default": _BY_SPEED,
    "high_performance": _BY_SPEED,
    "minimum_power": ("npu", "integrated", "discrete", "software"),
}


@dataclass(frozen=True)
class Adapter:
    """`handle` is the back end's own object."""

    name: str
    kind: AdapterKind
    driver: str = ""
    handle: Any = field(default=None, repr=False)


def fastest_first(adapters: Sequence[Adapter]) -> list[tuple[int, Adapter]]:
    """Each with its `device_id`."""
    return sorted(enumerate(adapters), key=lambda pair: _BY_SPEED.index(pair[1].kind))


def choose_adapter(adapters: Sequence[Adapter], options: DmlOptions) -> Adapter:
    """`device_id` is a position in `adapters`, and overrides the preference and the filter."""
    found = ", ".join(f"{i}: {a.name} ({a.kind})" for i, a in enumerate(adapters)) or "none"
    if adapters and options.device_id is not None:
        if options.device_id >= len(adapters):
            raise InvalidArgument(f"device_id is {options.device_id}, and the adapters are {found}")
        chosen = adapters[options.device_id]
    elif matching := [a for a in adapters if a.kind in _FILTERS[options.device_filter]]:
        ranking = _PREFERENCES[options.performance_preference]
        chosen = min(matching, key=lambda adapter: ranking.index(adapter.kind))
    else:
        raise EPFail(f"no adapter fits device_filter={options.device_filter}; found {found}")
    if chosen.kind == "software" and not options.allow_software_adapter:
        raise EPFail(
            f"{chosen.name} is a software adapter, which is far slower than the cpu provider. "
            "Set the provider option allow_software_adapter=1 to use it all the same"
        )
    return chosen

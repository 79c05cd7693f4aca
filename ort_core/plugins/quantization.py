"""What a provider tells `ort quantize`."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class QuantizationRules:
    """The QDQ units that a device runs well. docs/hooks.md describes each field."""

    ops: Collection[str]
    activation_types: Collection[str] = ("uint8",)
    symmetric_activations: bool = False
    weight_bits: Collection[int] = (8,)
    per_channel: bool = True
    has_floats: bool = True
    fixed_encodings: Mapping[tuple[str, str], tuple[float, int]] = field(default_factory=dict)
    smallest_scale: Mapping[str, float] = field(default_factory=dict)
    smallest_multiplier: Mapping[str, float] = field(default_factory=dict)

"""From ranges to scales and zero points that the device takes."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from ort_core.graph.nodes import Node, Value
from ort_core.graph.types import DType
from ort_core.passes.qdq import Quantization
from ort_core.plugins.quantization import QuantizationRules
from ort_core.quantize.coverage import Coverage
from ort_core.quantize.ranges import Range, Ranges


def activation_types(rules: QuantizationRules) -> dict[int, DType]:
    """The first of each width, by its bits."""
    dtypes = [np.dtype(name) for name in rules.activation_types]
    return {8 * dtype.itemsize: dtype for dtype in reversed(dtypes)}


class Encodings:
    """`bodies` gives an If, Loop or Scan for a width. Such nodes are among the `units`."""

    def __init__(
        self,
        coverage: Coverage,
        ranges: Ranges,
        rules: QuantizationRules,
        bodies: Mapping[Node, Callable[[int], Node]],
    ) -> None:
        self.coverage, self.ranges, self.rules, self.bodies = coverage, ranges, rules, bodies
        self.units = [*coverage.units, *bodies]
        self._dtypes = activation_types(rules)

    def of(self, value: Value, bits: int) -> Quantization:
        """For an activation, or for a constant that is no product's weights."""
        dtype = self._dtypes[bits]
        root, factor = self.coverage.roots.get(value, (value, 1.0))
        producer = self.coverage.graph.producer(root)
        if fixed := producer and self.rules.fixed_encodings.get((producer.op_type, dtype.name)):
            return _encoding(fixed[0] * factor, fixed[1], dtype)
        least = self.rules.smallest_scale.get(dtype.name, 0) if value.constant is None else 0
        return self.spanning(self.ranges.of(root, bits) * factor, bits, least)

    def around(self, unit: Node, bits: int) -> tuple[Quantization, Quantization]:
        """Those of a unit's first input and of its output."""
        output = self.coverage.clips.get(unit, unit).output
        return self.of(unit.input(0), bits), self.of(output, bits)

    def spanning(self, extent: Range, bits: int, least_scale: float = 0) -> Quantization:
        limits = np.iinfo(dtype := self._dtypes[bits])
        if self.rules.symmetric_activations:
            zero_point = (limits.min + limits.max + 1) // 2
            scale = extent.reach / (limits.max - zero_point) or 1.0
        else:
            scale = extent.span / (limits.max - limits.min) or 1.0
            zero_point = limits.min + round(-extent.low / scale)
        return _encoding(max(scale, least_scale), zero_point, dtype)


def _encoding(scale: float, zero_point: int, dtype: DType) -> Quantization:
    return Quantization(np.array(max(scale, 1e-20), np.float32), np.array(zero_point, dtype))

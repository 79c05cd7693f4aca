"""For providers whose devices need fixed shapes. A provider uses all four parts:

- it registers its builders in a `PerShapeRegistry`;
- `ort_group_nodes` yields `shape_arithmetic_units(graph)` before its own units;
- `ort_partition` returns `per_shape_groups(proposed, settings)`;
- `ort_compile` returns `PerShapeProgram.of(partition, compile_fixed)`.
"""

from ort_core.execution.per_shape.on_host import (
    ON_HOST,
    parameters,
    per_shape_groups,
    shape_arithmetic_units,
)
from ort_core.execution.per_shape.program import FixedProgram, PerShapeProgram
from ort_core.execution.per_shape.sampling import PerShapeRegistry

__all__ = [
    "ON_HOST",
    "FixedProgram",
    "PerShapeProgram",
    "PerShapeRegistry",
    "parameters",
    "per_shape_groups",
    "shape_arithmetic_units",
]

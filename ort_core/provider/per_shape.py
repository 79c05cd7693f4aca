"""For providers whose devices need fixed shapes. A provider uses all four parts:

- it registers its builders in a `PerShapeRegistry`;
- `ort_group_nodes` yields `shape_arithmetic_units(graph)` before its own units;
- `ort_partition` returns `per_shape_groups(proposed, settings)`;
- `ort_compile` returns `PerShapeProgram.of(partition, compile_fixed)`.
"""

from ort_core.execution.per_shape import (
    ON_HOST,
    FixedProgram,
    PerShapeProgram,
    PerShapeRegistry,
    is_shape_arithmetic,
    parameters,
    per_shape_groups,
    sampled,
    shape_arithmetic_units,
)

__all__ = [
    "ON_HOST",
    "FixedProgram",
    "PerShapeProgram",
    "PerShapeRegistry",
    "is_shape_arithmetic",
    "parameters",
    "per_shape_groups",
    "sampled",
    "shape_arithmetic_units",
]

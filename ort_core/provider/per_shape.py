"""For providers whose devices need fixed shapes. A provider uses all five parts:

- it registers its builders in a `PerShapeRegistry`;
- `ort_group_nodes` yields `shape_arithmetic_units(graph)` before its own units;
- `ort_partition` returns `per_shape_groups(proposed, settings)`;
- `ort_compile` returns `PerShapeProgram.of(partition, compile_fixed)`;
- `ort_save_cached` returns `programs`, if `compile_fixed` and its programs pickle.
"""

from ort_core.per_shape.fixing import FixedProgram
from ort_core.per_shape.on_host import ON_HOST, parameters, per_shape_groups, shape_arithmetic_units
from ort_core.per_shape.program import PerShapeProgram
from ort_core.per_shape.sampling import PerShapeRegistry

__all__ = [
    "ON_HOST",
    "FixedProgram",
    "PerShapeProgram",
    "PerShapeRegistry",
    "parameters",
    "per_shape_groups",
    "shape_arithmetic_units",
]

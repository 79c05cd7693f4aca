"""For providers whose devices need fixed shapes: `ort_fixed_shapes` returns a `FixedShapes`.

The other names are its parts, for a provider that puts them together in its own way.
"""

from ort_core.per_shape.declaration import FixedShapes
from ort_core.per_shape.on_host import ON_HOST, parameters, per_shape_groups, shape_arithmetic_units
from ort_core.per_shape.program import PerShapeProgram
from ort_core.per_shape.sampling import PerShapeRegistry

__all__ = [
    "ON_HOST",
    "FixedShapes",
    "PerShapeProgram",
    "PerShapeRegistry",
    "parameters",
    "per_shape_groups",
    "shape_arithmetic_units",
]

"""The cases of the op sweep. Importing a module registers its own."""

from benchmarks.op_cases import (  # noqa: F401
    classical,
    contrib_floats,
    contrib_language,
    contrib_quantized,
    numeric,
    structures,
    text,
)
from benchmarks.op_cases.forms import CASES, LARGE, MICROSOFT, ML, RANDOM, SMALL

__all__ = ["CASES", "LARGE", "MICROSOFT", "ML", "RANDOM", "SMALL"]

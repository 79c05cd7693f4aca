"""The cases of the op sweep."""

from benchmarks.op_cases import classical, numeric, structures, text
from benchmarks.op_cases.forms import CASES, LARGE, ML, RANDOM, SMALL

__all__ = ["CASES", "LARGE", "ML", "RANDOM", "SMALL", "classical", "numeric", "structures", "text"]

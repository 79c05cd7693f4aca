"""How wide a panel is, and the order in which most arithmetics store its weights."""

from __future__ import annotations

import numpy as np

from ort_core.provider import Array, DType
from ort_cpu.codegen.values import F32, U8
from ort_cpu.kernels.arithmetic import Arithmetic, Operands
from ort_cpu.runtime.memory import WeightStore

# The time that a column takes, by the vectors in a panel. Three leave more registers for rows.
_FEW_REGISTERS = {2: 1.0, 3: 1.1, 1: 1.5}
_ARM = {4: 1.0, 3: 0.99, 2: 1.05, 1: 1.4}
_AVX512 = {4: 1.0, 3: 1.01, 2: 1.05, 5: 1.06, 1: 1.4}
_PAIRED = _AVX512 | {3: 0.96, 5: 1.17}


def column_times(operands: Operands) -> dict[int, float]:
    target, lanes = operands.target, operands.target.lanes
    may_pair = target.has_adders and operands.keep is not None and operands.dtype == F32
    times = _PAIRED if may_pair else _AVX512 if lanes == 16 else _ARM
    return times if target.registers > 16 else _FEW_REGISTERS


def panel_vectors(operands: Operands) -> int:
    """The fastest width, counting the columns that fill up the last panel."""
    times, lanes = column_times(operands), operands.target.lanes
    return operands.vectors or min(
        times, key=lambda n: -(-operands.columns // (n * lanes)) * n * times[n]
    )


def by_panel(arithmetic: Arithmetic, matrices: Array, together: int = 0) -> Array:
    """[matrices, panels, runs, depth / together, columns, together], padded with zeros.

    `together` weights of a column lie side by side: by default, those of a step.
    """
    count, runs, depth, columns = matrices.shape
    width, step = arithmetic.columns, arithmetic.step_depth
    if depth % step or columns % width:
        matrices = np.pad(matrices, [(0, 0), (0, 0), (0, -depth % step), (0, -columns % width)])
    together, panels = together or step, matrices.shape[3] // width
    split = matrices.reshape(count, runs, matrices.shape[2] // together, together, panels, width)
    return split.transpose(0, 4, 1, 2, 5, 3)


def stored(store: WeightStore, panels: Array, dtype: DType | None = None) -> Array:
    """A copy, as `Arithmetic.pack` gives it."""
    packed = store.empty(panels.shape, dtype or panels.dtype)
    packed[...] = panels
    return as_bytes(packed)


def as_bytes(panels: Array) -> Array:
    return panels.reshape(*panels.shape[:2], np.prod(panels.shape[2:], dtype=int)).view(U8)

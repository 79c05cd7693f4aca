"""How wide a panel is, and the order in which most arithmetics store its weights."""

from __future__ import annotations

import numpy as np

from ort_core.provider import Array, DType
from ort_cpu.codegen.values import F32, U8
from ort_cpu.kernels.arithmetic import Arithmetic, Operands
from ort_cpu.runtime.memory import WeightStore

# The time that a column takes, by the vectors in a panel, for 32 and for 16 registers.
_SLOWNESS = {32: {4: 1.0, 3: 1.01, 2: 1.05, 1: 1.4}, 16: {2: 1.0, 3: 1.1, 1: 1.5}}
# Three vectors leave room for more rows where those need registers: in paired products and on ARM.
_PAIRED_GAIN, _ARM_GAIN = 0.95, 0.98


def panel_vectors(operands: Operands) -> int:
    """The fastest width, counting the columns that fill up the last panel."""
    target = operands.target
    lanes, options = target.lanes, dict(_SLOWNESS[target.registers])
    if operands.keep and operands.dtype == F32 and target.has_adders:
        options[3] *= _PAIRED_GAIN
    if target.architecture == "aarch64":
        options[3] *= _ARM_GAIN
    return operands.vectors or min(
        options, key=lambda n: -(-operands.columns // (n * lanes)) * n * options[n]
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

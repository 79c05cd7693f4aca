"""DynamicQuantizeLSTM, taken whole so that generated code can see its integers."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ort_core.provider import Array, BuildContext, Kernel, Node, Unit, Unsupported
from ort_cpu.array.registry import MICROSOFT, ops


@dataclass(frozen=True)
class ScaledLevels:
    """Weights as LSTM has them: int8 `levels` of [directions, columns, depth], and their scales."""

    levels: Array
    scales: Array

    @staticmethod
    def pair_of(node: Node) -> tuple[ScaledLevels, ScaledLevels]:
        """W and R. What is not this simple is left to the op's decomposition."""
        return ScaledLevels._of(node, 1, 8), ScaledLevels._of(node, 2, 10)

    @staticmethod
    def _of(node: Node, position: int, parameters: int) -> ScaledLevels:
        given = node.input(position).array
        scales, zeros = (node.input(parameters + n).array for n in (0, 1))
        if given.ndim != 3 or not {scales.shape, zeros.shape} <= {
            given.shape[:1],
            given.shape[::2],
        }:
            raise Unsupported("its scales do not fit its weights")
        levels = given.mT - zeros.reshape(len(given), -1, 1).astype(np.int16)
        if (levels != levels.astype(np.int8)).any():
            raise Unsupported("its weights less their zero points exceed 8 bits")
        by_column = np.broadcast_to(scales.reshape(len(given), -1), levels.shape[:2])
        return ScaledLevels(levels.astype(np.int8), by_column.astype(np.float32))

    def floats(self) -> Array:
        weights: Array = self.levels * self.scales[..., None]
        return weights


@ops.builder("DynamicQuantizeLSTM", domain=MICROSOFT)
def dynamic_quantize_lstm(node: Node, *, context: BuildContext) -> Kernel:
    plain = replace(node, op_type="LSTM", domain="", version=14, inputs=node.inputs[:8])
    w, r = (weights.floats() for weights in ScaledLevels.pair_of(node))
    return partial(_run, lstm=context.build(Unit.of(plain)), w=w, r=r)


def _run(x: Array, *others: Any, lstm: Kernel, w: Array, r: Array) -> Any:
    return lstm(x, w, r, *others[2:7])

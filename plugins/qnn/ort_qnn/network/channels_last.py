"""Keeping data channels-last between the ops that need it so.

Each builder takes and gives ONNX's layout, so a convolution stands between two Transposes. Here
the second one is moved past ops that work in any layout, until it meets its inverse and both go.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ort_qnn.network.emitter import Emitter
from ort_qnn.network.ops import Op, Parameter, Shape, Tensor

_Rewrite = Callable[[Any, Shape], Parameter]


def _one_axis(axis: int, perm: Shape) -> Parameter:
    return perm.index(axis)


def _many_axes(axes: Shape, perm: Shape) -> Parameter:
    return sorted(map(perm.index, axes))


def _entry_per_axis(rows: Any, perm: Shape) -> Parameter:
    return np.asarray(rows)[list(perm)] if isinstance(rows, np.ndarray) else [rows[i] for i in perm]


# For the other ops that work in any layout: the parameter that depends on it.
_AXIS_PARAMETERS: Mapping[str, tuple[str, _Rewrite]] = {
    **dict.fromkeys(("Concat", "Split"), ("axis", _one_axis)),
    **{f"Reduce{kind}": ("axes", _many_axes) for kind in ("Max", "Mean", "Min", "Sum")},
    "Pad": ("pad_amount", _entry_per_axis),
    "StridedSlice": ("ranges", _entry_per_axis),
    "Tile": ("multiples", _entry_per_axis),
}


def emit_channels_last(g: Emitter, op: Op) -> list[Tensor] | None:
    """If `op` can read channels-last data that is at hand, emit it so and return its outputs."""
    if not op.is_elementwise and op.type not in _AXIS_PARAMETERS:
        return None
    rank, inputs = op.outputs[0].rank, [tensor for tensor in op.inputs if tensor]
    if rank < 3 or not any(x.rank == rank and _was_channels_last(g, x) for x in inputs):
        return None
    perm, parameters = (0, *range(2, rank), 1), dict(op.parameters)
    if not op.is_elementwise:
        name, rewrite = _AXIS_PARAMETERS[op.type]
        parameters[name] = rewrite(parameters[name], perm)
    inputs = [
        x if x.size == 1 and x.rank < 2 else g.channels_last(g.with_rank(x, rank)) for x in inputs
    ]
    outputs = [replace(y, shape=tuple(y.shape[axis] for axis in perm)) for y in op.outputs]
    g.add(Op(op.type, tuple(inputs), tuple(outputs), parameters, op.origin))
    return list(map(g.channels_first, outputs))


def _was_channels_last(g: Emitter, x: Tensor) -> bool:
    transpose = g.producer(x, "Transpose")
    return bool(transpose and transpose.permutation == (0, x.rank - 1, *range(1, x.rank - 1)))

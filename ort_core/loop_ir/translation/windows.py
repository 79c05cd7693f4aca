"""What convolutions and pools share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ort_core.graph.dims import Dim, max_dim
from ort_core.graph.nodes import Value
from ort_core.graph.windows import Window, windows
from ort_core.loop_ir.translation.translator import Translator


def reaching(axes: Sequence[Window[Dim]], reaches: Sequence[Dim] = ()) -> tuple[Window[Dim], ...]:
    """`axes`, padded at their ends to these lengths, or else to the end of the last window."""
    reaches = reaches or [(axis.output - 1) * axis.stride + axis.span for axis in axes]
    return tuple(
        replace(axis, after=max_dim(reach - axis.before - axis.size, 0))
        for axis, reach in zip(axes, reaches, strict=True)
    )


def node_windows(t: Translator, x: Value, kernel: Sequence[int]) -> tuple[Window[Dim], ...]:
    """The node's windows, with the output sizes in the form that the graph has for them."""
    axes = windows(x.shape[2:], kernel, t.source.attributes)
    return tuple(replace(axis, output=size) for axis, size in zip(axes, t.shape[2:], strict=True))

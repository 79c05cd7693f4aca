"""What convolutions and pools share. Padding becomes a node, which the producer writes into."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ort_core.provider import Node, Value
from ort_core.provider.shapes import Dim, Window, max_dim, windows
from ort_cpu.translation.translator import Translator, translations


def channels_last(rank: int) -> tuple[int, ...]:
    return (0, *range(2, rank), 1)


def with_padding(
    t: Translator, x: Value, axes: Sequence[Window[Dim]], fill: Value, order: tuple[int, ...] = ()
) -> Value:
    """`x` with room for every window. Unless an `order` is given, the channels are last."""
    if overhangs(t, axes):
        axes = reaching(axes)
    amounts = [(0, 0), (0, 0), *((axis.before, axis.after) for axis in axes)]
    is_padded = any(amount != (0, 0) for amount in amounts)
    return t.pad(x, amounts, fill, order or channels_last(x.rank)) if is_padded else x


def overhangs(t: Translator, axes: Sequence[Window[Dim]]) -> bool:
    """Whether a pool's last window may reach past the padding."""
    if t.source.attributes.get("ceil_mode"):
        return True
    return t.source.op_type.endswith("Pool") and any(
        axis.may_overhang
        and not t.infer.likely_at_least(axis.before + axis.size + axis.after, axis.span)
        for axis in axes
        if t.source.attributes.get("auto_pad", "") not in ("SAME_UPPER", "SAME_LOWER")
    )


def reaching(axes: Sequence[Window[Dim]], reaches: Sequence[Dim] = ()) -> list[Window[Dim]]:
    """`axes`, padded at their ends to these lengths, or else to the end of the last window."""
    reaches = reaches or [(axis.output - 1) * axis.stride + axis.span for axis in axes]
    pairs = zip(axes, reaches, strict=True)
    return [
        replace(axis, after=max_dim(reach - axis.before - axis.size, 0)) for axis, reach in pairs
    ]


def node_windows(t: Translator, x: Value, kernel: Sequence[int]) -> list[Window[Dim]]:
    """The node's windows, with the output sizes in the form that the graph has for them."""
    axes = windows(x.shape[2:], kernel, t.source.attributes)
    return [replace(axis, output=size) for axis, size in zip(axes, t.shape[2:], strict=True)]


def stays_planar(t: Translator, x: Value) -> bool:
    """Alone between the partition's edges, an op saves two transpositions in ONNX's own layout."""
    if x not in t.graph.inputs or t.source.op_type == "ConvTranspose":
        return False
    y = t.source.output
    while (user := t.graph.only_consumer(y)) and _is_activation(user):
        y = user.output
    return t.graph.is_output(y)


def _is_activation(node: Node) -> bool:
    """Or else an array kernel of one tensor, which gains as little from channels last."""
    return not translations.find(node) and sum(v.constant is None for v in node.reads) == 1

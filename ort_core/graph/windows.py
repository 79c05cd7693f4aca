"""The geometry of convolution and pooling windows, for fixed and symbolic sizes alike."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, cast

from ort_core.graph.dims import Dim, ceil_div, max_dim, min_dim, provably_at_least

Size = TypeVar("Size", bound=Dim, covariant=True)


@dataclass(frozen=True)
class Window(Generic[Size]):
    """One spatial axis. Output `i` covers the inputs `i * stride - before + tap * dilation`.

    In a transposed convolution the roles are exchanged: input `i` adds to those outputs.
    """

    size: Size
    kernel: int
    stride: int
    dilation: int
    before: Size
    after: Size
    output: Size

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def may_overhang(self) -> bool:
        """Whether a small input can have one window that reaches past the padding."""
        before: Dim = self.before
        return self.stride > 1 and not provably_at_least(before + self.after + 1, self.span)


def windows(
    sizes: Sequence[Size],
    kernel: Sequence[int],
    attributes: Mapping[str, Any],
    at_least: Callable[[Dim, Dim], bool] = provably_at_least,
) -> list[Window[Size]]:
    """The windows of a Conv or a pool over the spatial `sizes`, with `auto_pad` resolved.

    As in onnxruntime and Paddle, a pool keeps a first window that overhangs the padded input by
    less than a stride. `at_least` tells whether a padded size can be taken to hold a window.
    """
    auto_pad, result = attributes.get("auto_pad", "NOTSET"), []
    for axis in _axes(sizes, kernel, attributes):
        size, before, after = axis.size, axis.before, axis.after
        if not provably_at_least(min_dim(before, after), 0):
            raise ValueError("pads must be at least 0")
        if auto_pad.startswith("SAME"):
            output = ceil_div(size, axis.stride)
            total = (
                axis.span - 1 if axis.stride == 1 else (output - 1) * axis.stride + axis.span - size
            )
            before, after = _halves(max_dim(total, 0), auto_pad == "SAME_UPPER")
        elif attributes.get("ceil_mode"):
            output = ceil_div(size + before + after - axis.span, axis.stride) + 1
            output = min_dim(output, ceil_div(size + before, axis.stride))
        else:
            padded = size + before + after
            output = (padded - axis.span) // axis.stride + 1
            if axis.may_overhang and not at_least(padded, axis.span):
                rounded_up = ceil_div(padded - axis.span, axis.stride) + 1
                output = max_dim(output, min_dim(rounded_up, min_dim(size, 1)))
        result.append(Window(size, axis.kernel, axis.stride, axis.dilation, before, after, output))
    return cast("list[Window[Size]]", result)


def transposed_windows(
    sizes: Sequence[Size], kernel: Sequence[int], attributes: Mapping[str, Any]
) -> list[Window[Size]]:
    """The windows of a ConvTranspose, with `auto_pad` and `output_shape` resolved.

    A negative pad adds outputs that no input reaches, as does an output longer than all the taps.
    """
    auto_pad, result = attributes.get("auto_pad", "NOTSET"), []
    extras = attributes.get("output_padding") or [0] * len(sizes)
    wanted = (attributes.get("output_shape") or ())[-len(sizes) :] or [None] * len(sizes)
    for axis, extra, output in zip(_axes(sizes, kernel, attributes), extras, wanted, strict=True):
        size, before, after = axis.size, axis.before, axis.after
        full = (size - 1) * axis.stride + axis.span + extra
        if output is None and auto_pad.startswith("SAME"):
            output = size * axis.stride
        if output is None:
            output = full - before - after
        else:
            before, after = _halves(max_dim(full - output, 0), auto_pad == "SAME_UPPER")
        result.append(Window(size, axis.kernel, axis.stride, axis.dilation, before, after, output))
    return cast("list[Window[Size]]", result)


def _halves(total: Dim, more_after: bool) -> tuple[Dim, Dim]:
    half = total // 2
    return (half, total - half) if more_after else (total - half, half)


def _axes(
    sizes: Sequence[Dim], kernel: Sequence[int], attributes: Mapping[str, Any]
) -> list[Window[Dim]]:
    rank, auto_pad = len(sizes), attributes.get("auto_pad", "NOTSET")
    strides = attributes.get("strides") or [1] * rank
    dilations = attributes.get("dilations") or [1] * rank
    pads = (auto_pad != "VALID" and attributes.get("pads")) or [0] * 2 * rank
    if auto_pad not in ("", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"):
        raise ValueError(f"auto_pad is {auto_pad!r}, not NOTSET, VALID, SAME_UPPER or SAME_LOWER")
    if not rank or {len(kernel), len(strides), len(dilations), len(pads) / 2} != {rank}:
        raise ValueError(f"the kernel, strides, dilations or pads do not fit {rank} spatial axes")
    if min(*kernel, *strides, *dilations) < 1:
        raise ValueError("kernel sizes, strides and dilations must be positive")
    columns = zip(sizes, kernel, strides, dilations, pads[:rank], pads[rank:], strict=True)
    return [Window(n, k, s, d, before, after, 0) for n, k, s, d, before, after in columns]

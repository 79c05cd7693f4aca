"""Ops that sample: images, signals and random numbers."""

from __future__ import annotations

import numpy as np

from ort_core.provider import BuildContext, Node, Unsupported
from ort_qnn.builders.registry import ops
from ort_qnn.network.draws import Draw
from ort_qnn.network.dtypes import FLOAT32
from ort_qnn.network.emitter import Emitter
from ort_qnn.network.ops import Shape, Tensor

_GRID_MODES = {"bilinear": 0, "linear": 0, "nearest": 1}
_GRID_PADDINGS = {"zeros": 0, "border": 1, "reflection": 2}


@ops.lowering("GridSample")
def grid_sample(
    g: Emitter, x: Tensor, grid: Tensor, *, align_corners: int, mode: str, padding_mode: str
) -> Tensor:
    if mode not in _GRID_MODES or padding_mode not in _GRID_PADDINGS:
        raise Unsupported(f"QNN's GridSample has no mode {mode!r} with padding {padding_mode!r}")
    if x.encoding and 1 in x.shape[2:]:
        raise Unsupported("the HTP's quantized GridSample goes wrong on an image one pixel wide")
    if mode == "nearest":
        grid = _snapped(g, grid, x.shape[:1:-1], align_corners)
    y = g.compute(
        "GridSample",
        [g.channels_last(x), grid],
        (*grid.shape[:-1], x.shape[1]),
        align_corners=bool(align_corners),
        mode=_GRID_MODES[mode],
        padding_mode=_GRID_PADDINGS[padding_mode],
    )
    return g.channels_first(y)


def _snapped(g: Emitter, grid: Tensor, sizes: Shape, align_corners: int) -> Tensor:
    """Points moved to their nearest pixels. The HTP rounds a tie upwards, and ONNX to even."""
    middle = (np.array(sizes) - 1) / 2
    reach = middle if align_corners else middle + 0.5
    offsets = g.binary("Multiply", grid, g.constant(reach, grid))
    pixels = g.unary("Round", g.binary("Add", offsets, g.constant(middle, grid)))
    centred = g.binary("Subtract", pixels, g.constant(middle, grid))
    for beyond, step in ("Greater", 1), ("Less", -1):  # in 16 bits that sum can make a false tie
        is_beyond = g.compare(beyond, offsets, g.binary("Add", centred, step / 2))
        centred = g.select(is_beyond, g.binary("Add", centred, step), centred)
    return g.binary("Multiply", centred, g.constant(1 / np.maximum(reach, 0.5), grid))


@ops.lowering("RoiAlign")
def roi_align(
    g: Emitter,
    x: Tensor,
    boxes: Tensor,
    batch_indices: Tensor,
    *,
    mode: str,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: str = "output_half_pixel",
    shape: Shape,
    node: Node,
) -> Tensor:
    if mode != "avg" or spatial_scale <= 0:
        raise Unsupported("QNN's RoiAlign only averages, and needs a positive spatial_scale")
    if node.domain:  # a QDQ unit. In float its quantizer would hide the infinities below
        raise Unsupported("the HTP's quantized RoiAlign gives wrong numbers, or crashes")
    g.index_limits[batch_indices] = x.shape[0]
    y = g.compute(
        "RoiAlign",
        [g.channels_last(x), boxes, batch_indices],
        (shape[0], *shape[2:], shape[1]),
        img_size_ratio=np.full(2, 1 / spatial_scale, FLOAT32),
        num_samples_y=np.int32(sampling_ratio or -1),
        num_samples_x=np.int32(sampling_ratio or -1),
        aligned=coordinate_transformation_mode == "half_pixel",
    )
    if g.is_half(y):  # the HTP counts samples above the image, so such boxes get an infinity
        tops = g.reshape(g.slice(boxes, {1: range(1, 2)}), (shape[0], 1, 1, 1))
        highest = (-0.5 if coordinate_transformation_mode == "half_pixel" else -1) / spatial_scale
        y = g.select(g.compare("GreaterEqual", tops, highest), y, np.inf)
    return g.channels_first(y)


@ops.lowering("STFT")
def short_time_fourier_transform(
    g: Emitter,
    signal: Tensor,
    step: Tensor,
    window: Tensor | None = None,
    length: Tensor | None = None,
    *,
    onesided: int,
    shape: Shape,
) -> Tensor:
    if not (length or window):
        raise Unsupported("it has neither a window nor a frame length")
    signal = g.reshape(signal, (*signal.shape, 1)[:3])
    return g.compute(
        "Stft",
        [signal, *filter(None, [window])],
        shape,
        frame_step=int(step.array.item()),
        frame_length=window.size if window else int(length.array.item()) if length else 0,
        onesided=bool(onesided),
    )


@ops.lowering("RandomUniformLike")
def random_uniform_like(
    g: Emitter,
    x: Tensor,
    *,
    low: float,
    high: float,
    seed: float | None = None,
    context: BuildContext,
) -> Tensor:
    drawn = _drawn(g, Draw(x.size, False, seed), context)
    return g.binary("Add", g.binary("Multiply", drawn, high - low), low)


@ops.lowering("RandomNormalLike")
def random_normal_like(
    g: Emitter,
    x: Tensor,
    *,
    mean: float,
    scale: float,
    seed: float | None = None,
    context: BuildContext,
) -> Tensor:
    drawn = _drawn(g, Draw(x.size, True, seed), context)
    return g.binary("Add", g.binary("Multiply", drawn, scale), mean)


def _drawn(g: Emitter, draw: Draw, context: BuildContext) -> Tensor:
    if context.settings.cpu_fallback or context.provider.is_on("ep.context_enable"):
        raise Unsupported("the HTP draws the same numbers in every run, so the host must draw them")
    g.draws[y := Tensor(FLOAT32, (draw.size,))] = draw
    return y

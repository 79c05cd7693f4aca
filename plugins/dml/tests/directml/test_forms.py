"""Drawn forms of the ops that only DirectML has builders for, against the cpu provider."""

import numpy as np
import pytest

from plugins.dml.tests.stand_in.windows import directml
from plugins.dml.tests.sweep.draws import FLOATS, MOVABLE, Draw
from plugins.dml.tests.sweep.judge import single, verdict
from plugins.dml.tests.sweep.test_sweep import ROUNDS, SEED


def top_k(d):
    """Few values, so that there are ties."""
    shape = d.shape()
    axis, x = d.axis(len(shape)), d.rng.integers(-3, 3, shape).astype(d.pick(*FLOATS, np.int8))
    k, attributes = np.int64([d.integer(1, shape[axis])]), {"axis": axis, "largest": d.flag()}
    return single("TopK", attributes, ("k",), ("y", "i"), x=x, k=k)


def scatter_elements(d):
    x = d.anything(d.shape(), d.pick(*MOVABLE))
    axis = d.axis(x.ndim)
    shuffled = d.rng.random(x.shape).argsort(axis) - d.flag() * x.shape[axis]
    indices = shuffled.take(range(d.integer(1, x.shape[axis])), axis)
    updates = d.anything(indices.shape, x.dtype)
    return single("ScatterElements", {"axis": axis}, x=x, i=indices, u=updates)


def scatter_nd(d):
    x = d.anything(d.shape(), d.pick(*MOVABLE))
    depth = d.integer(1, x.ndim)
    indices = d.rng.permutation(list(np.ndindex(x.shape[:depth])))[: d.integer(1, 6), None]
    updates = d.anything((len(indices), 1, *x.shape[depth:]), x.dtype)
    return single("ScatterND", x=x, i=indices - d.flag() * np.array(x.shape[:depth]), u=updates)


def tensor_scatter(d):
    """Some starts lie past the cache, which is an error unless it is circular."""
    x, mode = d.anything((2, 3, 6, 4), d.pick(*MOVABLE)), d.pick("linear", "circular")
    update, starts = d.anything((2, 3, d.integer(1, 3), 4), x.dtype), np.int64(d.integers(0, 4, 2))
    return single("TensorScatter", {"mode": mode}, x=x, u=update, s=starts, opset=24)


def one_hot(d):
    x = d.rng.integers(-7, 7, d.shape()).astype(d.pick(np.int64, np.int32, np.float32))
    depth, values = np.int64(d.integer(1, 5)), d.anything((2,), d.pick(*MOVABLE))
    return single("OneHot", {"axis": d.axis(x.ndim + 1)}, ("n",), x=x, n=depth, v=values)


def reverse_sequence(d):
    x, batch = d.anything(d.shape(2), d.pick(*MOVABLE)), d.flag()
    lengths = np.int64(d.integers(0, x.shape[1 - batch], x.shape[batch]))
    return single("ReverseSequence", {"batch_axis": batch, "time_axis": 1 - batch}, x=x, n=lengths)


def grid_sample(d):
    rank, dtype = d.integer(1, 3), d.pick(*FLOATS)
    x = d.rng.standard_normal((2, 3, *d.shape(rank, rank))).astype(dtype)
    grid = (d.pick(1, 1, 40) * d.rng.standard_normal((2, *d.shape(rank, rank), rank))).astype(dtype)
    attributes = {"padding_mode": d.pick("zeros", "border"), "align_corners": d.flag()}
    return single("GridSample", attributes, x=x, grid=grid, rtol=2e-5, floor=1)


def roi_align(d):
    """Boxes may be empty, or reach out of the image."""
    x = d.rng.standard_normal((2, 3, 7, 9)).astype(np.float32)
    boxes = np.sort(d.rng.uniform(-4, 14, (5, 2, 2)), 1).reshape(5, 4).astype(np.float32)
    attributes = {
        "coordinate_transformation_mode": d.pick("half_pixel", "output_half_pixel"),
        "output_height": d.integer(1, 3),
        "output_width": d.integer(1, 3),
        "sampling_ratio": d.integer(1, 3),
        "spatial_scale": d.pick(1.0, 0.25),
    }
    images = np.int64(d.integers(0, 1, 5))
    return single("RoiAlign", attributes, x=x, boxes=boxes, images=images, rtol=2e-5, floor=1)


def column_to_image(d):
    rank = d.integer(2, 3)
    image, block = np.int64(d.integers(5, 7, rank)), np.int64(d.integers(1, 3, rank))
    strides, dilations, pads = (
        d.integers(*n) for n in ((1, 3, rank), (1, 2, rank), (0, 4, 2 * rank))
    )
    counts = (image + pads[:rank] + pads[rank:] - (block - 1) * dilations - 1) // strides + 1
    x = d.terms((2, 2 * block.prod(), counts.prod()), d.pick(*FLOATS))
    attributes = {"strides": strides, "dilations": dilations, "pads": pads}
    return single("Col2Im", attributes, ("i", "b"), x=x, i=image, b=block, rtol=2e-5, is_sum=True)


def rms_normalization(d):
    x = d.terms(d.shape(), d.pick(*FLOATS), finite=True)
    axis = d.axis(x.ndim)
    scale = d.rng.standard_normal(x.shape[axis:]).astype(x.dtype)
    return single("RMSNormalization", {"axis": axis}, x=x, s=scale, rtol=2e-5, opset=23)


FORMS = [top_k, scatter_elements, scatter_nd, tensor_scatter, one_hot, reverse_sequence]
FORMS += [grid_sample, roi_align, column_to_image, rms_normalization]


@pytest.mark.parametrize("form", FORMS)
def test_no_form_is_wrong(form, windows):
    for number in range(8 * ROUNDS):
        draw = Draw([SEED, number])
        case = form(draw).vary(draw)
        allowed = ["right", "invalid", *["refused"] * case.is_free]  # sample sizes may not fit
        assert verdict(case, directml()) in allowed, f"seed {SEED}, {number}: {case}"

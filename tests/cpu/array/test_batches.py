"""Kernels that work in blocks or chunks, on inputs that need several, and with awkward values."""

import numpy as np
import pytest

from ort_core.errors import Fail
from tests.conformance.inferred_types import ARRAY_TIER
from tests.models import assert_same, check, one_op, oracle, random, session


def agrees(op_type, *operands, **attributes):
    check(*one_op(op_type, *operands, **attributes), ARRAY_TIER)


def run(op_type, *operands, **attributes):
    source, feeds = one_op(op_type, *operands, **attributes)
    return session(source, ARRAY_TIER).run(None, feeds)


@pytest.mark.parametrize("seed", range(30))
def test_suppression(seed):
    """Whole numbers make tied scores, equal boxes and boxes with no area."""
    rng = np.random.default_rng(seed)
    images, classes, count = [(1, 1, 5000), (2, 40, 300), (3, 2, 33), (1, 3, 900)][seed % 4]
    starts = rng.integers(0, rng.choice([5, 200]), (images, count, 2))
    sizes, is_centred = rng.integers(0, 20, starts.shape), seed % 3 == 0
    boxes = np.dstack([starts, sizes if is_centred else starts + sizes - 4]).astype("f4")
    scores = np.round(rng.normal(rng.normal(size=(classes, 1)), 1, (images, classes, count)), 1)
    scores[rng.random(scores.shape) < 0.01] = np.nan
    limits = [rng.choice([0, 1, 40, 2**62])], np.float32([rng.choice([0, 0.31, 0.73, 1])])
    operands = boxes, scores.astype("f4"), *limits, np.float32([-0.5])
    agrees("NonMaxSuppression", *operands, center_point_box=int(is_centred))


def test_each_box_of_a_chain_frees_the_next_but_one():
    boxes = np.float32([[0, at, 1, at + 3] for at in range(300)])[None]
    agrees("NonMaxSuppression", boxes, -boxes[None, :, :, 1], [999], np.float32([0.4]))


@pytest.mark.parametrize("shape", [(0, 2, 3), (1, 0, 3), (1, 2, 0)])
def test_suppression_of_nothing(shape):
    (found,) = run("NonMaxSuppression", random(shape[0], shape[2], 4), random(*shape), [5])
    assert found.shape == (0, 3)


def regions(count):
    """Some are empty, reversed, or outside the image."""
    starts = random(count, 2) * 20 + 10
    sizes = np.round(random(count, 2, seed=1) * 15 + 10)
    return np.hstack([starts, starts + sizes]), np.arange(count) % 2


@pytest.mark.parametrize("count", [0, 150])
@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("ratio", [0, 3])
@pytest.mark.parametrize("transform", ["half_pixel", "output_half_pixel"])
def test_roi_align(count, mode, ratio, transform):
    options = {"mode": mode, "sampling_ratio": ratio, "coordinate_transformation_mode": transform}
    boxes, images = regions(count)
    if not ratio:  # onnxruntime refuses a negative number of samples
        boxes[:, 2:] = np.maximum(boxes[:, :2], boxes[:, 2:])
    x = random(2, 9, 31, 40)
    agrees("RoiAlign", x, boxes, images, output_height=3, output_width=5, **options)


def test_a_region_without_a_size_is_refused():
    with pytest.raises(Fail, match="no finite size"):
        run("RoiAlign", random(1, 1, 4, 4), np.float32([[0, 0, np.nan, 1]]), [0])


@pytest.mark.parametrize("scale", [0.3, 1.0])
def test_max_roi_pool(scale):
    boxes, images = regions(150)
    rois = np.column_stack([images, boxes]).astype("f4")
    agrees("MaxRoiPool", random(2, 9, 31, 40), rois, pooled_shape=[3, 7], spatial_scale=scale)


@pytest.mark.parametrize("shape", [(1, 2, 150, 170), (9, 30, 11, 12), (1, 2, 7, 8, 9)])
@pytest.mark.parametrize("dtype", ["f4", "u1"])
@pytest.mark.parametrize("order", [0, 1])
def test_the_first_of_equal_maxima_is_found(shape, dtype, order):
    x, rank = (random(*shape, dtype="u1") % 3 + 1).astype(dtype), len(shape) - 2
    window = {"kernel_shape": [3] * rank, "pads": [1, 2] * rank, "storage_order": order}
    agrees("MaxPool", x, outputs=2, **window)


def test_the_lowest_value_beats_the_padding_and_nan_beats_all():
    x = np.float32([[[-np.inf, -np.inf, np.nan, 1]]])
    expected = np.float32([[[-np.inf, -np.inf, np.nan, np.nan]]]), np.int64([[[0, 0, 2, 2]]])
    assert_same(run("MaxPool", x, kernel_shape=[2], pads=[1, 0], outputs=2), expected)


@pytest.mark.parametrize("side", [1, 2, 3, 4, 5])
@pytest.mark.parametrize("offset", [0, 1000])
def test_many_determinants(side, offset):
    x = random(2, 2500, side, side) + offset
    assert_same(run("Det", x), [np.linalg.det(x.astype("f8")).astype("f4")])


@pytest.mark.parametrize(
    ("bands", "length", "rate", "low", "high"),
    [(64, 1024, 16000, 0, 8000), (80, 400, 16000, 20, 7600), (40, 16, 8192, 0, 4096)],
)
def test_mel_matrices_are_fresh(bands, length, rate, low, high):
    source, feeds = one_op("MelWeightMatrix", bands, length, rate, *np.float32([low, high]))
    ours = check(source, feeds)
    ours.run(None, feeds)[0][:] = 7
    assert_same(ours.run(None, feeds), oracle(source, feeds))


@pytest.mark.parametrize("dtype", ["i2", "i8", "f4", "f8"])
@pytest.mark.parametrize("bounds", [(5, 5, 1), (7, -9, -3), (-8192, 8192, 1), (30000, -30000, -3)])
def test_ranges(dtype, bounds):
    assert_same(run("Range", *np.array(bounds, dtype)), [np.arange(*bounds).astype(dtype)])


@pytest.mark.parametrize("is_sorted", [0, 1])
@pytest.mark.parametrize("dtype", ["f4", "i8"])
def test_unique(is_sorted, dtype):
    agrees("Unique", np.round(random(50, 9) * 9).astype(dtype), sorted=is_sorted, outputs=4)


def test_nans_are_one_unique_value():
    x = np.float32([np.nan, 1, np.nan, 0, 1])
    assert_same(run("Unique", x, outputs=4), np.unique(x, True, True, True))


def test_each_row_draws_only_its_own_classes():
    logits = np.where(np.eye(50) + np.eye(50, k=1), random(50, 50), -np.inf).astype("f4")
    (drawn,) = run("Multinomial", logits, sample_size=99)
    assert set((drawn - np.arange(50)[:, None]).flat) == {0, 1}

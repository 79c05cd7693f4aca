"""Ops whose result has a length that depends on the values. `trimming` says what they write."""

from __future__ import annotations

import numpy as np

from ort_qnn.builders.registry import ops
from ort_qnn.network.dtypes import BOOL, FLOAT32, INT32, LARGEST, SMALLEST_NORMAL
from ort_qnn.network.emitter import Emitter
from ort_qnn.network.ops import Op, Shape, Tensor


@ops.lowering("NonZero")
def non_zero(g: Emitter, x: Tensor) -> Tensor:
    flags = x if x.dtype == BOOL else g.compare("NotEqual", g.dequantize(x, FLOAT32), 0)
    return g.transpose(g.emit("NonZero", [flags], Tensor(INT32, (x.size, x.rank))), (1, 0))


@ops.lowering("NonMaxSuppression")
def non_max_suppression(
    g: Emitter,
    boxes: Tensor,
    scores: Tensor,
    _: Tensor,
    overlap: Tensor | None = None,
    least_score: Tensor | None = None,
    *,
    center_point_box: int,
    shape: Shape,
) -> Tensor:
    """QNN fills each image's rows from the start, counts them, and leaves stale ones after.

    If no score of a class passes, the HTP can crash. So it gets one more box, which is
    empty and passes last.
    """
    images, classes, count = scores.shape
    rows = shape[0] // images
    if center_point_box:
        centres, sizes = (g.slice(boxes, {2: range(at, at + 2)}) for at in (0, 2))
        half = g.binary("Multiply", sizes, 0.5)
        boxes = g.concat([g.binary(name, centres, half) for name in ("Subtract", "Add")], 2)
    scores = _positive_if_above(g, scores, least_score.array.item() if least_score else -np.inf)
    operands = (
        g.concat([boxes, g.constant(np.zeros((images, 1, 4)), boxes)], 1),
        g.concat([scores, g.constant(np.full((images, classes, 1), SMALLEST_NORMAL), scores)], 2),
    )
    found, counts = Tensor(INT32, shape), Tensor(np.dtype(np.uint32), (images,))
    parameters = {
        "iou_threshold": float(overlap.array.item()) if overlap else 0.0,
        "score_threshold": 0.0,
        "max_boxes_selected": rows // classes,
    }
    g.add(Op("NonMaxSuppression", operands, (found, counts), parameters, g.origin))
    found = g.reshape(found, (images, rows, 3))
    places = Tensor.of(np.arange(rows, dtype=INT32)[:, None])
    is_fresh = g.compare("Greater", g.reshape(g.cast(counts, INT32), (images, 1, 1)), places)
    is_given = g.compare("Less", g.slice(found, {2: range(2, 3)}), count)
    return g.select(g.binary("And", is_fresh, is_given), found, -1)


def _positive_if_above(g: Emitter, scores: Tensor, bound: float) -> Tensor:
    """In their order, and else -1. The HTP would subtract its threshold, and lose low bits."""
    lifted = scores
    if bound < 0:
        kept = g.clipped(scores, max(bound, -LARGEST), 0.0)
        lowest = g.compute("ReduceMin", [kept], (*scores.shape[:2], 1), axes=[2], keep_dims=True)
        lifted = g.binary("Subtract", scores, lowest)
    lifted = g.binary("Maximum", lifted, 2 * SMALLEST_NORMAL)
    if bound < -LARGEST:
        return lifted
    return g.select(g.compare("Greater", scores, min(bound, LARGEST)), lifted, -1)

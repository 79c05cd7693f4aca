"""NonMaxSuppression."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ort_core.provider import Array, DType, TensorType, Unsupported, Value
from ort_core.provider import expr as e
from ort_core.provider.loops import LoopOp, Translator
from ort_core.provider.shapes import min_dim, product
from ort_cpu.codegen.function import Function, unravel
from ort_cpu.codegen.values import BOOL, F32, I32, I64, Ptr, Val
from ort_cpu.families.ranking.heaps import (
    LAST_KEY,
    MAX_LENGTH,
    each_above,
    heap_entry,
    heapify,
    pop,
    position_of,
    ranking_key,
)
from ort_cpu.families.table import translations
from ort_cpu.kernels.base import Access, NativeKernel, Size, Work
from ort_cpu.lowering.builder import RegionBuilder, lowering
from ort_cpu.lowering.loops import contiguous, dense_along, in_memory
from ort_cpu.lowering.views import View

BOX_FIELDS = 5  # two corners and the area


@dataclass(frozen=True)
class SuppressionOp(LoopOp):
    """`boxes`, `keys` and thresholds. Gives the boxes that each class keeps."""

    is_centred: bool


@translations.register("NonMaxSuppression")
def non_max_suppression(
    t: Translator,
    boxes: Value,
    scores: Value,
    most: Value | None = None,
    iou_threshold: Value | None = None,
    score_threshold: Value | None = None,
    *,
    center_point_box: int,
) -> Value:
    if most is None or scores.rank != 3 or (boxes.dtype, scores.dtype) != (F32, F32):
        raise Unsupported("it selects nothing, or does not take float32 scores of rank 3")
    images, classes, length = scores.shape
    t.require_shape(boxes, (images, length, 4))
    t.require(MAX_LENGTH, length, "there are too many boxes")

    def scalar(value: Value | None, default: float, dtype: DType) -> Value:
        if value is None:
            return t.constant(default, dtype)
        if value.dtype != dtype:
            raise Unsupported(f"{value.name!r} does not hold {dtype}")
        t.require_shape(value, (1,) * value.rank)
        return t.reshape(value, ())

    limit, floor = scalar(most, 0, I64), scalar(score_threshold, -math.inf, F32)
    capacity = length
    if limit.constant is not None and limit.constant < MAX_LENGTH:
        capacity = min_dim(length, max(limit.constant.item(), 0))
    keys = t.loop(lambda x, floor: e.where(x > floor, ranking_key(x), LAST_KEY), scores, floor)
    inputs = [boxes, keys, limit, scalar(iou_threshold, 0, F32)]
    shape = (images, classes, capacity)
    kept = t.emit(SuppressionOp(is_centred=bool(center_point_box)), inputs, I32, shape)
    return t.hosted(_listed, [kept], TensorType(I64, t.shape))


def _listed(kept: Array) -> Array:
    """A row of the image, the class and the box for each entry that is not -1."""
    places = (kept >= 0).ravel().nonzero()[0]
    rows = np.empty((len(places), 3), I64)
    rows[:, 0], rows[:, 1], _ = np.unravel_index(places, kept.shape)
    rows[:, 2] = kept.take(places)
    return rows


@lowering(SuppressionOp)
def suppression(
    region: RegionBuilder, op: SuppressionOp, boxes: Value, keys: Value, *thresholds: Value
) -> View:
    out, (images, classes, length) = region.output(), keys.shape
    limit, overlap = (contiguous(region, region.view(value)).access() for value in thresholds)
    kernel = Suppression(
        in_memory(region, boxes).access(),
        dense_along(region, region.view(keys), -1).access(),
        limit,
        overlap,
        out.access(),
        classes,
        length,
        out.shape[2],
        op.is_centred,
    )
    scratch = 8 * length + 4 * BOX_FIELDS * out.shape[2]
    region.add(Work(kernel, images * classes, 10 * product(keys.shape), scratch))
    return out


@dataclass(frozen=True)
class Suppression(NativeKernel):
    """For each image and class, the positions of the boxes that no better one covers too much, and
    then -1 up to `capacity`. A box with `LAST_KEY` is no candidate.

    The scratch memory has the heap, and then each of the `BOX_FIELDS` of the kept boxes.
    """

    boxes: Access
    keys: Access
    limit: Access
    overlap: Access
    out: Access
    classes: Size
    length: Size
    capacity: Size
    is_centred: bool

    def emit(self, f: Function, item: Val, scratch: Ptr) -> None:
        line, heap = unravel(item, [0, self.classes]), scratch.cast(I64)
        keys, out = self.keys.at(line).pointer, self.out.at(line)
        fields = [(heap + self.length).cast(F32) + n * self.capacity for n in range(BOX_FIELDS)]
        limit = f.min(self.limit.pointer.load(), self.capacity)
        waiting, kept = f.variable(0), f.variable(0)

        def enlist(position: Val) -> None:
            (heap + waiting.get()).store(~heap_entry((keys + position).load(), position))
            waiting.set(waiting.get() + 1)

        each_above(f, keys, 0, self.length, lambda: f.constant(LAST_KEY, I32), enlist)
        heapify(f, heap, waiting.get())
        with f.repeat() as again_if, f.when((waiting.get() > 0) & (kept.get() < limit)):
            position = position_of(~pop(f, heap, waiting.get()))
            waiting.set(waiting.get() - 1)
            box = self._box(f, self.boxes.at([line[0], position]))
            for first, mask in f.vectors(0, kept.get(), f.lanes):
                others = [(field + first).load(f.lanes, mask) for field in fields]
                is_covered = _shared_part(f, box, others) > self.overlap.pointer.load()
                again_if(f.any(is_covered if mask is None else is_covered & mask))
            for field, value in zip(fields, box, strict=True):
                (field + kept.get()).store(value)
            out.at([kept.get()]).pointer.store(position)
            kept.set(kept.get() + 1)
            again_if(f.constant(True, BOOL))
        with f.loop(kept.get(), self.capacity) as place:
            out.at([place]).pointer.store(-1)

    def _box(self, f: Function, numbers: Access) -> list[Val]:
        a, b, c, d = (numbers.at([number]).pointer.load() for number in range(4))
        if self.is_centred:
            a, b, c, d = a - c / 2, b - d / 2, a + c / 2, b + d / 2
        top, left, bottom, right = f.min(a, c), f.min(b, d), f.max(a, c), f.max(b, d)
        return [top, left, bottom, right, (bottom - top) * (right - left)]


def _shared_part(f: Function, box: list[Val], others: list[Val]) -> Val:
    """The intersection over the union."""
    height, width = (
        f.max(f.min(others[axis + 2], box[axis + 2]) - f.max(others[axis], box[axis]), 0)
        for axis in (0, 1)
    )
    shared = height * width
    return shared / (others[4] + box[4] - shared)

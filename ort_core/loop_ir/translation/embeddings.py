"""Lookups that an exporter has spelled as products."""

from __future__ import annotations

import numpy as np

from ort_core.expressions.expr import where
from ort_core.graph.nodes import Value
from ort_core.graph.patterns import Op, match
from ort_core.loop_ir.dtypes import F32, I64
from ort_core.loop_ir.translation.movement import take
from ort_core.loop_ir.translation.translator import Translator, translations


@translations.pattern("MatMul")
def one_hot_product(t: Translator, a: Value, b: Value) -> Value | None:
    """An embedding that is written as `Cast(Equal(index, [0, 1, 2, ...])) @ table`."""
    found = match(t.graph, Op("Cast", Op("Equal", "x", "y")), a)
    if not found or b.constant is None or (b.rank, b.dtype) != (2, F32):
        return None
    count = len(b.constant)
    index, classes = sorted((found["x"], found["y"]), key=lambda value: value.constant is not None)
    if classes.constant is None or index.dtype.kind != "i" or index.shape != (*a.shape[:-1], 1):
        return None
    is_range = np.array_equal(classes.constant.ravel(), range(count))
    if not is_range or classes.shape[-1:] != (count,) or not np.isfinite(b.constant).all():
        return None
    rows = t.loop(lambda i: where((i >= 0) & (i.astype(I64) < count), i.astype(I64), count), index)
    table = t.constant(np.pad(b.constant, [(0, 1), (0, 0)]))  # no match gives zeros
    return take(t, table, t.reshape(rows, a.shape[:-1]), 0)

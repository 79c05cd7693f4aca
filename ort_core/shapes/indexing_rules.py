"""Shape rules for ops that pick or place elements by index."""

from __future__ import annotations

from ort_core.errors import Unsupported
from ort_core.graph.dims import Shape
from ort_core.graph.nodes import Value
from ort_core.graph.types import TensorType
from ort_core.shapes.inference import INT64, Inference, is_known, normal_axis, shape_rules, with_dim


@shape_rules.register("Gather")
def gather(_: Inference, data: Value, indices: Value, *, axis: int) -> Shape:
    axis = normal_axis(axis, data.rank)
    return (*data.shape[:axis], *indices.shape, *data.shape[axis + 1 :])


@shape_rules.register("GatherElements")
def gather_elements(infer: Inference, data: Value, indices: Value, *, axis: int) -> Shape:
    if indices.rank != data.rank:
        raise ValueError(f"the indices have rank {indices.rank}, and the data rank {data.rank}")
    for other, (size, count) in enumerate(zip(data.shape, indices.shape, strict=True)):
        if other != normal_axis(axis, data.rank):
            infer.at_least(size, count, "{} indices lie along an axis of size {}", count, size)
    return indices.shape


@shape_rules.register("ScatterElements")
def scatter_elements(
    infer: Inference, data: Value, indices: Value, updates: Value, *, axis: int
) -> Shape:
    infer.same_shape(updates.shape, gather_elements(infer, data, indices, axis=axis), "the updates")
    return data.shape


@shape_rules.register("GatherND")
def gather_nd(infer: Inference, data: Value, indices: Value, *, batch_dims: int = 0) -> Shape:
    if not 0 <= batch_dims < indices.rank:
        raise ValueError(f"indices of rank {indices.rank} cannot have {batch_dims} batch axes")
    if not isinstance(parts := indices.shape[-1], int):
        raise Unsupported("the length of an index is not known")
    if batch_dims + parts > data.rank:
        raise ValueError(f"indices of {parts} parts do not fit rank {data.rank - batch_dims}")
    infer.same_shape(indices.shape[:batch_dims], data.shape[:batch_dims], "the batch of indices")
    return indices.shape[:-1] + data.shape[batch_dims + parts :]


@shape_rules.register("ScatterND")
def scatter_nd(infer: Inference, data: Value, indices: Value, updates: Value) -> Shape:
    infer.same_shape(updates.shape, gather_nd(infer, data, indices), "the updates")
    return data.shape


@shape_rules.register("TopK", since=10)
def top_k(infer: Inference, x: Value, k: Value, *, axis: int) -> list[TensorType]:
    axis, (count,) = normal_axis(axis, x.rank), infer.sizes(k)
    if is_known(k):
        infer.at_least(x.shape[axis], count, "k is {}, and the axis has {}", count, x.shape[axis])
    return [TensorType(dtype, with_dim(x.shape, axis, count)) for dtype in (x.dtype, INT64)]


@shape_rules.register("ArgMax", "ArgMin")
def position(infer: Inference, x: Value, *, axis: int, keepdims: int) -> TensorType:
    axis = normal_axis(axis, x.rank)
    infer.at_least(x.shape[axis], 1, "the axis is empty")
    return TensorType(INT64, (*x.shape[:axis], *[1] * bool(keepdims), *x.shape[axis + 1 :]))


@shape_rules.register("OneHot")
def one_hot(
    infer: Inference, indices: Value, depth: Value, values: Value, *, axis: int
) -> TensorType:
    axis, (count,) = normal_axis(axis, indices.rank + 1), infer.sizes(depth)
    count = int(count) if isinstance(count, float) else count
    return TensorType(values.dtype, (*indices.shape[:axis], count, *indices.shape[axis:]))

"""Shape rules for the com.microsoft ops that have no decomposition."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from ort_core.errors import Unsupported
from ort_core.graph.dims import Dim, Shape, ceil_div, max_dim, product
from ort_core.graph.nodes import Node, Value
from ort_core.graph.types import TensorType, dtype_from_code, is_float
from ort_core.shapes.inference import Inference, normal_axis, shape_rules, with_dim
from ort_core.shapes.network_rules import pool

_MICROSOFT = "com.microsoft"


@dataclass(frozen=True)
class GroupedAttentionAttributes:
    """Those of GroupQueryAttention, which has no schema in onnx to give their defaults."""

    num_heads: int
    kv_num_heads: int
    scale: float = 0.0
    softcap: float = 0.0
    causal: int = 1
    local_window_size: int = -1
    do_rotary: int = 0
    rotary_interleaved: int = 0
    smooth_softmax: int = 0
    qk_output: int = 0
    qk_norm_epsilon: float = 1e-6
    q_norm_epsilon: float = 0.0
    k_norm_epsilon: float = 0.0

    @classmethod
    def of(cls, node: Node) -> Self:
        names = {field.name for field in fields(cls)}
        return cls(**{k: v for k, v in node.attributes.items() if k in names})


@shape_rules.register("MatMulNBits", domain=_MICROSOFT)
def matmul_n_bits(
    infer: Inference,
    a: Value,
    b: Value,
    scales: Value,
    zero_points: Value | None = None,
    groups: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
) -> Shape:
    if min(K, N, block_size, bits) < 1 or block_size * bits % 8:
        raise ValueError("K, N, bits and block_size must be positive, and a block whole bytes")
    blocks = N * ceil_div(K, block_size)
    infer.equal(product(b.shape), blocks * block_size * bits // 8, "the bytes of B and its blocks")
    infer.equal(product(scales.shape), blocks, "the counts of the scales and the blocks")
    if b.dtype != "uint8" or not is_float(a.dtype):
        raise ValueError(f"it takes floats and packed bytes, not {a.dtype} and {b.dtype}")
    _require_dtype(a, scales, bias)
    if zero_points is not None:
        packed = N * ceil_div(ceil_div(K, block_size) * bits, 8)
        count = packed if zero_points.dtype == "uint8" else blocks
        infer.equal(
            product(zero_points.shape), count, "the size of zero_points and the expected one"
        )
    if bias is not None:
        infer.equal(product(bias.shape), N, "the length of the bias and N")
    return _product_shape(infer, a, K, N)


@shape_rules.register("MatMulBnb4", domain=_MICROSOFT)
def matmul_bnb4(
    infer: Inference, a: Value, b: Value, scales: Value, *, K: int, N: int, transB: int = 1
) -> Shape:
    return _product_shape(infer, a, *((K, N) if transB else (N, K)))


def _product_shape(infer: Inference, a: Value, depth: Dim, columns: Dim) -> Shape:
    if not a.shape:
        raise ValueError("a matrix product takes no scalar")
    infer.equal(a.shape[-1], depth, "the inner sizes")
    return (*a.shape[:-1], columns)


@shape_rules.register("GatherBlockQuantized", domain=_MICROSOFT)
def gather_block_quantized(
    infer: Inference,
    data: Value,
    indices: Value,
    scales: Value,
    zero_points: Value | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> TensorType:
    if bits not in (2, 4, 8) or block_size < 1 or scales.rank != data.rank:
        raise ValueError("it takes 2, 4 or 8 bits, a positive block size and scales of equal rank")
    axis, blocked = normal_axis(gather_axis, data.rank), normal_axis(quantize_axis, data.rank)
    if not is_float(scales.dtype) or is_float(data.dtype) or indices.dtype.kind != "i":
        raise ValueError("it takes integers as its data and its indices, and floats as its scales")
    _require_dtype(data, zero_points)
    shape = data.shape
    if data.dtype == "uint8":  # packed along the last axis
        shape = (*shape[:-1], shape[-1] * (8 // bits))
    blocks = with_dim(shape, blocked, ceil_div(shape[blocked], block_size))
    for found, wanted in zip(scales.shape, blocks, strict=True):
        infer.equal(found, wanted, "the counts of the scales and the blocks")
    return TensorType(scales.dtype, (*shape[:axis], *indices.shape, *shape[axis + 1 :]))


@shape_rules.register("GroupQueryAttention", domain=_MICROSOFT)
def group_query_attention(
    infer: Inference,
    query: Value,
    key: Value | None,
    value: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    last_positions: Value,
    total_length: Value,
    *_: Value | None,
    num_heads: int,
    kv_num_heads: int,
    kv_cache_bit_width: int = 8,
    sliding_window_cache: int = 0,
    has_half_cache: bool = False,  # set where a provider widens the other values
) -> list[Shape | TensorType]:
    if query.rank != 3 or min(num_heads, kv_num_heads) < 1 or num_heads % kv_num_heads:
        raise ValueError("the query must have rank 3, and kv_num_heads must divide num_heads")
    is_quantized = any(map(infer.node.optional_input, (12, 13)))
    stored = past_key if past_key and (is_quantized or has_half_cache) else query
    _require_dtype(query, key, value)
    _require_dtype(stored, past_key, past_value)
    batch, length, width = query.shape
    heads_in_query = num_heads if key else num_heads + 2 * kv_num_heads
    size = width // heads_in_query
    infer.equal(width, size * heads_in_query, "the width of the query and of its heads")
    infer.equal(product(last_positions.shape), batch, "the length of seqlens_k and the batch size")
    if key:
        _require_shape(infer, key, (batch, product(key.shape[1:2]), kv_num_heads * size), "key")
        _require_shape(infer, infer.node.input(2), key.shape, "value")
    past: Dim = 0
    packed = ceil_div(size, 2) if is_quantized and kv_cache_bit_width == 4 else size
    if past_key:
        past = product(past_key.shape[2:3])
        _require_shape(infer, past_key, (batch, kv_num_heads, past, packed), "past_key")
        _require_shape(infer, infer.node.input(4), past_key.shape, "past_value")
    try:
        (total,) = total_length.integers
        is_whole = not sliding_window_cache  # all layers' caches then have one length
        capacity = max_dim(total, infer.likely_alike(("cache", total), past) if is_whole else past)
    except Unsupported:
        total, capacity = infer.fresh(), infer.fresh()
    capacity = past if sliding_window_cache else capacity
    cache = TensorType(stored.dtype, (batch, kv_num_heads, capacity, packed))
    return [(batch, length, num_heads * size), cache, cache, (batch, num_heads, length, total)]


def _require_dtype(first: Value, *others: Value | None) -> None:
    for other in others:
        if other and other.dtype != first.dtype:
            raise ValueError(f"{other.name!r} holds {other.dtype}, not {first.dtype}")


def _require_shape(infer: Inference, x: Value, shape: Shape, name: str) -> None:
    if x.rank != len(shape):
        raise ValueError(f"{name} has rank {x.rank}, not {len(shape)}")
    for axis, (found, wanted) in enumerate(zip(x.shape, shape, strict=True)):
        infer.equal(found, wanted, f"the size of {name} along axis {axis} and the expected one")


@shape_rules.register("Inverse", "MoE", "QMoE", domain=_MICROSOFT)
def same_as_input(_: Inference, x: Value, *others: Value | None) -> Shape:
    return x.shape


@shape_rules.register("NGramRepeatBlock", domain=_MICROSOFT)
def same_as_scores(_: Inference, tokens: Value, scores: Value) -> TensorType:
    return TensorType(scores.dtype, scores.shape)


@shape_rules.register("MurmurHash3", domain=_MICROSOFT)
def murmur_hash(_: Inference, x: Value, *, positive: int = 1) -> TensorType:
    return TensorType(np.dtype(np.uint32 if positive else np.int32), x.shape)


@shape_rules.register("NGramHashMapping", "VarlenNGramHashMapping", domain=_MICROSOFT)
def n_gram_hashes(
    infer: Inference, ids: Value, *others: Value | None, max_ngram_size: int, n_head_per_ngram: int
) -> list[Shape | TensorType]:
    kept, rows = max_ngram_size - 1, product(ids.shape[:1])
    if infer.node.op_type.startswith("Varlen"):
        rows = product(infer.node.input(3).shape) - 1
    capacity = infer.node.attributes.get("state_update_capacity", 0)
    segments = TensorType(np.dtype(np.int32), (rows, kept))
    return [(*ids.shape, kept * n_head_per_ngram), (rows, kept), segments, (rows, capacity, kept)]


@shape_rules.register("BifurcationDetector", domain=_MICROSOFT)
def bifurcation(
    infer: Inference, source: Value, tokens: Value, match: Value, *_: Value
) -> list[Shape]:
    return [(infer.fresh(),), match.shape]


@shape_rules.register("DynamicTimeWarping", domain=_MICROSOFT)
def time_warping(infer: Inference, x: Value) -> TensorType:
    return TensorType(np.dtype(np.int32), (2, infer.fresh()))


@shape_rules.register("GatherPacked", domain=_MICROSOFT)
def gather_packed(
    _: Inference, table: Value, indices: Value, *, K: int, output_dtype: int = 16
) -> TensorType:
    return TensorType(dtype_from_code(output_dtype), (*indices.shape, K))


@shape_rules.register("MatMulFpQ4", domain=_MICROSOFT)
def matmul_q4(infer: Inference, a: Value, packed: Value, shape: Value) -> Shape:
    depth, columns = infer.sizes(shape)
    return _product_shape(infer, a, depth, columns)


@shape_rules.register("CropAndResize", domain=_MICROSOFT)
def crop_and_resize(infer: Inference, x: Value, boxes: Value, images: Value, size: Value) -> Shape:
    return *boxes.shape[:1], *x.shape[1:2], *infer.sizes(size)


@shape_rules.register("MaxpoolWithMask", domain=_MICROSOFT)
def masked_pool(
    infer: Inference, x: Value, mask: Value, *, kernel_shape: tuple[int, ...]
) -> TensorType:
    return pool(infer, x, kernel_shape=kernel_shape)[0]


@shape_rules.register("WordConvEmbedding", domain=_MICROSOFT)
def word_embedding(_: Inference, words: Value, w: Value, bias: Value, table: Value) -> TensorType:
    return TensorType(w.dtype, (*words.shape[:1], *w.shape[:1]))


@shape_rules.register("AttnLSTM", domain=_MICROSOFT)
def attention_lstm(
    _: Inference, x: Value, w: Value, r: Value, *others: Value | None
) -> list[Shape]:
    (steps, batch, _features), (directions, _gates, size) = x.shape, r.shape
    return [(steps, directions, batch, size), *[(directions, batch, size)] * 2]


@shape_rules.register("SparseAttention", domain=_MICROSOFT)
def sparse_attention(
    infer: Inference, query: Value, *_: Value | None, num_heads: int
) -> list[Shape]:
    cache = infer.node.input(3).shape
    return [(*query.shape[:2], num_heads * product(cache[3:])), cache, cache]

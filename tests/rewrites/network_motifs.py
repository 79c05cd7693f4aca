"""Motifs that make inputs of their own. Each takes a sketch, and returns a tensor."""

import math

import numpy as np

from tests.rewrites.plain_motifs import elementwise, flags, transposed
from tests.rewrites.sketch import Abandoned

MS = "com.microsoft"


def plain_input(s):
    leading = [s.free_dim(2, 3, 7, 20) for _ in range(s.pick(0, 1, 1, 2, 2, 3))]
    return s.input([*leading, s.free_dim(5, 16, 37) if s.chance(0.3) else s.pick(1, 4, 16, 24, 67)])


def large_input(s):
    """Enough work for several threads, and for reductions in stages."""
    shape = s.pick(
        [s.free_dim(700, 1031), 131], [s.free_dim(2, 3), 40_003], [s.free_dim(9, 16), 70, 64]
    )
    return s.input(shape)


def integers(s):
    """Exact arithmetic, which wraps in the narrow types."""
    dtype = s.pick(np.int64, np.int32, np.int8, np.uint8)

    def numbers(shape):
        return s.levels(shape, dtype, 100)

    x = s.input([s.free_dim(2, 5), s.pick(1, 7, 33)], numbers)
    for _ in range(s.pick(1, 2, 4)):
        other = s.operand(x, numbers)
        match s.rng.randrange(5):
            case 0:
                x = s.op(s.pick("Add", "Sub", "Max", "Min", "BitwiseXor"), x, other)
            case 1:
                x = s.op(s.pick("Div", "Mod"), x, dtype(s.pick(2, 7, 64)))
            case 2:
                x = s.op("Where", s.op(s.pick("Less", "Equal"), x, other), other, x)
            case 3:
                x = s.pick(transposed, sliced_rows)(s, x)
            case 4:
                x = s.op("Mul", x, dtype(3))
    if s.chance(0.3):
        x = s.op(s.pick("ArgMax", "ArgMin"), x, axis=s.axis(x), select_last_index=s.pick(0, 1))
    return s.op("Mul", s.op("Cast", x, to=1), 2.0**-6)


def sliced_rows(s, x):
    return s.op("Slice", x, [-1], [-99], [s.axis(x)], [s.pick(-1, -2)])


def image_dims(s, rank=None):
    rank = rank or s.pick(1, 2, 2, 2, 3)
    sizes = (5, 6, 7) if rank == 3 else (6, 9, 14, 19)
    spatial = [s.free_dim(*sizes) for _ in range(rank)]
    return [s.free_dim(1, 2), s.pick(1, 3, 8, 20, 48), *spatial]


def window(s, x, is_pool=False):
    """The attributes of a window. Runs in which it does not fit the input are left out."""
    rank, is_simple = x.rank - 2, s.chance(0.4)
    kernel = [s.pick(1, 3, 3)] * rank if is_simple else [s.pick(1, 2, 3, 5) for _ in range(rank)]
    strides = [1 if is_simple else s.pick(1, 1, 2, 3) for _ in kernel]
    dilations = [1 if is_simple or is_pool else s.pick(1, 1, 2) for _ in kernel]
    attributes = {"kernel_shape": kernel, "strides": strides, "dilations": dilations}
    pads = [s.pick(0, size // 2, size - 1) for size in kernel * 2]
    fits = max(dilations) == 1 and all(map(int.__ge__, kernel, strides))
    if fits and s.chance(0.2):
        return attributes | {"auto_pad": s.pick("SAME_UPPER", "SAME_LOWER")}
    room = np.multiply(np.subtract(kernel, 1), dilations) + 1 - pads[:rank] - pads[rank:]
    valid = {run for run in s.runs if (x.arrays[run].shape[2:] >= np.maximum(room, 1)).all()}
    if 0 not in valid:
        raise Abandoned
    s.runs &= valid
    return attributes | {"pads": pads}


def filter_shape(s, x):
    channels, attributes = x.size(1), window(s, x)
    group = s.pick(1, 1, 1, channels, math.gcd(channels, 4))
    filters = group * (s.pick(1, 1, 2) if group > 1 else s.pick(1, 5, 16, 48, 70))
    return (filters, channels // group, *attributes["kernel_shape"]), attributes | {"group": group}


def convolved(s, x):
    if s.chance(0.2):
        pads = [0, 0, *[s.pick(0, 1)] * (x.rank - 2)] * 2
        x = s.op("Pad", x, pads, s.pick(0.0, 0.0, -1.0))
    shape, attributes = filter_shape(s, x)
    weights, bias = s.normal(shape, math.prod(shape[1:]) ** -0.5), s.pick(None, s.normal(shape[0]))
    y = s.op("Conv", x, weights, bias, **attributes)
    if s.chance(0.4):
        scale, shift, mean, spread = s.normal((4, shape[0]))
        y = s.op("BatchNormalization", y, scale, shift, mean, np.abs(spread) + np.float32(0.5))
    if y.dims == x.dims and s.chance(0.7):
        y = s.op("Add", y, x)
    return elementwise(s, y) if s.chance(0.6) else y


def pooled(s, x):
    attributes = window(s, x, is_pool=True)
    attributes["ceil_mode"] = int("pads" in attributes and s.chance(0.4))
    if s.chance(0.5):
        return s.op("MaxPool", x, **attributes)
    return s.op("AveragePool", x, count_include_pad=s.pick(0, 1), **attributes)


def upsampled(s, x):
    channels, rank = x.size(1), x.rank - 2
    if s.chance(0.5):
        scales = np.float32([1, 1, *(s.pick(1, 2, 2, 3) for _ in range(rank))])
        rule = s.pick(
            ("asymmetric", "floor"), ("half_pixel", "round_prefer_ceil"), ("asymmetric", "ceil")
        )
        mode = {"coordinate_transformation_mode": rule[0], "nearest_mode": rule[1]}
        return s.op("Resize", x, None, scales, mode=s.pick("nearest", "nearest", "linear"), **mode)
    kernel, stride = s.pick((2, 2), (3, 1), (4, 2), (3, 2), (1, 2))
    group = s.pick(1, 1, channels)
    weights = s.normal((channels, s.pick(1, 6) if group == 1 else 1, *[kernel] * rank), 0.2)
    geometry = {"pads": [s.pick(0, (kernel - 1) // 2)] * 2 * rank, "strides": [stride] * rank}
    extra = [s.rng.randrange(stride)] * rank
    return s.op("ConvTranspose", x, weights, group=group, output_padding=extra, **geometry)


def gated(s, x):
    if s.chance(0.5):
        return s.op("InstanceNormalization", x, *s.normal((2, x.size(1))), epsilon=0.05)
    return s.op("Mul", x, s.op("Sigmoid", s.op(s.pick("GlobalAveragePool", "GlobalMaxPool"), x)))


def convolutional(s):
    x = s.input(image_dims(s))
    for _ in range(s.pick(1, 2, 3)):
        x = s.pick(convolved, convolved, convolved, pooled, upsampled, gated)(s, x)
    return x


def attention(s):
    batch, queries, keys = s.free_dim(1, 2), s.free_dim(1, 5, 18), s.free_dim(3, 17, 70)
    heads, repeats, depth = s.pick(1, 2), s.pick(1, 1, 3), s.pick(4, 16, 24)

    def split(length, count, size):
        if s.chance(0.5):
            return s.input([batch, count, length, size])
        x = s.op("Reshape", s.input([batch, length, count * size]), [0, 0, count, size])
        return s.op("Transpose", x, perm=[0, 2, 1, 3])

    def shared(size):
        x = split(keys, heads, size)
        if repeats == 1:
            return x
        axis = s.pick(2, 2, 2, 1)  # each head several times, or all heads again
        x = s.op("Expand", s.op("Unsqueeze", x, [axis]), [repeats, *[1] * (4 - axis)])
        return s.op(
            "Reshape", x, s.op("Concat", [0, heads * repeats], s.op("Shape", x, start=3), axis=0)
        )

    def scaled(x):
        factor = s.pick(0.5, -0.5, np.float32([0.5]), np.full(x.example.shape[-1:], 0.5, "f4"))
        return (
            s.op(s.pick("Mul", "Div"), x, factor if isinstance(x.dims[-1], int) else 2.0)
            if s.chance(0.4)
            else x
        )

    q, k, v = split(queries, heads * repeats, depth), shared(depth), shared(s.pick(depth, 8))
    q = s.op("Mul", q, depth**-0.5)
    scores = scaled(s.op("MatMul", scaled(q), scaled(s.op("Transpose", k, perm=[0, 1, 3, 2]))))
    hidden = s.pick(-np.inf, -3.4e38, -1e9, -1e4, -3.0)
    seen = s.operand(scores, lambda shape: _mask(s, shape, keeps_one=hidden in (-np.inf, -1e4)))
    match s.rng.randrange(5):
        case 0:
            scores = s.op("Add", scores, s.op("Where", seen, 0.0, hidden))
        case 1:
            scores = s.op("Where", seen, scores, hidden)
        case 2:
            scores = s.op("Where", s.op("Not", seen), hidden, scores)
        case 3:
            scores = s.op("Add", s.operand(scores), scores)
    weights = s.op("Softmax", scores, axis=s.pick(-1, -1, -1, 3, 2 if hidden == -3 else 3))
    y = s.op("MatMul", s.op("Mul", weights, 0.5) if s.chance(0.1) else weights, v)
    return s.op("Transpose", y, perm=[0, 2, 1, 3]) if s.chance(0.5) else y


def _mask(s, shape, keeps_one):
    seen = np.atleast_1d(flags(s)(shape))
    seen[..., :1] |= keeps_one
    return seen.reshape(shape)


def cached_attention(s):
    length, past, size = s.free_dim(1, 1, 4, 19), s.free_dim(3, 18), s.pick(16, 32)
    x, (key, value) = s.input([1, length, 8 * size]), (s.input([1, 2, past, size]) for _ in "kv")
    sizes = s.op("Shape", x, start=1, end=2), s.op("Shape", key, start=2, end=3)
    total = s.op("Cast", s.op("Add", *sizes), to=6)
    tables = s.normal((2, 40, size // 2), 0.7) if s.chance(0.7) else []
    attributes = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": int(len(tables) > 0)}
    attributes |= s.pick(
        {}, {}, {"local_window_size": 3}, {"softcap": 2.0}, {"rotary_interleaved": 1}
    )
    operands = x, None, None, key, value, s.op("Sub", total, np.int32([1])), total, *tables
    return s.pick(*s.op("GroupQueryAttention", *operands, domain=MS, outputs=3, **attributes))


def recurrent(s):
    op_type, gates = s.pick(("LSTM", 4), ("GRU", 3))
    direction, count = s.pick(("forward", 1), ("reverse", 1), ("bidirectional", 2))
    batch, width, size = s.free_dim(1, 3, 9), s.pick(3, 20), s.pick(4, 16, 21)
    x = s.input([s.free_dim(2, 5), batch, width])
    w, r = (s.normal((count, gates * size, depth), depth**-0.5) for depth in (width, size))
    bias, state = s.pick(None, s.normal((count, 2 * gates * size))), s.input([count, batch, size])
    attributes = {"linear_before_reset": s.pick(0, 1)} if op_type == "GRU" else {}
    attributes |= {"hidden_size": size, "direction": direction, "outputs": 2}
    return s.pick(*s.op(op_type, x, w, r, bias, None, s.pick(None, state), **attributes))


def few_bits(s):
    bits = s.pick(4, 4, 8, 2)
    block = s.pick(16, 32, 128)
    depth = s.pick(32, 80, 256)
    columns = s.pick(5, 64, 70)
    blocks = -(-depth // block)
    packed = s.levels((columns, blocks, block * bits // 8), np.uint8)
    scales = s.normal((columns, blocks), 0.3 / 2**bits)
    zeros = s.pick(None, s.levels((columns, -(-blocks * bits // 8)), np.uint8))
    layout = {"bits": bits, "block_size": block, "domain": MS}
    if s.chance(0.25):
        ids = s.input(
            [s.free_dim(2, 9)], lambda shape: s.numbers.integers(-columns, columns, shape)
        )
        return s.op(
            "GatherBlockQuantized", packed.reshape(columns, -1), ids, scales, zeros, **layout
        )
    x = s.input([*[s.free_dim(1, 2, 13) for _ in range(s.pick(1, 2))], depth])
    bias = s.pick(None, s.normal(columns))
    return s.op("MatMulNBits", x, packed, scales, zeros, None, bias, K=depth, N=columns, **layout)


def dequantized_weights(s, shape, axis):
    """Of 7 bits, since onnxruntime saturates sums of larger products on some CPUs."""
    dtype, axis = s.pick(np.int8, np.int8, np.uint8), s.pick(axis, axis, None, 1 - axis)
    counts = () if axis is None else shape[axis]
    scale = np.float32(
        s.numbers.uniform(0.5, 1.5, counts) * 0.03 * (shape[axis or 0] / math.prod(shape)) ** 0.5
    )
    zero = (
        s.levels(counts, dtype, 9)
        if s.chance(0.3)
        else np.full(counts, 128 * (dtype == np.uint8), dtype)
    )
    return s.op("DequantizeLinear", s.levels(shape, dtype, 64), scale, zero, axis=axis or 0)


def dequantized_input(s, dims):
    dtype = s.pick(np.uint8, np.uint8, np.int8)
    scale, zero = s.pick(0.0173, 0.031), s.pick(None, s.levels((), dtype))
    if s.chance(0.5):
        return s.op(
            "DequantizeLinear", s.input(dims, lambda shape: s.levels(shape, dtype)), scale, zero
        )
    return s.op("DequantizeLinear", s.op("QuantizeLinear", s.input(dims), scale, zero), scale, zero)


def quantized(s):
    kind = s.pick("Conv", "Conv", "MatMul", "Gemm", "Add", "pool")
    if kind in ("MatMul", "Gemm"):
        depth = s.pick(3, 32, 67)
        columns = s.pick(1, 16, 70)
        flip = int(kind == "Gemm" and s.chance(0.5))
        x = dequantized_input(s, [s.free_dim(2, 13), depth])
        w = dequantized_weights(s, (depth, columns)[:: 1 - 2 * flip], 1 - flip)
        y = (
            s.op("Gemm", x, w, s.normal(columns), transB=flip)
            if kind == "Gemm"
            else s.op(kind, x, w)
        )
    elif kind == "Conv":
        shape, attributes = filter_shape(s, x := dequantized_input(s, image_dims(s)))
        sums = s.numbers.integers(-999, 999, shape[0], np.int32)
        bias = s.pick(None, s.op("DequantizeLinear", sums, 0.001))
        y = s.op("Conv", x, dequantized_weights(s, shape, 0), bias, **attributes)
    else:
        x = dequantized_input(s, image_dims(s))
        y = pooled(s, x) if kind == "pool" else s.op("Add", x, dequantized_input(s, x.dims))
    y = s.op("Relu", y) if s.chance(0.4) else y
    if s.chance(0.6):
        y = s.op("QuantizeLinear", y, 0.04371, s.levels((), s.pick(np.uint8, np.int8)))
        s.rounded.add(y)
    return y


def dynamically_quantized(s):
    dtype, is_conv = s.pick(np.int8, np.uint8), s.chance(0.3)
    x = s.input(
        image_dims(s, 2) if is_conv else [s.free_dim(1, 2), s.free_dim(3, 14), s.pick(5, 64)]
    )
    levels, scale, zero = s.op("DynamicQuantizeLinear", x, outputs=3)
    if is_conv:
        shape, attributes = filter_shape(s, x)
        middle = np.uint8(s.pick(128, 120))
        sums = s.op("ConvInteger", levels, s.levels(shape, np.uint8), zero, middle, **attributes)
    else:
        columns = s.pick(1, 16, 70)
        zeros = s.pick(None, s.levels((), dtype), s.levels(columns, dtype))
        sums = s.op(
            "MatMulInteger", levels, s.levels((x.size(-1), columns), dtype, 64), zero, zeros
        )
    return s.op("Mul", s.op("Cast", sums, to=1), s.op("Mul", scale, 0.002))


NETWORK_MOTIFS = [
    *[plain_input] * 6,
    *[convolutional] * 4,
    *[attention, quantized] * 3,
    cached_attention,
    dynamically_quantized,
    few_bits,
    integers,
    large_input,
    recurrent,
]

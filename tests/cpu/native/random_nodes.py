"""Seeded random nodes of the translated ops. A generator returns the arguments of `one_op`."""

import math

import numpy as np

from tests.cpu.array import test_against_onnxruntime as arrays
from tests.cpu.array.test_against_onnxruntime import geometry, i64, node

WIDTHS = [1, 2, 3, 7, 16, 17, 64, 70, 150]
GENERATORS = [arrays.suppression]


def generator(function):
    GENERATORS.append(function)
    return function


def shape_of(c, low=1, high=4):
    shape = c.sizes(c.randint(low, high), 1, 4)
    shape[c.randrange(len(shape))] = c.choice(WIDTHS)
    return shape


def indices(c, shape, sizes):
    """Some count from the end."""
    return (c.array(*shape, dtype=np.uint16).astype(np.int64) % (2 * i64(sizes))) - i64(sizes)


@generator
def gather_nd(c):
    shape, dtype = shape_of(c, 2), c.choice(["f4", "i8", "u1"])
    batch = c.randint(0, 1)
    parts = c.randint(1, len(shape) - batch)
    places = indices(c, [*shape[:batch], *shape_of(c, 1, 2), parts], shape[batch : batch + parts])
    return node("GatherND", c.array(*shape, dtype=dtype), places, batch_dims=batch, free=False)


@generator
def scatter_nd(c):
    shape, reduction = shape_of(c), c.choice(["none", "add", "mul", "max", "min"])
    parts, dtype = c.randint(1, len(shape)), c.choice(["f4", "i4", "f8"])
    places = indices(c, [*c.sizes(c.randint(0, 2)), parts], shape[:parts])
    data, updates = (
        c.array(*s, dtype=dtype) for s in (shape, [*places.shape[:-1], *shape[parts:]])
    )
    return node("ScatterND", data, places, updates, reduction=reduction, constant=[1])


@generator
def scatter_elements(c):
    shape, reduction = shape_of(c), c.choice(["none", "add", "max"])
    axis, dtype = c.axis(len(shape)), c.choice(["f4", "i8", "u1"])
    part = [c.choice([size, c.randint(1, size)]) for size in shape]
    places = indices(c, part, shape[axis]).astype(c.choice(["i4", "i8"]))
    data, updates = c.array(*shape, dtype=dtype), c.array(*part, dtype=dtype)
    return node("ScatterElements", data, places, updates, axis=axis, reduction=reduction)


@generator
def tensor_scatter(c):
    (batch, heads, new), depth = c.sizes(3, 1, 3), c.choice(WIDTHS)
    mode = c.choice(["linear", "circular"])
    starts = i64(c.sizes(batch, 0, 5 if mode == "linear" else 20))
    cache, update = c.array(batch, heads, 8, depth), c.array(batch, heads, new, depth)
    return node("TensorScatter", cache, update, c.maybe(starts), mode=mode, opset=24)


@generator
def top_k(c):
    shape, dtype = shape_of(c), c.choice(["f4", "f4", "i4"])
    axis = c.choice([int(np.argmax(shape)), c.axis(len(shape))])
    x, k = np.round(c.array(*shape) * 9).astype(dtype), i64([c.randint(1, shape[axis])])
    return node("TopK", x, k, axis=axis, largest=c.flag(), outputs=2, constant=[1])


@generator
def crowded_boxes(c):
    count = c.choice(WIDTHS)
    boxes, scores = c.array(2, count, 4) * 4, np.round(c.array(2, 2, count), 1)
    limits = i64([c.choice([3, 40, 2**62])]), np.float32([0.4]), np.float32([-1])
    return node("NonMaxSuppression", boxes, scores, *limits, constant=c.choice([(), (2, 3, 4)]))


@generator
def small_ops(c):
    x = c.array(*(shape := shape_of(c, 2)))
    axis = c.axis(x.ndim)
    image = c.array(2, 6, 2 * c.randint(1, 4), 2 * c.choice(WIDTHS))
    hot = indices(c, shape[:2], 5), i64(5), c.array(2)
    lengths = i64(c.sizes(shape[1], 1, shape[0]))
    pads = i64([c.randint(0, size) for size in shape * 2])
    return c.choice(
        [
            node("OneHot", *hot, axis=c.axis(3), constant=[1]),
            node("ReverseSequence", x, lengths),
            node("Pad", x, pads, mode="wrap", constant=[1]),
            node("EyeLike", c.array(*shape[:2]), k=c.randint(-2, 2), dtype=c.choice([1, 7])),
            node("SpaceToDepth", image, blocksize=2),
            node("BitCast", x, to=6, opset=26),
            node("Hardmax", np.round(x), axis=axis),
            node("CumProd", 1 + x / 9, i64(axis), exclusive=c.flag(), opset=26, constant=[1]),
            node("Transpose", c.array(*shape, dtype=c.choice(["u1", "i2", "i8", "?"]))),
        ]
    )


@generator
def column_to_image(c):
    rank = c.randint(1, 3)
    block = c.sizes(rank, 1, 6 - rank)
    strides = c.sizes(rank, 1, 3)
    pads = c.sizes(2 * rank, 0, 2)
    sizes = c.sizes(rank, 5, 19)
    counts = (i64(sizes) + pads[:rank] + pads[rank:] - block) // strides + 1
    x = c.array(2, c.randint(1, 3) * math.prod(block), counts.prod())
    return node("Col2Im", x, i64(sizes), i64(block), strides=strides, pads=pads, constant=[1, 2])


@generator
def transposition(c):
    shape = [c.randint(1, 2), *c.choices([5, 8, 16, 17, 33, 64, 70, 150], k=2)]
    return node("Transpose", c.array(*shape, dtype=c.choice("bhq?")), perm=[0, 2, 1])


@generator
def norm(c):
    x = c.array(*shape_of(c, 2))
    axis, image = c.axis(x.ndim), c.array(2, 6, c.randint(1, 4), c.choice(WIDTHS))
    return c.choice(
        [
            node("ReduceProd", 1 + x / 9, i64([axis]), constant=[1]),
            node("ReduceLogSumExp", x * 50, i64([axis]), constant=[1]),
            node("LpNormalization", x, axis=axis, p=c.randint(1, 2)),
            node("GlobalLpPool", image, p=c.randint(1, 3)),
            node("LRN", image, size=c.choice([1, 3, 5]), alpha=0.5, beta=c.choice([0.5, 0.75])),
            node(
                "GroupNormalization", image, *c.array(2, 6), num_groups=c.randint(1, 3), free=False
            ),
            node("Softmax", x.astype(float), axis=axis),
        ]
    )


@generator
def einsum(c):
    equation = c.choice(
        [
            *("bij,bjk->bik", "...ij,...kj", "ij,j", "aB,Bc,cd", "i...->...", "ij,ij->i", "i,j"),
            *("bhid,bjhd->hbji", "abc,cd->d", "ijk,kja->ai", "ij->ji", "ij,ij", "ab,cd,bd->ca"),
        ]
    )
    sizes = {label: c.choice([1, 2, 3, 5, 18]) for label in "abBcdhijk."}
    terms = equation.replace("...", "..").partition("->")[0].split(",")
    operands = [c.array(*map(sizes.get, term)) / 2 for term in terms]
    return node("Einsum", *operands, equation=equation, constant=range(1 + c.flag(), len(terms)))


@generator
def resize(c):
    op_type, (x, *others), attributes = arrays.resize(c)
    if (
        attributes["mode"] != "nearest"
        and "sym" not in attributes["coordinate_transformation_mode"]
    ):
        attributes["antialias"] = c.flag()
    return op_type, (x, *others), attributes | {"free": False}


@generator
def resize_of_free_sizes(c):
    mode, x = c.choice(["nearest", "linear", "cubic"]), c.array(1, c.choice([2, 20]), 6, 44)
    target = c.choice([(np.float32([0.5, 1.5]),), (None, i64(c.sizes(2, 2, 60)))])
    constant = range(1, 2 + len(target))
    return node("Resize", x, None, *target, mode=mode, axes=[2, 3], constant=constant, free=True)


@generator
def grid_sample(c):
    op_type, (x, grid), attributes = arrays.grid_sample(c)
    x = c.array(2, c.choice([1, 3, 8, 20]), *x.shape[2:])
    return op_type, (x, c.array(*grid.shape[:-2], c.choice([1, 20]), grid.shape[-1])), attributes


@generator
def affine_grid(c):
    rank = c.randint(2, 3)
    size = i64([2, 3, *c.sizes(rank - 1, 2), c.choice(WIDTHS[1:])])
    theta = c.array(2, rank, rank + 1)
    return node("AffineGrid", theta, size, align_corners=c.flag(), constant=[1])


@generator
def regions(c):
    op_type, (x, *others), attributes = arrays.regions(c)
    return op_type, (c.array(2, c.choice(WIDTHS), *x.shape[2:]), *others), attributes


@generator
def deformable_conv(c):
    (groups, height, width, stride), pad = c.sizes(4, 1, 2), c.flag()
    x = c.array(2, groups * (depth := c.choice([2, 9])), 6, 7)
    w = c.array(3, groups * depth, height, width)
    outputs = [(size + 2 * pad - k) // stride + 1 for size, k in ((6, height), (7, width))]
    offsets, mask = (c.array(2, groups * height * width * n, *outputs) for n in (2, 1))
    operands = x, w, offsets, c.maybe(c.array(3)), c.maybe(mask)
    attributes = {"offset_group": groups, "strides": [stride] * 2, "pads": [pad] * 4}
    return node("DeformConv", *operands, opset=22, constant=[1, 3], free=False, **attributes)


@generator
def rotary(c):
    (batch, heads, length), size = c.sizes(3, 1, 3), c.choice([4, 16, 40])
    turned, positions = c.choice([size, size - 2]), c.maybe(abs(indices(c, [batch, length], 8)))
    x = c.array(*c.choice([(batch, heads, length, size), (batch, length, heads * size)]))
    cos, sin = c.array(2, *((batch, length) if positions is None else (9,)), turned // 2)
    attributes = {"interleaved": c.flag(), "num_heads": heads, "rotary_embedding_dim": turned}
    return node("RotaryEmbedding", x, cos, sin, positions, opset=23, free=False, **attributes)


@generator
def quantized_product(c):
    """The scales are powers of two, so that no rounding is in doubt."""
    attributes, sizes = geometry(c, c.randint(1, 2))
    group, (depth, filters) = c.randint(1, 3), c.choices([1, 1, 3, 8], k=2)
    x, x_zero = c.array(2, group * depth, *sizes, dtype="u1"), c.array(dtype="u1")
    w = c.array(group * filters, depth, *attributes["kernel_shape"], dtype="u1") >> c.flag()
    w_zero, scale = c.choice([np.uint8(128), c.array(dtype="u1")]), np.float32(1 / 16)
    kind = c.choice(["ConvInteger", "QLinearConv", "QLinearMatMul"])
    if kind == "ConvInteger":
        return node(kind, x, w, x_zero, w_zero, group=group, constant=[1, 3], **attributes)
    if kind == "QLinearMatMul":
        w, attributes, bias = c.array(sizes[-1], filters, dtype="u1"), {}, ()
    else:
        attributes = attributes | {"group": group}
        bias = (c.array(len(w), dtype="i2").astype("i4"),)
    w_scale = np.float32(2.0 ** -i64(c.sizes(len(w) if bias else filters, 3, 5)))
    operands = x, scale, x_zero, w, w_scale, w_zero, np.float32(1), np.uint8(100), *bias
    if not bias:
        operands = (*operands[:5], np.full(filters, w_zero), *operands[6:])
    constant = c.choice([(3, 4, 5), range(1, len(operands))])
    return node(kind, *operands, constant=constant, free=False, **attributes)

"""Ops that translate into loops, lookups and small kernels, on random nodes between guard pages."""

import math
import os
import pickle
from unittest import mock

import numpy as np
import onnx
import pytest

import ort_core
from ort_cpu.lowering import loops
from tests import models
from tests.conformance.inferred_types import ARRAY_TIER
from tests.cpu.array import test_against_onnxruntime as arrays
from tests.cpu.array.test_against_onnxruntime import Choices, geometry, i64, node
from tests.cpu.native.harness import (
    TARGETS,
    check_native,
    guard_pages,
    native_session,
    on_array_tier,
)
from tests.models import assert_same, one_op, oracle, random, session

EXAMPLES = int(os.environ.get("ORT_KERNEL_EXAMPLES", "8"))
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
    block, strides, pads, sizes = (
        c.sizes(rank, 1, 4),
        c.sizes(rank, 1, 3),
        c.sizes(2 * rank, 0, 2),
        c.sizes(rank, 4, 19),
    )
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
    x, w = (
        c.array(2, groups * (depth := c.choice([2, 9])), 6, 7),
        c.array(3, groups * depth, height, width),
    )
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
        attributes, bias = (
            attributes | {"group": group},
            (c.array(len(w), dtype="i2").astype("i4"),),
        )
    w_scale = np.float32(2.0 ** -i64(c.sizes(len(w) if bias else filters, 3, 5)))
    operands = x, scale, x_zero, w, w_scale, w_zero, np.float32(1), np.uint8(100), *bias
    if not bias:
        operands = (*operands[:5], np.full(filters, w_zero), *operands[6:])
    constant = c.choice([(3, 4, 5), range(1, len(operands))])
    return node(kind, *operands, constant=constant, free=False, **attributes)


@pytest.mark.parametrize("generate", GENERATORS, ids=lambda function: function.__name__)
def test_translation_agrees_with_onnxruntime(generate):
    for number in range(4 * EXAMPLES):
        c = Choices(number)
        op_type, operands, attributes = generate(c)
        source, feeds = one_op(op_type, *operands, **{"free": c.flag(), **attributes})
        target = TARGETS[number // 2 % len(TARGETS) if number % 2 else 0]
        try:
            check_native(source, feeds, target=target, threads=c.randint(1, 3), atol=1e-4)
            assert_same(
                session(source, ARRAY_TIER).run(None, feeds), oracle(source, feeds), atol=1e-4
            )
        except Exception as error:
            shapes = [None if x is None else (x.dtype, x.shape) for x in operands]
            error.add_note(f"example {number} on {target}: {op_type} of {shapes}, {attributes}")
            raise


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("columns", [64, 70, 70_000])
def test_streamed_outputs_are_complete(target, columns):
    x, scale = random(5, columns, dtype="u1"), abs(random(5))
    with mock.patch.object(loops, "_STREAMED_ABOVE", 100):
        for free in (False, True):
            check_native(
                *one_op("DequantizeLinear", x, scale, axis=0, constant=[1], free=free),
                target=target,
            )
            check_native(
                *one_op("QuantizeLinear", random(5, columns), scale[0], free=free), target=target
            )


def test_range_of_whole_floats_has_a_known_length():
    nodes = [
        models.node("Size", "x", "n"),
        models.node("Cast", "n", "limit", to=1),
        models.node("Range", "start limit step", "y"),
    ]
    constants = {"start": np.float32(-3), "step": np.float32(2)}
    source = models.model(nodes, {"x": ("f4", [None])}, "y", constants)
    check_native(source, {"x": random(4)}, {"x": random(41)})


X, IMAGE = random(3, 4), random(1, 2, 4, 4)
BAD_INDICES = {
    "GatherND": (X, i64([[0, 4]])),
    "ScatterND": (X, i64([[2**62, 0]]), random(1)),
    "ScatterElements": (X, i64([[-4]]), random(1, 1)),
    "ReverseSequence": (X, i64([1, 1, 4, 1])),
    "RoiAlign": (IMAGE, np.float32([[0, 0, 2, 2]]), i64([1])),
}


@pytest.mark.parametrize("op_type", BAD_INDICES)
def test_bad_index_fails_the_run(op_type):
    source, feeds = one_op(op_type, *BAD_INDICES[op_type])
    with guard_pages(), pytest.raises(ort_core.InvalidArgument, match=r"out of range|in none of"):
        native_session(source).run(None, feeds)


@pytest.mark.parametrize("corner", [np.nan, np.inf, 1e30])
def test_endless_region_fails_the_run(corner):
    source, feeds = one_op("RoiAlign", IMAGE, np.float32([[0, 0, corner, 2]]), i64([0]))
    with guard_pages(), pytest.raises(ort_core.InvalidArgument, match="pixels wide"):
        native_session(source).run(None, feeds)


def on_arrays(source, feeds):
    return session(source, ARRAY_TIER).run(None, feeds)


BOXES, FIRST = np.float32([[0, 0, 2, 2]]), i64([0])
EMPTY = {
    "TopK": node("TopK", random(0, 4), i64([2]), outputs=2, constant=[1]),
    "GatherND": node("GatherND", X, np.zeros((0, 2), "i8"), constant=[0]),
    "ScatterND": node("ScatterND", X, np.zeros((0, 1), "i8"), random(0, 4)),
    "ScatterElements": node("ScatterElements", X, np.zeros((3, 0), "i8"), random(3, 0)),
    "NonMaxSuppression": node("NonMaxSuppression", random(1, 0, 4), random(1, 2, 0), i64([3])),
    "RoiAlign": node("RoiAlign", IMAGE, BOXES[:0], FIRST[:0]),
    "GridSample": node("GridSample", IMAGE, random(1, 0, 3, 2)),
    "Einsum": node("Einsum", random(3, 0), random(0, 5), equation="ij,jk"),
    "ReduceProd": node("ReduceProd", random(3, 0), i64([1]), constant=[1]),
    "ReduceLogSumExp": node("ReduceLogSumExp", random(3, 0), i64([1]), constant=[1]),
    "Pad past the axis": node("Pad", X, i64([7, 0, 0, 9]), mode="wrap", constant=[1]),
}


@pytest.mark.parametrize("case", EMPTY)
def test_free_sizes_may_turn_out_empty_or_short(case):
    op_type, operands, attributes = EMPTY[case]
    source, feeds = one_op(op_type, *operands, free=True, **attributes)
    if op_type.endswith("ND"):  # the length of an index is never free
        proto = onnx.load_from_string(source)
        indices = next(value for value in proto.graph.input if value.name == "x1")
        indices.type.tensor_type.shape.dim[1].dim_value = operands[1].shape[1]
        source = proto.SerializeToString()
    check_native(source, feeds, expected=on_arrays)


REFUSALS = ort_core.Fail, ort_core.InvalidArgument, ort_core.InvalidGraph
TABLE = random(1, 4, 2)
NONSENSE = [
    node("OneHot", FIRST, i64(-3), random(2)),
    node("AffineGrid", random(1, 2, 3), i64([1, 1, -2, -3])),
    node("Col2Im", random(1, 4, 16), i64([-3, -3]), i64([2, 2])),
    node("MaxUnpool", IMAGE, np.zeros(IMAGE.shape, "i8"), i64([1, 2, -5, -5]), kernel_shape=[2, 2]),
    node("RoiAlign", IMAGE, BOXES, FIRST, output_height=-2, output_width=-2),
    node("RotaryEmbedding", IMAGE, TABLE, TABLE[..., :1], opset=23),
    node("DeformConv", IMAGE, random(1, 2, 1, 1), IMAGE, offset_group=0, opset=22),
    node("TopK", X, i64([-1]), outputs=2),
    node("SpaceToDepth", IMAGE, blocksize=3),
]


@pytest.mark.parametrize("free", [False, True])
@pytest.mark.parametrize("case", NONSENSE, ids=lambda case: case[0])
def test_nonsense_fails_without_touching_other_memory(case, free):
    op_type, operands, attributes = case
    names, attributes = [f"x{index}" for index in range(len(operands))], dict(attributes)
    results, opset = ["y", "z"][: attributes.pop("outputs", 1)], attributes.pop("opset", 21)
    nodes = [models.node(op_type, names, results, **attributes), models.node("ReduceMax", "y", "m")]
    (name, x), *constants = zip(names, operands, strict=True)
    inputs = {name: (x.dtype, [None] * x.ndim) if free else x}
    source = models.model(nodes, inputs, "m", dict(constants), opset=opset)
    with guard_pages(), pytest.raises(REFUSALS):
        native_session(source).run(None, {name: x})


ODD = np.float32([[np.nan, -0.0, np.inf, 0, -np.inf, 1, np.nan, -1] * 3, [-np.inf] * 24])


@pytest.mark.parametrize(
    "case",
    [
        node("TopK", ODD, i64([22]), outputs=2, constant=[1]),
        node("TopK", ODD, i64([22]), outputs=2, constant=[1], largest=0),
        node("ReduceLogSumExp", ODD.reshape(-1, 2), i64([1]), constant=[1]),
        node("ReduceProd", ODD.reshape(-1, 2), i64([1]), constant=[1]),
        node("GridSample", IMAGE, ODD.reshape(1, 4, 6, 2), padding_mode="border"),
        node(
            "NonMaxSuppression", ODD.reshape(1, 12, 4), ODD.reshape(1, 4, 12)[..., ::-1], i64([0])
        ),
        node("NonMaxSuppression", random(1, 12, 4), ODD.reshape(1, 4, 12), i64([9])),
        node("MaxUnpool", IMAGE, i64(range(0, 128, 4)).reshape(IMAGE.shape), kernel_shape=[5, 5]),
        node(
            "Resize",
            random(1, 3, 5, 9, dtype="u1"),
            None,
            np.float32([1, 1, 2, 2]),
            mode="linear",
            constant=[2],
        ),
    ],
    ids=lambda case: case[0],
)
def test_corner_is_as_on_the_array_tier(case):
    op_type, operands, attributes = case
    check_native(*one_op(op_type, *operands, **attributes), expected=on_arrays)


@pytest.mark.parametrize("op_type", ["RandomNormalLike", "RandomUniformLike"])
def test_random_numbers_have_their_distribution_and_never_repeat(op_type):
    is_normal = "Normal" in op_type
    attributes = {"mean": 1.0, "scale": 2.0} if is_normal else {"low": 1.0, "high": 3.0}
    source, feeds = one_op(op_type, np.zeros((100, 1001), np.float32), free=True, **attributes)
    with guard_pages():
        ours = native_session(source)
        draws = [
            s.run(None, feeds)[0].ravel() for s in (ours, ours, pickle.loads(pickle.dumps(ours)))
        ]
    assert not on_array_tier(ours)
    shares = (np.sort(draws[0]).astype(float) - 1) / 2
    if is_normal:
        shares = 0.5 + np.vectorize(math.erf)(shares / math.sqrt(2)) / 2
    assert abs(shares - np.linspace(0, 1, len(shares))).max() < 0.012  # fails once in 10**12 runs
    series = [*draws, np.roll(draws[0], 1), np.roll(draws[0], 16)]
    assert abs(np.corrcoef(series) - np.eye(len(series))).max() < 0.025

"""Seeded random nodes of the ops that have many attributes, in old opsets and new.

Each generator takes a source of choices, and returns the arguments of `one_op`.
"""

import math
import pickle
from random import Random

import numpy as np
import pytest

from tests.conformance.inferred_types import ARRAY_TIER, check_types, simplified
from tests.models import assert_same, check, one_op, oracle, random, session

EXAMPLES = 60
GENERATORS = []


class Choices(Random):
    def sizes(self, count, low=1, high=5):
        return [self.randint(low, high) for _ in range(count)]

    def array(self, *shape, dtype=np.float32):
        return random(*shape, dtype=dtype, seed=self.getrandbits(16))

    def axis(self, rank, opset=11):
        return self.randrange(-rank if opset >= 11 else 0, rank)

    def maybe(self, value):
        return self.choice([None, value])

    def flag(self):
        return self.randint(0, 1)


def generator(function):
    GENERATORS.append(function)
    return function


def node(op_type, *operands, **attributes):
    return op_type, operands, {key: value for key, value in attributes.items() if value is not None}


def i64(values):
    return np.array(values, np.int64)


def geometry(c, rank, dilates=True):
    """A window's attributes, and spatial sizes that it fits."""
    kernel = c.sizes(rank, 1, 3)
    auto_pad = c.choice(["NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"])
    attributes = {"kernel_shape": kernel, "auto_pad": auto_pad}
    # With a stride above the kernel, onnxruntime pads by a negative amount.
    attributes["strides"] = [c.randint(1, k if "SAME" in auto_pad else 3) for k in kernel]
    if auto_pad == "NOTSET":
        attributes["pads"] = [c.randrange(k) for k in kernel * 2]
        attributes["dilations"] = c.sizes(rank, 1, 2) if dilates else None
    return attributes, c.sizes(rank, 5, 8)


@generator
def conv(c):
    attributes, sizes = geometry(c, c.randint(1, 3))
    group, channels, filters = c.sizes(3, 1, 3)
    x = c.array(c.randint(1, 2), group * channels, *sizes)
    w = c.array(group * filters, channels, *attributes["kernel_shape"])
    bias, opset = c.maybe(c.array(len(w))), c.choice([7, 11, 22])
    return node("Conv", x, w, bias, group=group, opset=opset, **attributes)


@generator
def conv_transpose(c):
    attributes, sizes = geometry(c, c.randint(1, 3))
    group, channels, filters = c.sizes(3, 1, 3)
    x = c.array(c.randint(1, 2), group * channels, *sizes)
    w = c.array(group * channels, filters, *attributes["kernel_shape"])
    if attributes["auto_pad"] == "NOTSET":
        steps = zip(sizes, attributes["strides"], strict=True)
        if c.flag():
            attributes["output_padding"] = [c.randrange(stride) for _, stride in steps]
        else:
            attributes["output_shape"] = c.maybe([(n - 1) * s + c.flag() for n, s in steps])
    bias = c.maybe(c.array(group * filters))
    return node("ConvTranspose", x, w, bias, group=group, opset=c.choice([7, 11]), **attributes)


@generator
def quantized_conv(c):
    attributes, sizes = geometry(c, 2)
    x = c.array(2, 4, *sizes, dtype=np.uint8)
    w = c.array(6, 2, *attributes["kernel_shape"], dtype=np.uint8)
    zeros = [c.array(dtype=np.uint8) for _ in range(3)]
    if c.flag():
        return node("ConvInteger", x, w, *zeros[:2], group=2, **attributes)
    scales = np.float32([2 ** -c.randint(3, 4) for _ in range(c.choice([1, 6]))])
    operands = x, np.float32(1 / 64), zeros[0], w, scales, zeros[1], np.float32(0.5), zeros[2]
    return node("QLinearConv", *operands, np.int32(c.sizes(6, -999, 999)), group=2, **attributes)


@generator
def pool(c):
    op_type, opset = c.choice(["MaxPool", "AveragePool", "LpPool"]), c.choice([8, 11, 19, 22])
    attributes, sizes = geometry(c, c.randint(1, 3), opset >= 19)
    if opset >= (19 if op_type == "LpPool" else 11) and attributes["auto_pad"] == "NOTSET":
        attributes["ceil_mode"] = c.flag()
    attributes |= {
        "MaxPool": {"outputs": c.randint(1, 2), "storage_order": c.flag()},
        "AveragePool": {"count_include_pad": c.flag()},
        "LpPool": {"p": c.randint(1, 3)},
    }[op_type]
    return node(op_type, c.array(2, 3, *sizes), opset=opset, **attributes)


@generator
def resize(c):
    x, mode = c.array(1, 2, *c.sizes(2, 2, 9)), c.choice(["nearest", "linear", "cubic"])
    transform = c.choice(
        ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "half_pixel_symmetric"]
    )
    # onnxruntime takes a scale that changes no size for 1, so these all change it.
    scales = np.float32([1, 1, *(c.choice([0.5, 0.6, 1.5, 1.7, 2, 3]) for _ in range(2))])
    target = c.choice([(scales,), (None, i64([1, 2, *c.sizes(2, 1, 12)]))])
    return node(
        "Resize",
        x,
        None,
        *target,
        constant=range(1, 2 + len(target)),
        mode=mode,
        coordinate_transformation_mode=transform,
        nearest_mode=c.choice(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]),
        exclude_outside=c.flag() if mode == "cubic" else 0,
        cubic_coeff_a=c.choice([-0.5, -0.75]),
    )


@generator
def early_resize(c):
    x, mode = c.array(1, 2, *c.sizes(2, 2, 7)), c.choice(["nearest", "linear"])
    opset = c.choice([7, 9, 10])
    scales = [1.0, 1.0, *(c.choice([1.5, 2.0, 3.0, 0.6 if opset == 10 else 1.0]) for _ in range(2))]
    if opset == 7:
        return node("Upsample", x, scales=scales, mode=mode, opset=7)
    return node(
        "Upsample" if opset == 9 else "Resize", x, np.float32(scales), mode=mode, opset=opset
    )


@generator
def grid_sample(c):
    rank = c.randint(2, 3)
    return node(
        "GridSample",
        c.array(2, 3, *c.sizes(rank, 2, 6)),
        c.array(2, *c.sizes(rank), rank),
        mode=c.choice(["nearest", "linear", "cubic"][: 5 - rank]),
        padding_mode=c.choice(["zeros", "border", "reflection"]),
        align_corners=c.flag(),
    )


@generator
def slice_(c):
    x = c.array(*c.sizes(c.randint(1, 4), 0, 6))
    axes = c.sample(range(x.ndim), c.randint(1, x.ndim))
    bounds = [*range(-8, 9), 2**62, 2**63 - 1, 2**31 - 1, -(2**63), -(2**31)]
    starts, ends = ([c.choice(bounds) for _ in axes] for _ in range(2))
    if c.random() < 0.2:
        return node("Slice", x, starts=starts, ends=ends, axes=axes, opset=9)
    steps = i64([c.choice([-3, -1, 1, 2]) for _ in axes])
    return node("Slice", x, i64(starts), i64(ends), i64(axes) - x.ndim * c.flag(), c.maybe(steps))


@generator
def pad(c):
    x, opset = c.array(*c.sizes(c.randint(1, 4), 5, 7)), c.choice([7, 11, 19])
    mode = c.choice(["constant", "edge", "reflect", "wrap"][: 4 if opset == 19 else 3])
    pads = c.sizes(2 * x.ndim, -1, 2)
    if opset == 7:
        return node("Pad", x, pads=pads, mode=mode, value=1.5, opset=7)
    return node("Pad", x, i64(pads), c.maybe(np.float32(2)), mode=mode, opset=opset)


@generator
def recurrent(c):
    op_type, gates, count = c.choice([("RNN", 1, 1), ("GRU", 3, 2), ("LSTM", 4, 3)])
    direction = c.choice(["forward", "reverse", "bidirectional"])
    ways, (steps, batch, features, size) = 1 + (direction == "bidirectional"), c.sizes(4)
    weights = [c.array(ways, gates * size, n) / 2 for n in (features, size)]
    lengths = np.int32(c.sizes(batch, 1, steps))
    optional = [c.array(ways, 2 * gates * size), lengths, c.array(ways, batch, size)]
    attributes = {"linear_before_reset": c.flag()} if op_type == "GRU" else {}
    if op_type == "LSTM":
        optional += [c.array(ways, batch, size), c.array(ways, 3 * size)]
        attributes = {"input_forget": c.flag()}
    names = [c.choice(["Sigmoid", "Tanh", "Softsign", "HardSigmoid"]) for _ in range(count * ways)]
    if c.flag():
        attributes |= {
            "activations": names,
            "activation_alpha": [0.3] * 6,
            "activation_beta": [0.4] * 6,
        }
    return node(
        op_type,
        c.array(steps, batch, features),
        *weights,
        *map(c.maybe, optional),
        hidden_size=size,
        direction=direction,
        clip=c.maybe(0.7),
        outputs=3 if op_type == "LSTM" else 2,
        opset=c.choice([7, 14]),
        **attributes,
    )


@generator
def reduction(c):
    kind = c.choice(["L1", "L2", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"])
    x, opset = c.array(*c.sizes(c.randint(1, 4))), c.choice([7, 11, 18])
    if kind in ("L1", "Max", "Mean", "Sum") and c.flag():
        x = (x * 9).astype(np.int32)
    axes = c.maybe(c.sample(range(x.ndim), c.randint(1, x.ndim)))
    if opset < 18:
        return node(f"Reduce{kind}", x, axes=axes, keepdims=c.flag(), opset=opset)
    return node(f"Reduce{kind}", x, axes and i64(axes), keepdims=c.flag())


@generator
def along_an_axis(c):
    op_type = c.choice(["Softmax", "LogSoftmax", "Hardmax", "Flatten", "ArgMax", "ArgMin"])
    x, opset = c.array(*c.sizes(c.randint(1, 4))), c.choice([7, 11, 13])
    return node(op_type, x, axis=c.axis(x.ndim, opset), opset=opset)


@generator
def early_attributes(c):
    x = c.array(4, 1, 6)
    return c.choice(
        [
            node("Clip", x, min=c.maybe(-0.5), max=c.maybe(0.3), opset=7),
            node("Squeeze", x, axes=[c.choice([1, -2])], opset=11),
            node("Unsqueeze", x, axes=c.sample(range(5), 2), opset=9),
            node("Split", x, axis=2, split=c.maybe([1, 5]), outputs=2, opset=c.choice([7, 11])),
            node("TopK", x, k=c.randint(1, 6), outputs=2, opset=9),
            node("Scatter", x, i64([[[3, 0]]]), c.array(1, 1, 2), opset=9),
            node("Dropout", x, ratio=0.3, opset=c.choice([7, 10])),
            node("PRelu", x, c.array(6), opset=7),
            node("Gemm", x[:, 0], c.array(3, 6), c.array(3), transB=1, beta=0.5, opset=7),
            node("BatchNormalization", x, *abs(c.array(4, 1, 6)), spatial=0, opset=7),
            node("LRN", c.array(2, 6, 3, 3), size=c.choice([3, 5]), alpha=0.5, opset=7),
        ]
    )


@generator
def top_k(c):
    x = np.round(c.array(c.randint(1, 3), c.choice([7, 600]), 2) * 3).astype(c.choice(["f4", "i8"]))
    return node("TopK", x, i64([c.randint(1, 7)]), axis=1, largest=c.flag(), outputs=2)


@generator
def fourier(c):
    x, size = c.array(2, c.randint(8, 20), c.randint(1, 2)), c.randint(2, 8)
    onesided = c.flag() if x.shape[2] == 1 else 0
    if c.flag():
        inverse = 0 if onesided else c.flag()
        return node("DFT", x, c.maybe(i64(size)), onesided=onesided, inverse=inverse, opset=17)
    signal = x[..., 0] if c.flag() else x[..., :1]
    window, step = c.maybe(c.array(size)), i64(c.randint(1, 4))
    return node("STFT", signal, step, window, i64(size), onesided=onesided)


@generator
def einsum(c):
    equation = c.choice(["bij,bjk->bik", "...ij,...kj", "ii->i", "ij,j", "aB,Bc,cd", "i...->..."])
    sizes = dict(zip("abBcdijk.", c.sizes(9), strict=True))
    terms = equation.replace("...", "..").partition("->")[0].split(",")
    return node("Einsum", *(c.array(*map(sizes.get, term)) for term in terms), equation=equation)


@generator
def regions(c):
    x, starts = c.array(2, 3, 9, 11), abs(c.array(4, 2)) * 4
    boxes, images = np.hstack([starts, starts + abs(c.array(4, 2)) * 6]), i64(c.sizes(4, 0, 1))
    scale, (height, width) = c.choice([0.5, 1.0]), c.sizes(2, 1, 3)
    if c.flag():
        rois = np.column_stack([images, boxes]).astype(np.float32)
        return node("MaxRoiPool", x, rois, pooled_shape=[height, width], spatial_scale=scale)
    attributes = {"mode": c.choice(["avg", "max"]), "sampling_ratio": c.randint(0, 2)}
    attributes |= {"output_height": height, "output_width": width, "spatial_scale": scale}
    return node("RoiAlign", x, boxes, images, opset=c.choice([10, 16]), **attributes)


@generator
def suppression(c):
    limits = i64([c.randint(0, 9)]), np.float32([c.random() / 2]), c.maybe(np.float32([0.2]))
    boxes, scores = abs(c.array(2, 20, 4)), c.array(2, 3, 20)
    return node("NonMaxSuppression", boxes, scores, *limits, center_point_box=c.flag())


@generator
def n_grams(c):
    words = [(word,) for word in c.sample(range(4), 2)]
    pairs = c.sample([(a, b) for a in range(4) for b in range(4)], 5)
    return node(
        "TfIdfVectorizer",
        i64(c.sizes(24, 0, 3)).reshape(c.choice([(24,), (3, 8)])),
        mode=c.choice(["TF", "IDF", "TFIDF"]),
        min_gram_length=c.randint(1, 2),
        max_gram_length=2,
        max_skip_count=c.randint(0, 3),
        ngram_counts=[0, 2],
        ngram_indexes=c.sample(range(7), 7),
        pool_int64s=[token for gram in words + pairs for token in gram],
        weights=c.maybe([math.sqrt(n + 1) for n in range(7)]),
    )


@pytest.mark.parametrize("generate", GENERATORS, ids=lambda function: function.__name__)
def test_random_nodes(generate):
    for seed in range(EXAMPLES):
        c = Choices(seed)
        op_type, operands, attributes = generate(c)
        constant = range(1, len(operands)) if c.flag() else ()
        source, feeds = one_op(
            op_type, *operands, free=c.flag(), **{"constant": constant, **attributes}
        )
        for array in feeds.values():
            array.flags.writeable = False
        try:
            results = session(source, ARRAY_TIER).run(None, feeds)
            assert_same(results, oracle(source, feeds), atol=5e-5)
            check_types(source, feeds)
        except Exception as error:
            shapes = [
                None if x is None else x.tolist() if x.size < 9 else x.shape for x in operands
            ]
            error.add_note(f"seed {seed}: {op_type} of {shapes} with {attributes}")
            raise
    graph, planner = simplified(source)
    restored = pickle.loads(pickle.dumps(planner.plan(graph).program()))
    assert_same(restored(*feeds.values()), results)


@pytest.mark.parametrize("end", [2**31 - 1, 2**63 - 1])
@pytest.mark.parametrize("constant", [(), (1, 2, 3, 4)])
@pytest.mark.parametrize("free", [False, True])
def test_a_backward_slice_to_the_largest_integer_reaches_the_first_element(end, constant, free):
    x, bounds = np.arange(14, dtype=np.float32).reshape(2, 7), i64([[-1], [end], [1], [-2]])
    source, feeds = one_op("Slice", x, *bounds, constant=constant, free=free)
    np.testing.assert_array_equal(check(source, feeds).run(None, feeds)[0], x[:, ::-2])

"""Seeded random models for each kernel. A generator returns a model, its feeds and tolerances."""

import numpy as np

from tests.cpu.array.test_against_onnxruntime import geometry, i64
from tests.models import model, node, one_op, oracle

GENERATORS = []
WIDTHS = [1, 2, 3, 5, 8, 15, 16, 17, 24, 32, 48, 64, 65, 100, 130]
SUMS = {"rtol": 1e-4, "atol": 2e-5}


def generator(function):
    GENERATORS.append(function)
    return function


def built(c, nodes, feeds, constants=None, outputs="y", fixed=None, **options):
    """Half of the models leave sizes free, but for the axes that `fixed` names for an input."""
    is_free = c.flag()

    def declared(name, array):
        kept = [axis % array.ndim for axis in (fixed or {}).get(name, ())]
        return array.dtype, [
            n if a in kept or not is_free else None for a, n in enumerate(array.shape)
        ]

    inputs = {name: declared(name, array) for name, array in feeds.items()}
    return model(nodes, inputs, outputs, constants, **options), feeds


def weights(c, *shape, depth=None):
    """Sometimes exact in 16 bits, so that they are stored that way."""
    values = c.array(*shape) / np.float32((depth or np.prod(shape[1:])) ** 0.5)
    match c.randrange(3):
        case 0:
            return values.astype(np.float16).astype(np.float32)
        case 1:
            return (values.view(np.uint32) & 0xFFFF0000).view(np.float32)
    return values


def int8_weights(c, *shape):
    """Even over the whole range, or mostly small, as those of trained models are."""
    spread = c.choice([0, 6, 18, 27])
    if not spread:
        return c.array(*shape, dtype=np.int8)
    return (c.array(*shape) * spread).clip(-128, 127).astype(np.int8)


def finished(c, nodes, feeds, constants, shape, channel_axis):
    """Adds a bias, a residual and an activation, or some of them, from "p" to "y"."""
    last = "p"
    sizes = [n if axis == channel_axis % len(shape) else 1 for axis, n in enumerate(shape)]
    for name, operands, array in (
        ("bias", constants, c.array(*sizes)),
        ("skip", feeds, c.array(*shape)),
    ):
        if c.flag():
            operands[name] = array
            nodes.append(node("Add", [last, name], last := f"with_{name}"))
    nodes.append(node(c.choice(["Identity", "Relu", "Sigmoid", "Gelu", "HardSwish"]), last, "y"))


@generator
def dense(c):
    rows = [*c.sizes(c.randint(0, 2), 1, 3), c.randint(1, 90)]
    depth, columns = c.choices(WIDTHS, k=2)
    feeds, constants = {"x": c.array(*rows, depth)}, {"w": weights(c, depth, columns, depth=depth)}
    nodes = [node("MatMul", "x w", "p")]
    finished(c, nodes, feeds, constants, (*rows, columns), -1)
    return *built(c, nodes, feeds, constants), SUMS


@generator
def matmul(c):
    batch, (rows, depth, columns) = c.sizes(c.randint(0, 2), 1, 3), c.choices(WIDTHS, k=3)
    a, b = ([c.choice([1, size]) for size in batch] for _ in range(2))
    feeds = {
        "a": c.array(*a, rows, depth),
        "b": c.array(*b, columns, depth) / np.float32(depth**0.5),
    }
    swap = [*range(len(batch)), len(batch) + 1, len(batch)]
    return *built(
        c, [node("Transpose", "b", "t", perm=swap), node("MatMul", "a t", "y")], feeds
    ), SUMS


def convolution(c, attributes, sizes, group, channels, filters):
    feeds = {"x": c.array(c.randint(1, 2), group * channels, *sizes)}
    constants = {"w": weights(c, group * filters, channels, *attributes["kernel_shape"])}
    if c.random() < 0.15:
        feeds["w"] = constants.pop("w")
    attributes = {name: value for name, value in attributes.items() if value is not None}
    nodes = [
        node("Neg", "x", "n"),
        node("Conv", [c.choice("xn"), "w"], "p", group=group, **attributes),
    ]
    finished(c, nodes, {}, constants, (1, group * filters, *[1] * len(sizes)), 1)
    if any(n.output[0] == "with_skip" for n in nodes):
        constants["skip"] = c.array(1)
    return *built(c, nodes, feeds, constants, fixed={"x": [1], "w": range(2 + len(sizes))}), SUMS


@generator
def conv(c):
    attributes, sizes = geometry(c, c.randint(1, 3))
    sizes[-1] *= c.choice([1, 12])
    return convolution(c, attributes, sizes, c.choice([1, 1, 2, 3]), *c.choices(WIDTHS[:10], k=2))


@generator
def depthwise(c):
    attributes, sizes = geometry(c, c.randint(1, 3))
    if c.flag() and attributes["auto_pad"] == "NOTSET":
        attributes["kernel_shape"][-1] = c.choice([7, 11])
    sizes[-1] += c.choice([20, 150])
    return convolution(c, attributes, sizes, c.choice(WIDTHS[1:]), 1, 1)


@generator
def winograd(c):
    if c.flag():
        kernel = c.choice([[3, 3], [3, 3], [5, 1], [1, 3]])
        dilations = c.sizes(2, 1, c.choice([1, 3]))
        sizes = [
            size + 4 * (apart - 1) for size, apart in zip(c.sizes(2, 7, 30), dilations, strict=True)
        ]
    else:
        kernel = [c.choice([2, 3, 5, 7, 11])]
        sizes = c.sizes(1, 60, 400)
        dilations = c.sizes(1, 1, 5)
    attributes = {
        "kernel_shape": kernel,
        "dilations": dilations,
        "pads": c.sizes(2 * len(kernel), 0, 2),
    }
    source, feeds, _ = convolution(
        c,
        attributes,
        sizes,
        c.choice([1, 1, 2, 3]),
        c.choice([96, 100, 128]),
        c.choice([72, 128, 200]),
    )
    return (
        source,
        feeds,
        {"rtol": 1e-4, "atol": 1e-4},
    )  # Winograd's error is relative to the largest


@generator
def conv_transpose(c):
    attributes, sizes = geometry(c, c.randint(1, 2))
    group, (channels, filters) = c.randint(1, 2), c.choices(WIDTHS[:9], k=2)
    x, bias = c.array(2, group * channels, *sizes), c.maybe(c.array(group * filters))
    w = weights(c, group * channels, filters, *attributes["kernel_shape"], depth=4 * channels)
    attributes = {name: value for name, value in attributes.items() if value is not None}
    free = c.flag() and attributes["auto_pad"] == "NOTSET"
    return *one_op(
        "ConvTranspose", x, w, bias, constant=[1, 2], group=group, free=free, **attributes
    ), SUMS


@generator
def pool(c):
    op_type = c.choice(["MaxPool", "AveragePool"])
    attributes, sizes = geometry(c, c.randint(1, 3), dilates=op_type == "MaxPool")
    attributes = {name: value for name, value in attributes.items() if value is not None}
    attributes["ceil_mode"] = c.flag() * (attributes["auto_pad"] == "NOTSET")
    dtype = c.choice([np.float32, np.uint8, np.int8]) if op_type == "MaxPool" else np.float32
    if op_type == "AveragePool":
        attributes["count_include_pad"] = c.flag()
    x = c.array(2, c.choice(WIDTHS), *sizes, dtype=dtype)
    return *one_op(op_type, x, free=c.flag(), **attributes), SUMS


@generator
def attention(c):
    batch, heads, group = c.sizes(3, 1, 3)
    queries, keys = c.choice([1, 2, 7, 16, 33, 70]), c.choice([1, 15, 97, 200])
    depth, value_depth = c.choices([4, 15, 32, 80], k=2)
    feeds = {
        "q": c.array(batch, heads, group, queries, depth),
        "k": c.array(batch, heads, 1, keys, depth),
        "v": c.array(batch, heads, 1, keys, value_depth),
    }
    seen = np.arange(keys) < i64(c.sizes(batch * queries, 1, keys)).reshape(batch, 1, 1, queries, 1)
    seen = c.choice(
        [seen, seen[..., :1, :], seen ^ (c.array(*seen.shape) > 1) | (np.arange(keys) == 0)]
    )
    constants = {"scale": np.float32(depth**-0.5), "low": np.float32(c.choice([-np.inf, -3e38]))}
    masking, masks = c.choice(
        [
            (node("Identity", "s", "m"), {}),
            (
                node("Add", "s mask", "m"),
                {"mask": np.where(seen, c.array(*seen.shape), constants["low"])},
            ),
            (node("Where", "mask s low", "m"), {"mask": seen}),
        ]
    )
    nodes = [
        node("Transpose", "k", "t", perm=[0, 1, 2, 4, 3]),
        node("MatMul", "q t", "p"),
        node("Mul", "p scale", "s"),
        masking,
        node("Softmax", "m", "w"),
        node("MatMul", "w v", "y"),
    ]
    fixed = {"q": [-1], "k": [2, -1], "v": [2, -1], "mask": range(1, 4)}
    return *built(c, nodes, feeds | masks, constants, fixed=fixed), SUMS


@generator
def reduction(c):
    shape = [c.choice(WIDTHS[:8]), *c.sizes(c.randint(0, 2)), c.choice([*WIDTHS, 700])]
    perm = c.sample(range(len(shape)), len(shape))
    axes = c.sample(range(len(shape)), c.randint(1, 2))
    last = c.choice(
        [
            *(
                node(f"Reduce{kind}", "t axes", "y", keepdims=c.flag())
                for kind in ("Mean", "Max", "Min", "L2")
            ),
            *(
                node(name, "t", "y", axis=axes[0])
                for name in ("Softmax", "LogSoftmax", "ArgMax", "ArgMin")
            ),
            node("CumSum", "t axis", "y", exclusive=c.flag(), reverse=c.flag()),
            node("LayerNormalization", "t one", "y", axis=axes[0], epsilon=0.01),
        ]
    )
    constants = {"axes": i64(axes), "axis": i64(axes[0]), "one": np.float32([1.5])}
    nodes = [node("Transpose", "x", "t", perm=perm), last]
    return *built(c, nodes, {"x": c.array(*shape)}, constants), SUMS


@generator
def movement(c):
    dtype = c.choice([np.float32, np.float32, np.uint8, np.int64, np.float64, np.int32])
    shape = [c.choice(WIDTHS[1:9]) + 2 for _ in range(3)]
    perm, axis = c.sample(range(3), 3), c.randrange(3)
    size = shape[perm[axis]]
    constants = {
        "indices": i64([c.sizes(3, -size, size - 1)] * 2),
        "pads": i64(c.sizes(6, 0, 2)),
        "start": i64([c.choice([-3, -2, 0, 1])]),
        "end": i64([c.choice([2**63 - 1, -1])]),
        "back": i64([-(2**63)]),
        "axes": i64([axis]),
        "down": i64([-c.randint(1, 2)]),
        "repeats": i64(c.sizes(3, 1, 2)),
    }
    last = c.choice(
        [
            node("Flatten", "t", "y", axis=axis),
            node("Gather", "t indices", "y", axis=axis),
            node("Pad", "t pads", "y", mode=c.choice(["constant", "edge", "reflect"])),
            node("Slice", "t start end axes", "y"),
            node("Slice", "t start back axes down", "y"),
            node("Concat", "t t", "y", axis=axis),
            node("Tile", "t repeats", "y"),
        ]
    )
    nodes = [node("Transpose", "x", "t", perm=perm), last]
    return *built(c, nodes, {"x": c.array(*shape, dtype=dtype)}, constants), {"rtol": 0, "atol": 0}


@generator
def resize(c):
    x = c.array(2, c.choice(WIDTHS[:9]), *c.sizes(2, 2, 9))
    scales = np.float32([1, 1, *c.sizes(2, 1, 3)])
    attributes = {"mode": "nearest"}
    if c.flag():
        coordinates = c.choice(["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"])
        attributes = {"mode": "linear", "coordinate_transformation_mode": coordinates}
        scales[2:] *= c.choice([0.5, 1, 1.5])
    return *one_op("Resize", x, None, scales, constant=[2], free=c.flag(), **attributes), SUMS


@generator
def integer_product(c):
    kind, (depth, columns) = c.choice([np.uint8, np.int8]), c.choices(WIDTHS, k=2)
    a, b = c.array(c.randint(1, 40), depth, dtype=np.uint8), int8_weights(c, depth, columns)
    b = b if kind is np.int8 else b.view(kind) ^ 128
    zeros = c.array(dtype=np.uint8), c.array(*c.choice([(), (columns,)]), dtype=kind)
    source, feeds = one_op("MatMulInteger", a, b, *zeros, constant=[1, 3], free=c.flag())
    exact = (a.astype(np.int32) - zeros[0]) @ (b.astype(np.int32) - zeros[1])
    return source, feeds, {"expected": lambda *_: [exact]}  # onnxruntime saturates on AVX2


@generator
def quantized_conv(c):
    attributes, sizes = geometry(c, 2)
    attributes = {name: value for name, value in attributes.items() if value is not None}
    kind, (channels, filters) = c.choice([np.uint8, np.int8]), c.choices(WIDTHS[:11], k=2)
    if c.flag():
        filters, attributes["group"] = channels, channels
    constants = {
        "w": int8_weights(
            c, filters, 1 if "group" in attributes else channels, *attributes["kernel_shape"]
        ),
        "w_scale": np.abs(c.array(filters)) / 500,
        "x_scale": np.float32(0.02),
        "x_zero": c.array(dtype=kind),
    }
    nodes = [
        node("DequantizeLinear", "x x_scale x_zero", "real"),
        node("DequantizeLinear", "w w_scale", "filters", axis=0),
        node("Conv", "real filters", "y", **attributes),
        node("MaxPool", "real", "pooled", kernel_shape=[2, 3], pads=[1, 0, 0, 1]),
    ]
    feeds = {"x": c.array(2, channels, *sizes, dtype=kind)}
    return *built(c, nodes, feeds, constants, "y pooled", {"x": [1]}), {"rtol": 1e-4, "atol": 1e-4}


@generator
def quantize(c):
    kind, shape = c.choice([np.uint8, np.int8, np.int16]), (c.randint(1, 3), c.choice(WIDTHS), 32)
    sizes, attributes = c.choice(
        [((), {}), ((shape[1],), {"axis": 1}), ((*shape[:2], 2), {"axis": 2, "block_size": 16})]
    )
    scale, zero = np.abs(c.array(*sizes)) / 50 + np.float32(0.01), c.array(*sizes, dtype=kind)
    op_type, x = c.choice(
        [("QuantizeLinear", c.array(*shape)), ("DequantizeLinear", c.array(*shape, dtype=kind))]
    )
    return *one_op(op_type, x, scale, zero, constant=c.choice([[], [1, 2]]), **attributes), {
        "rtol": 1e-6
    }


@generator
def block_product(c):
    bits, block, level = c.choice([4, 4, 8]), c.choice([16, 32, 128]), c.choice([0, 4])
    depth, columns = c.choice([block, 3 * block, 2 * block + 5]), c.choice(WIDTHS)
    blocks = -(-depth // block)
    # Whole numbers with a 127 in each block, which int8 activations hold exactly.
    a = c.array(2, c.randint(1, 9), depth, dtype=np.int8).clip(-127).astype(np.float32)
    a[..., ::block] = 127
    levels = c.array(columns, blocks, block * bits // 8, dtype=np.uint8)
    zeros = c.maybe(c.array(columns, -(-blocks * bits // 8), dtype=np.uint8))
    scales = weights(c, columns, blocks, depth=depth * (40 << bits) ** 2)
    attributes = {
        "K": depth,
        "N": columns,
        "bits": bits,
        "block_size": block,
        "domain": "com.microsoft",
    }

    def with_level(level):
        return one_op(
            "MatMulNBits",
            a,
            levels,
            scales,
            zeros,
            constant=[1, 2, 3],
            accuracy_level=level,
            **attributes,
        )

    return *with_level(level), {**SUMS, "expected": lambda *_: oracle(*with_level(0))}


@generator
def recurrent(c):
    op_type, gates = c.choice([("LSTM", 4), ("GRU", 3), ("RNN", 1)])
    direction, units = c.choice(["forward", "reverse", "bidirectional"]), c.choice(WIDTHS[:12])
    count, (times, batch) = 1 + (direction == "bidirectional"), c.sizes(2, 1, 15)
    w, r = (weights(c, count, gates * units, depth, depth=depth) for depth in (5, units))
    states = [c.maybe(c.array(count, batch, units)) for _ in range(1 + (gates == 4))]
    operands = (
        c.array(times, batch, 5),
        w,
        r,
        c.maybe(c.array(count, 2 * gates * units)),
        c.maybe(np.int32(c.sizes(batch, 0, times))),
        *states,
    )
    attributes = {"direction": direction, "hidden_size": units} | (
        {"linear_before_reset": c.flag()} if gates == 3 else {}
    )
    return *one_op(
        op_type, *operands, constant=[1, 2, 3], outputs=1 + len(states), free=c.flag(), **attributes
    ), SUMS


@generator
def trees(c):
    targets, depth = c.choice([1, 3, 20]), c.choice([3, 6, 11])
    branches, leaves = [], []

    def grow(tree, number, left):
        """Adds a subtree, and returns the next free number."""
        entry = [tree, number, "LEAF", 0, 0.0, 0, 0, 0]
        branches.append(entry)
        if not left or c.random() < 0.15:
            leaves.extend(
                (tree, number, n, c.gauss(0, 1)) for n in c.sample(range(targets), min(targets, 2))
            )
            return number + 1
        middle = grow(tree, number + 1, left - 1)
        threshold = c.choice([c.gauss(0, 1), c.randint(-1, 1)])
        mode = c.choice(["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GT", "BRANCH_GTE"])
        entry[2:] = mode, c.randrange(3), float(threshold), number + 1, middle, c.flag()
        return grow(tree, middle, left - 1)

    for tree in range(c.choice([1, 4, 35] if depth < 11 else [2, 5])):
        grow(tree, 0, depth)
    names = (
        "treeids nodeids modes featureids values truenodeids falsenodeids missing_value_tracks_true"
    )
    attributes = dict(
        zip((f"nodes_{n}" for n in names.split()), zip(*branches, strict=True), strict=True)
    )
    names = "treeids nodeids ids weights"
    attributes |= dict(
        zip((f"target_{n}" for n in names.split()), zip(*leaves, strict=True), strict=True)
    )
    x = c.array(c.choice([1, 5, 40, 300]), 3)
    x = np.select([x > 1.5, x < -1.8, x < -0.5], [np.nan, -np.inf, np.round(x)], x).astype(
        np.float32
    )
    return *one_op(
        "TreeEnsembleRegressor",
        x,
        n_targets=targets,
        domain="ai.onnx.ml",
        free=c.flag(),
        **attributes,
    ), SUMS

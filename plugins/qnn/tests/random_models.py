"""Seeded chains of ops, with branches that join again. They reach the layout pass, the fusions and
the library's own rewrites, which no one-node model does.
"""

import numpy as np

from ort_core.provider.qdq import Quantization
from plugins.qnn.tests.sessions import encoding
from tests.models import model, node, oracle


class Chain:
    """With `dtype`, each result passes through a QuantizeLinear and a DequantizeLinear."""

    def __init__(self, seed, dtype=None, x=None):
        self.random, self.dtype = np.random.default_rng(seed), dtype
        self.nodes, self.constants, self.steps = [], {}, []
        rank = self.pick(2, 3, 3, 4, 4, 4, 4, 5)
        shape = [self.pick(1, 2), *(self.pick(1, 2, 3, 4, 5, 8) for _ in range(rank - 1))]
        self.feeds = {"x": self.normal(*shape) if x is None else x}
        self.name, self.value, self.earlier = "x", self.feeds["x"], []
        self.quantize()

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def normal(self, *shape):
        return np.asarray(self.random.standard_normal(shape), np.float32)

    def axis(self):
        return int(self.random.integers(self.value.ndim))

    def constant(self, array):
        self.constants[name := f"c{len(self.constants)}"] = np.asarray(array)
        return name

    def weight(self, array, dtype=np.uint8, axis=None):
        """With `axis`, it is quantized by channel."""
        if not self.dtype:
            return self.constant(array)
        scale, zero = encoding(array, dtype, axis)
        integers = Quantization(scale, zero, axis).quantize(array)
        inputs, name = list(map(self.constant, (integers, scale, zero))), f"w{len(self.nodes)}"
        self.nodes.append(node("DequantizeLinear", inputs, name, axis=axis or 0))
        return name

    def apply(self, op_type, *operands, first=(), **attributes):
        self.earlier.append((self.name, self.value))
        self.steps.append(f"{op_type}{list(self.value.shape)}{attributes or ''}")
        inputs, self.name = [*first, self.name, *operands], f"v{len(self.nodes)}"
        self.nodes.append(node(op_type, inputs, self.name, **attributes))
        (self.value,) = oracle(self.source(), self.feeds)
        self.quantize()

    def quantize(self):
        if self.dtype:
            parameters = list(map(self.constant, encoding(self.value, self.dtype)))
            self.nodes.append(node("QuantizeLinear", [self.name, *parameters], f"{self.name}q"))
            self.nodes.append(
                node("DequantizeLinear", [f"{self.name}q", *parameters], f"{self.name}d")
            )
            self.name += "d"

    def source(self):
        return model(self.nodes, self.feeds, [self.name], self.constants)


def activation(c):
    c.apply(
        c.pick(
            "Relu",
            "Sigmoid",
            "Tanh",
            "Abs",
            "Neg",
            "LeakyRelu",
            "HardSwish",
            "Gelu",
            "Elu",
            "HardSigmoid",
        )
    )


def with_constant(c):
    shape = [c.pick(1, size) for size in c.value.shape][c.pick(0, 1, 2, 9) :]
    op_type = c.pick("Add", "Add", "Sub", "Mul", "Mul", "Div", "Max", "Min")
    data = c.normal(*shape)
    data = np.asarray(data + np.sign(data) / 2)
    operand = c.weight(data, c.dtype)
    c.apply(op_type, operand) if op_type == "Div" or c.pick(0, 1) else c.apply(
        op_type, first=[operand]
    )


def join(c):
    same = [name for name, value in c.earlier if value.shape == c.value.shape] or [c.name]
    op_type = c.pick("Add", "Sub", "Mul", "Max", "Concat")
    c.apply(op_type, c.pick(*same), **{"axis": c.axis()} if op_type == "Concat" else {})


def fork(c):
    """Two branches that broadcast against each other."""
    start, ends, is_outer = (c.name, c.value), [], c.value.ndim < 5 and c.pick(0, 1)
    for _ in range(2):
        c.name, c.value = start
        c.pick(activation, with_constant, along_axis)(c)
        if is_outer:
            c.apply("Unsqueeze", c.constant([c.pick(*range(c.value.ndim + 1))]))
        ends.append((c.name, c.value.shape))
    (other, left), (_, right) = ends
    if all(1 in sizes or len(set(sizes)) == 1 for sizes in zip(left, right, strict=True)):
        c.apply(c.pick("Add", "Sub", "Mul", "Mul", "Max"), other)


def _window(c):
    kernel = [c.pick(*range(1, min(size, 3) + 1)) for size in c.value.shape[2:]]
    pads = [c.pick(*range(size)) for size in kernel * 2]
    return {"kernel_shape": kernel, "pads": pads, "strides": [c.pick(1, 1, 2) for _ in kernel]}


def convolution(c):
    if c.value.ndim > 2:
        window, channels = _window(c), c.value.shape[1]
        group = c.pick(1, 1, channels, 2 - channels % 2)
        outputs, op_type = c.pick(1, 2, 3), c.pick("Conv", "Conv", "ConvTranspose")
        counts = (outputs * group, channels // group) if op_type == "Conv" else (channels, outputs)
        if op_type != "Conv":
            window["pads"] = [pad // 2 for pad in window["pads"]]
        axis = c.pick(None, 0) if op_type == "Conv" else None
        filters = c.weight(c.normal(*counts, *window["kernel_shape"]) / 2, np.int8, axis)
        c.apply(op_type, filters, c.constant(c.normal(outputs * group)), group=group, **window)


def pool(c):
    if c.value.ndim > 2:
        more = c.pick({}, {"count_include_pad": 0}, {"count_include_pad": 1})
        c.apply("AveragePool" if more else "MaxPool", ceil_mode=c.pick(0, 1), **_window(c), **more)


def pad(c):
    axes = [*range(c.value.ndim)] * 2
    pads = [c.pick(0, 1, 2) * (axis > 1 or not c.pick(*range(6))) for axis in axes]
    c.apply("Pad", c.constant(np.int64(pads)), mode=c.pick("constant", "constant", "edge"))


def resize(c):
    if c.value.ndim > 2 and c.value.size < 500:
        scales = [1, 1, *(c.pick(1, 1.5, 2, 3) for _ in c.value.shape[2:])]
        transformation = c.pick("half_pixel", "asymmetric", "align_corners")
        c.apply(
            "Resize",
            "",
            c.constant(np.float32(scales)),
            mode=c.pick("nearest", "linear"),
            coordinate_transformation_mode=transformation,
        )


def rearrange(c):
    axis = c.axis()
    match c.pick(*range(5)):
        case 0:
            c.apply("Transpose", perm=c.random.permutation(c.value.ndim).tolist())
        case 1:
            c.apply("Reshape", c.constant(c.random.permutation(c.value.shape)))
        case 2:
            start, step = c.pick(*range(c.value.shape[axis])), c.pick(1, 2, -1)
            c.apply("Slice", *(c.constant([n]) for n in (start, 99 * step, axis, step)))
        case 3:
            c.apply("Gather", c.constant(c.random.integers(0, c.value.shape[axis], 3)), axis=axis)
        case 4:
            c.apply("Tile", c.constant([1 + (other == axis) for other in range(c.value.ndim)]))


def regroup(c):
    """A Reshape to any rank."""
    sizes, rest = [], c.value.size
    for _ in range(c.pick(0, 1, 2, 3, 4)):
        sizes.append(c.pick(*(size for size in range(1, 9) if rest % size == 0)))
        rest //= sizes[-1]
    c.apply("Reshape", c.constant([*sizes, rest]))


def along_axis(c):
    match c.pick(*range(4)):
        case 0:
            c.apply(c.pick("Softmax", "LogSoftmax"), axis=c.axis())
        case 1:
            c.apply("CumSum", c.constant(c.axis()), reverse=c.pick(0, 1), exclusive=c.pick(0, 1))
        case _:
            op_type = c.pick("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin")
            c.apply(op_type, c.constant(list({c.axis(), c.axis()})))


def product(c):
    batch = c.pick((), (), c.value.shape[:-2])
    c.apply("MatMul", c.weight(c.normal(*batch, c.value.shape[-1], c.pick(1, 4, 7)) / 2, np.int8))


def normalization(c):
    if c.value.ndim > 1:
        vectors = [c.constant(abs(c.normal(c.value.shape[1])) + 0.5) for _ in range(4)]
        c.apply("BatchNormalization", *vectors)


STEPS = [activation, with_constant, with_constant, join, convolution, convolution, pool, pad]
STEPS += [resize, rearrange, regroup, along_axis, product, normalization, fork]


def random_chain(seed, dtype=None, length=4):
    chain = Chain(seed, dtype)
    while len(chain.steps) < length:
        chain.pick(*STEPS)(chain)
    return chain

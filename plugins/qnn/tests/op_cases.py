"""One-node cases for every op."""

from dataclasses import dataclass, field

import numpy as np

from tests.models import one_op, random

MS = {"domain": "com.microsoft"}


@dataclass(frozen=True)
class Case:
    """`quantized` has the arguments of `as_qdq`, or is None where QDQ makes no sense."""

    op_type: str
    operands: tuple
    arguments: dict
    quantized: dict | None = field(default_factory=dict)

    def build(self):
        return one_op(self.op_type, *self.operands, **self.arguments)


class Weight:
    def __init__(self, data, dtype=None):
        self.array = np.asarray(data, dtype)


def floats(*data):
    return Weight(data if len(data) > 1 else data[0], np.float32)


def weights(*shape, seed=1):
    return Weight(random(*shape, seed=seed) / 2)


def ints(*data):
    return Weight(data, np.int64)


CASES = {}


def add(op_type, *operands, qdq=True, **arguments):
    """The first case of an op is also run as a QDQ unit, as is any whose `qdq` is a dict."""
    number = sum(case.op_type == op_type for case in CASES.values())
    constant = [index for index, operand in enumerate(operands) if isinstance(operand, Weight)]
    arrays = tuple(getattr(operand, "array", operand) for operand in operands)
    quantized = qdq if isinstance(qdq, dict) else {} if qdq and not number else None
    case = Case(op_type, arrays, {**arguments, "constant": constant}, quantized)
    CASES[f"{op_type}-{number}"] = case


X, Y = random(2, 3, 8), random(2, 3, 8, seed=1)
IMAGE, VOLUME, LINE = random(2, 4, 7, 6), random(1, 2, 4, 5, 4), random(2, 4, 9)
POSITIVE, UNIT = abs(X) + 0.5, np.tanh(X) * 0.9
QUARTERS = np.rint(X * 8) / 4 + 0.125  # exact in 16 bits, and far from any step
FLAGS, MORE_FLAGS = X > 0, Y > 0
WHOLE = (X * 20).astype(np.int64)
MORE_WHOLE = (abs(Y) * 5 + 1).astype(np.int64) * np.sign(Y).astype(int)

for op in ("Abs", "Atan", "Cos", "Elu", "Exp", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu"):
    add(op, X)
for op in ("Neg", "Relu", "Sigmoid", "Sin", "Tanh"):
    add(op, X)
for op in ("Log", "Reciprocal", "Sqrt"):
    add(op, POSITIVE)
for op in ("Ceil", "Floor", "Round", "Sign", "ThresholdedRelu"):
    add(op, QUARTERS)
add("Round", np.float32([-2.5, -1.5, -0.5, 0.5, 1.5, 2.5]))
add("Asin", UNIT)
add("Tan", UNIT)
add("Gelu", X, **MS)
add("Gelu", X, approximate="tanh")
add("QuickGelu", X, **MS)
add("Elu", X, alpha=0.4)
add("HardSigmoid", X, alpha=0.3, beta=0.4)
add("Relu", X.astype(np.float16))
add("Relu", np.float32(1.5))
add("IsNaN", np.float32([1, np.nan, -2, 0]), qdq=False)
add("Not", FLAGS, qdq=False)
for op in ("Add", "Sub", "Mul", "Max", "Min", "Sum", "Mean"):
    add(op, X, Y)
    add(op, X, weights(3, 1))
for op in ("Add", "Sub", "Mul", "Div", "Max", "Min", "Mod"):
    add(op, *((X, POSITIVE) if op == "Div" else (WHOLE, MORE_WHOLE)), qdq=op == "Div")
add("Div", WHOLE, MORE_WHOLE)
add("Add", np.int32([2**30 + 1, -5]), np.int32([2, 2**24 + 1]))
add("Add", random(2, 1, 2, 3, 2, 2), random(2, 1, 2, 3, 2, 2, seed=1))
add("Mod", WHOLE, MORE_WHOLE, fmod=1)
add("Mod", QUARTERS, floats(1.5, -1.5, 1, 2, 3, -1, -2, 0.5), fmod=1)
add("Sum", X, Y, weights(8))
add("Max", X)
add("Pow", POSITIVE, floats(1.5))
add("Pow", X, floats(2))
add("Pow", X, floats(3))
add("Pow", POSITIVE, UNIT)
add("PRelu", IMAGE, weights(4, 1, 1))
add("PRelu", X, weights(3, 8))
add("Clip", X, floats(-0.5), floats(1), qdq={"keep_float": (1, 2)})
add("Clip", X, None, floats(0.3))
add("Clip", X, np.float32(-0.2))
add("Clip", WHOLE, Weight(-3), Weight(7))
for op in ("And", "Or", "Xor"):
    add(op, FLAGS, MORE_FLAGS, qdq=False)
for op in ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"):
    add(op, QUARTERS, QUARTERS[::-1].copy())
    add(op, WHOLE, MORE_WHOLE)
add("Where", FLAGS, X, Y)
add("Where", FLAGS[0], WHOLE, Weight(3))
add("Cast", QUARTERS, to=6, qdq=False)
add("Cast", QUARTERS, to=7)
add("Cast", WHOLE, to=1)
add("Cast", WHOLE, to=9)
add("Cast", FLAGS, to=1)
add("Cast", np.float32([0, 0.25, -3]), to=9)
add("Cast", X, to=10)
add("Cast", abs(QUARTERS) * 20, to=2)
add("Cast", random(9, dtype=np.uint8), to=6)
add("Cast", random(9, dtype=np.int8), to=1)
add("Cast", FLAGS, to=7)
add("Cast", FLAGS, to=2)
add("Cast", random(9, dtype=np.uint8), to=1)
for dtype in (np.uint8, np.int8, np.uint16):
    add("QuantizeLinear", QUARTERS, floats(0.125), Weight(60, dtype), qdq=False)
    add("DequantizeLinear", random(4, 5, dtype=dtype), floats(0.02), Weight(9, dtype), qdq=False)

add("Reshape", X, ints(4, -1))
add("Reshape", WHOLE, ints(2, 1, 3, 2, 2, 2))
add("Flatten", IMAGE, axis=2)
add("Squeeze", random(1, 3, 1), ints(0, 2))
add("Unsqueeze", X, ints(1, -1))
add("Transpose", IMAGE, perm=[2, 0, 3, 1])
add("Transpose", random(2, 3, 2, 2, 3, 2), perm=[0, 1, 4, 2, 5, 3])
add("Transpose", random(2, 3, 2, 2, 3, 2, 2))
add("Concat", X, Y * 3, axis=-2)
add("Concat", WHOLE, Weight(MORE_WHOLE), axis=0)
add("Split", X, ints(3, 5), axis=2, outputs=2)
add("Split", LINE, axis=-1, num_outputs=2, outputs=2)
add("Slice", IMAGE, ints(1, -5), ints(4, 2**62), ints(1, 2), ints(1, 2))
add("Slice", X, ints(-1, 6), ints(-(2**62), 1), ints(1, 2), ints(-1, -2))
add("Expand", random(3, 1), ints(2, 1, 4))
add("Expand", FLAGS[:1], ints(2, 3, 8))
add("Expand", WHOLE[:, :1], ints(2, 3, 8))
add("Tile", X, ints(1, 2, 3))
add("Pad", IMAGE, ints(0, 0, 1, 2, 0, 0, 2, 1))
add("Pad", X, ints(0, 1, -2, 0, -1, 3), floats(0.7), qdq={"keep_float": (2,)})
add("Pad", IMAGE, ints(2, 1, 1, 2), None, ints(2, 3), mode="reflect")
add("Pad", IMAGE, ints(0, 0, 1, 2, 0, 0, 2, 1), mode="edge")
add("Pad", X, ints(0, 1, 2, 0, 0, 3), mode="wrap")
add("Pad", random(1, 8, 6, 6), ints(0, 0, 0, 0, 0, 0, 1, 1), qdq={})
add("Pad", IMAGE, ints(0, 0, 2, 1, 0, 0, 1, 1), floats(0.7), qdq={"keep_float": (2,)})
add("Pad", WHOLE, ints(0, 1, 2, 0, 0, 3), Weight(-4))
add("Transpose", random(2, 3, 4, dtype=np.uint8))
add("DepthToSpace", random(1, 8, 3, 4), blocksize=2)
add("DepthToSpace", random(1, 8, 3, 4), blocksize=2, mode="CRD")
add("SpaceToDepth", random(1, 3, 4, 6), blocksize=2)

INDICES = np.random.default_rng(0).integers(-3, 3, (2, 3, 8))
add("Gather", X, ints([0, -1], [2, 2]), axis=1)
add("Gather", weights(6, 5), INDICES)
add("Gather", X, Weight(-2), axis=2)
add("Gather", X, np.int64(1), axis=1)
add("Gather", random(1, 2, 2, 3, 6), ints([0, 2, 4], [1, 3, 5]), axis=4)
add("GatherElements", X, INDICES, axis=1)
add("GatherElements", X, Weight(INDICES[:1, :2, :5]), axis=2)
add("GatherND", X, np.array([[0, -1], [1, 1]]))
add("GatherND", X, ints([1], [2]), batch_dims=1)
add("GatherND", X, ints(1, 2))
add("ScatterElements", X, np.array([[[1, -1], [0, 2]]]), random(1, 2, 2), axis=2)
add("ScatterND", X, np.array([[0, -1], [1, 0]]), random(2, 8))
add("ScatterND", X, ints([0], [0]), Y, reduction="add")

for op in ("ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum", "ReduceL2"):
    add(op, LINE, ints(-1))
    add(op, IMAGE[:, :2, :2], ints(0, 2), keepdims=0)
add("ReduceSum", X, keepdims=0)
add("ReduceSum", VOLUME, ints(1, 3))
add("ReduceSum", WHOLE, ints(1))
add("ReduceMax", WHOLE, ints(2))
add("ReduceMean", X, noop_with_empty_axes=1)
DISTINCT = np.random.default_rng(0).permutation(48).reshape(2, 3, 8).astype(np.float32) - 9
for op in ("ArgMax", "ArgMin"):
    add(op, DISTINCT, axis=1)
    add(op, np.sign(X), axis=-1, keepdims=0)
    add(op, np.sign(X), axis=-1, select_last_index=1)
add("TopK", DISTINCT, ints(3), outputs=2)
add("TopK", np.sign(X), ints(5), outputs=2)
add("TopK", WHOLE // 9, ints(5), outputs=2)
add("TopK", DISTINCT, ints(2), axis=1, largest=0, outputs=2)
for op in ("Softmax", "LogSoftmax"):
    add(op, X)
    add(op, VOLUME, axis=2)
    add(op, X, opset=11)
for exclusive in (0, 1):
    for reverse in (0, 1):
        add("CumSum", X, Weight(-1), exclusive=exclusive, reverse=reverse)
        add("CumSum", WHOLE.astype(np.int32), Weight(1), exclusive=exclusive, reverse=reverse)
add("CumSum", random(7), Weight(0), exclusive=1)

add("MatMul", X, weights(8, 5), qdq={"weight_axis": 1})
add("MatMul", X, random(2, 8, 4), qdq={})
add("MatMul", random(2, 1, 3, 4), random(3, 4, 2))
add("MatMul", random(2, 2, 2, 3, 4), random(2, 2, 2, 4, 2))
add("MatMul", random(8), random(2, 8, 3))
add("MatMul", X, weights(8))
add("MatMul", random(8), random(8, seed=1))
add("MatMul", weights(4, 3), X)
add("Gemm", random(3, 8), weights(5, 8), weights(5), transB=1, qdq={"weight_axis": 0})
add(
    "Gemm",
    random(8, 3),
    weights(8, 5),
    weights(5),
    transA=1,
    alpha=0.5,
    beta=2.0,
    qdq={"weight_axis": 1},
)
add("Gemm", random(3, 8), random(8, 5), random(3, 1), alpha=-2.0)
for flags in range(16):
    a, b, batch_a, batch_b = (flags >> bit & 1 for bit in range(4))
    shapes = [[2, 3, *([5, 4] if a else [4, 5])], [2, 3, *([6, 5] if b else [5, 6])]]
    for shape, batch in zip(shapes, (batch_a, batch_b), strict=True):
        shape[:3] = [shape[2], *shape[:2]] if batch else shape[:3]
    add(
        "FusedMatMul",
        *(random(*s) for s in shapes),
        transA=a,
        transB=b,
        transBatchA=batch_a,
        transBatchB=batch_b,
        alpha=1 - flags / 8.5,
        **MS,
    )
add("FusedMatMul", X, weights(5, 8), transB=1, alpha=0.25, qdq={"weight_axis": 0}, **MS)
NBITS = {"K": 64, "N": 6, "bits": 4, "block_size": 32, **MS}
PACKED = Weight(random(6, 2, 16, dtype=np.uint8))
add("MatMulNBits", random(3, 64), PACKED, weights(6, 2), qdq={"keep_float": (2,)}, **NBITS)
add(
    "MatMulNBits",
    random(3, 64),
    PACKED,
    weights(12),
    Weight(random(6, 1, dtype=np.uint8)),
    None,
    weights(6),
    **NBITS,
)
add("Inverse", random(3, 2, 2) / 4 + np.eye(2, dtype=np.float32), **MS)
SIZES = dict(zip("bchijkqw", (2, 3, 4, 3, 5, 2, 4, 3), strict=True))
for equation in (
    "ij,jk->ik", "bhij,bhjk->bhik", "bij,bkj->bik", "bchq,bkhc->bkhq", "bhwc,hkc->bhwk",
    "bhwc,wkc->bhwk", "bij,jk->bik", "ij,jk->ki", "i,j->ij", "ij,jk", "i,i->", "ij,ij->ij",
    "ijk,kq->q", "iij,jk->ik", "ij->ji", "ijk->j",
):  # fmt: skip
    terms = equation.split("->")[0].split(",")
    add(
        "Einsum",
        *(random(*map(SIZES.get, t), seed=i) for i, t in enumerate(terms)),
        equation=equation,
    )
add("Einsum", random(2, 1, 3, 4), random(1, 5, 4, 2), equation="...ij,...jk->...ik")

add("Conv", IMAGE, weights(6, 4, 3, 3), weights(6), pads=[1, 0, 1, 2], qdq={"weight_axis": 0})
add("Conv", IMAGE, weights(6, 2, 3, 2), group=2, strides=[2, 1], auto_pad="SAME_LOWER", qdq={})
add(
    "Conv",
    IMAGE,
    weights(4, 1, 3, 3),
    weights(4),
    group=4,
    dilations=[2, 1],
    qdq={"weight_axis": 0},
)
add("Conv", IMAGE, weights(8, 1, 3, 3), group=4)
add("Conv", IMAGE, random(3, 4, 1, 1), random(3))
add("Conv", LINE, weights(5, 4, 3), weights(5), strides=[2], qdq={"weight_axis": 0})
add("Conv", VOLUME, weights(3, 2, 2, 3, 2), weights(3), auto_pad="SAME_UPPER")
add("ConvTranspose", IMAGE, weights(4, 3, 3, 3), weights(3), strides=[2, 2], qdq={"weight_axis": 1})
add(
    "ConvTranspose",
    IMAGE,
    weights(4, 3, 3, 2),
    strides=[2, 2],
    pads=[1, 0, 1, 1],
    output_padding=[1, 1],
)
add("ConvTranspose", IMAGE, weights(4, 3, 2, 2), group=2, strides=[2, 2])
add("ConvTranspose", IMAGE, weights(4, 1, 4, 4), group=4, strides=[2, 2], pads=[1] * 4)
add("ConvTranspose", LINE, weights(4, 2, 4), strides=[2], auto_pad="SAME_UPPER")
add("ConvTranspose", IMAGE, weights(4, 3, 2, 2), group=2, dilations=[2, 1], strides=[2, 3])
add("ConvTranspose", IMAGE, weights(4, 2, 3, 3), strides=[3, 2], output_padding=[1, 1])
add("ConvTranspose", VOLUME, weights(2, 3, 2, 2, 2), strides=[1, 2, 2])
for op in ("MaxPool", "AveragePool"):
    add(op, IMAGE, kernel_shape=[3, 2], strides=[2, 1], pads=[1, 0, 1, 1])
    add(op, IMAGE - 3, kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1)
    add(op, LINE, kernel_shape=[3], auto_pad="SAME_UPPER")
    add(op, VOLUME, kernel_shape=[2, 2, 3], strides=[2, 1, 1])
    add(f"Global{op}", IMAGE)
    add(f"Global{op}", LINE)
    add(f"Global{op}", VOLUME)
add("AveragePool", IMAGE, kernel_shape=[3, 3], pads=[1] * 4, qdq={})
add("AveragePool", IMAGE, kernel_shape=[2, 2], dilations=[2, 1], pads=[1, 0, 1, 1])
add("MaxPool", IMAGE, kernel_shape=[2, 1], strides=[2, 2])
add("AveragePool", IMAGE, kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=1)
add(
    "AveragePool",
    IMAGE,
    kernel_shape=[3, 3],
    pads=[1] * 4,
    strides=[2, 2],
    count_include_pad=1,
    ceil_mode=1,
)

for x in (IMAGE, LINE, random(3, 4)):
    statistics = weights(4), weights(4, seed=2), weights(4, seed=3), floats(0.5, 1, 2, 0.8)
    add("BatchNormalization", x, *statistics)
for x in (IMAGE, LINE, random(1, 4, 2, 3, 4)):
    add("InstanceNormalization", x, weights(4), weights(4, seed=2))
    add("GroupNormalization", x, weights(4), weights(4, seed=2), num_groups=2)
add("LayerNormalization", X, weights(8), weights(8, seed=2))
add("LayerNormalization", X, weights(3, 8), axis=1)
add("LayerNormalization", X * 300, weights(8), epsilon=1e-12)
add("RMSNormalization", X, weights(8), opset=23)
add("SimplifiedLayerNormalization", X, weights(8), axis=-1, epsilon=1e-5)
add("LpNormalization", X)
add("LpNormalization", IMAGE, axis=1)
add("LpNormalization", X, p=1)
add("LRN", IMAGE, size=3, alpha=0.5, beta=0.7, bias=1.5)

SCALES = {"keep_float": (1, 2)}
for mode in ("nearest", "linear"):
    for x, scales in (
        (IMAGE, (2, 3)), (IMAGE, (1.5, 2.5)), (LINE, (2,)), (LINE, (1.7,)), (VOLUME, (2, 1.5, 2)),
    ):  # fmt: skip
        add("Upsample", x, floats(1, 1, *scales), mode=mode, opset=9, qdq=False)
for mode in ("nearest", "linear", "cubic"):
    for transformation in ("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"):
        arguments = {"mode": mode, "coordinate_transformation_mode": transformation}
        qdq = SCALES if transformation == "half_pixel" else False
        add("Resize", IMAGE, None, floats(1, 1, 2, 2), qdq=qdq, **arguments)
        add("Resize", IMAGE, None, None, ints(2, 4, 4, 11), **arguments)
add("Resize", IMAGE, None, floats(0.6, 2), axes=[1, 3], nearest_mode="ceil")
add("Resize", IMAGE, floats(1, 1, 0.6, 1.5), opset=10)
for mode in ("linear", "nearest"):
    for padding in ("zeros", "border", "reflection"):
        grid = np.rint(random(2, 3, 5, 2) * 8) / 11
        add(
            "GridSample",
            IMAGE,
            grid,
            mode=mode,
            padding_mode=padding,
            align_corners=mode == "linear",
        )
BOXES = np.float32([[0, 0, 8, 10], [2, 3, 9, 7]])
for transformation in ("output_half_pixel", "half_pixel"):
    for ratio in (2, 0):
        add(
            "RoiAlign",
            IMAGE,
            BOXES,
            np.array([1, 0]),
            output_height=2,
            output_width=3,
            spatial_scale=0.5,
            sampling_ratio=ratio,
            qdq=False,
            coordinate_transformation_mode=transformation,
        )
add("STFT", random(1, 64, 1), Weight(8), Weight(np.hanning(16), np.float32), Weight(16))
add("STFT", random(2, 64, 1), Weight(4), None, Weight(16), onesided=0)

add("MaxRoiPool", IMAGE, Weight(np.c_[[1, 0], BOXES], "f"), pooled_shape=[2, 3], qdq=False)
add("LpPool", IMAGE, kernel_shape=[3, 2], strides=[2, 1], pads=[1, 0, 1, 1], qdq=False)
add("IsInf", np.float32([-np.inf, -6e4, 0, 6e4, np.inf]), detect_negative=0, qdq=False)
add("OneHot", np.int64([[0, 3], [-1, 9]]), Weight(4), floats(-1, 2), axis=1, qdq=False)
TABLE = Weight(random(9, 16, dtype=np.uint8))
add("GatherBlockQuantized", TABLE, np.int64([8, -2]), weights(9, 2), block_size=16, qdq=False, **MS)
BYTES, FILTERS = random(1, 4, 5, 6, dtype=np.uint8), random(3, 4, 2, 2, dtype=np.uint8)
ZERO, COLUMNS = Weight(120, np.uint8), Weight(random(6, 5, dtype=np.uint8))
for op, second in ("Conv", Weight(FILTERS)), ("MatMul", COLUMNS):
    add(f"{op}Integer", BYTES, second, ZERO, ZERO, qdq=False)
    quantized = BYTES, floats(0.02), ZERO, second, floats(0.01), ZERO
    add(f"QLinear{op}", *quantized, floats(0.2), ZERO, qdq=False)

add("Einsum", X, Y[:, 0], equation="bij,bj->ib", qdq={})
add("Einsum", X[0, 0], weights(5, 8, 3), equation="j,ijk->ki", qdq={})
add("Einsum", X, Y, equation="bij,bij->i", qdq={})

STEPS = random(4, 2, 3)
for op, gates, states in (("LSTM", 4, 2), ("GRU", 3, 1)):
    for direction, count in (("forward", 1), ("reverse", 1), ("bidirectional", 2)):
        cell = (
            weights(count, gates * 5, 3),
            weights(count, gates * 5, 5),
            weights(count, gates * 10),
        )
        initial = [random(count, 2, 5, seed=seed) for seed in range(states)]
        arguments = {"direction": direction, "hidden_size": 5, "outputs": 1 + states}
        add(op, STEPS, *cell, None, *initial, **arguments)
        add(op, STEPS, *cell[:2], None, Weight([3, 3], np.int32), **arguments)
    add(op, STEPS, *(part.array for part in cell), **arguments)
    add(op, STEPS, *cell, activations=["Sigmoid", "Tanh", "Tanh"][: states + 1] * 2, **arguments)
add("GRU", STEPS, *cell, linear_before_reset=1, **arguments)
add("LSTM", STEPS, weights(1, 20, 3), weights(1, 20, 5), *[None] * 4, weights(1, 15), hidden_size=5)

# The QDQ units that run in float between a Dequantize and a Quantize.
IN_FLOAT = {"CumSum-0", "GRU-0", "Inverse-0", "LSTM-0", "MatMulNBits-0", "Mean-0", "ReduceL2-0"}
IN_FLOAT |= {"Pad-0", "Pad-1", "Pad-5", "Resize-16", "STFT-0", "Tan-0"}
IN_FLOAT |= {"Pow-0", "ThresholdedRelu-0"}
IN_FLOAT_WITH_16_BITS = {"Asin-0", "InstanceNormalization-0", "Log-0", "LRN-0"}
IN_FLOAT_WITH_16_BITS |= {"Div-0", "Reciprocal-0"}
IN_FLOAT_WITH_16_BITS |= {name for name in CASES if name.startswith(("LogSoftmax", "LpNorm"))}

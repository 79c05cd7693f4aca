"""Ops on tensors of numbers."""

import numpy as np

from benchmarks.op_cases.forms import Inner, Op, Weight, case, values


def unary(s, dtype):
    return Op(s.matrix(dtype))


def binary(s, dtype):
    return Op(s.matrix(dtype), s.matrix(dtype, 1))


# Element-wise
case("Abs Neg Sign", unary, types="f4 i4")
case("Exp Sigmoid Tanh Sin", unary, types="f4 f8")
case("Relu Gelu", unary, types="f4 f2")
case("Asinh Atan Ceil Celu Cos Cosh Elu Erf Floor HardSigmoid HardSwish IsInf", unary, types="f4")
case("IsNaN LeakyRelu Mish Round Selu Shrink Sinh Softplus Softsign Tan", unary, types="f4")
case("ThresholdedRelu Dropout Identity", unary, types="f4")
case("Acos Asin Atanh Reciprocal", lambda s: Op(s.share()))
case("Log Sqrt", lambda s, t: Op(s.share(t)), types="f4 f8")
case("Acosh", lambda s: Op(1 / s.share()))
case("Add Mul", binary, types="f4 f2 f8 i8")
case("Sub Div Max Equal Less", binary, types="f4 i8")
case("Min Mean Sum Greater GreaterOrEqual LessOrEqual", binary, types="f4")
case("Add PRelu", lambda s: Op(s.image(), Weight(values(s.channels, 1, 1))), "per channel")
case("And Or Xor", binary, types="?")
case("Not", unary, types="?")
case("BitwiseAnd BitwiseOr BitwiseXor", binary, types="i4")
case("BitwiseNot", unary, types="i4")
case("BitShift", lambda s: Op(s.matrix("u4"), s.matrix("u4") % 32, direction="LEFT"))
case("Mod", binary, types="i4 i8")
case("Mod", lambda s: Op(s.matrix(), s.share(seed=1), fmod=1), "float32")
case("Pow", lambda s, t: Op(s.share(t), s.matrix(t, 1)), types="f4 f8")
case("Pow", lambda s: Op(s.matrix(), 2.0), "square")
case("Pow", lambda s: Op(s.share(), 0.3), "constant")
case("Clip", lambda s: Op(s.matrix(), 0.0, 1.0))
case("Where", lambda s, t: Op(s.matrix("?"), s.matrix(t), s.matrix(t, 1)), types="f4 i8")
case("Cast", lambda s, t: Op(s.matrix(t), to=1), "to float32 from", "f2 f8 i8 u1 ?")
case("Cast", lambda s: Op(s.matrix(), to=10), "to float16")
case("Cast", lambda s: Op(s.matrix(), to=7), "to int64")
case("BitCast", lambda s: Op(s.matrix(), to=6, opset=26))

# Reductions and normalisations
case("ReduceSum ReduceMax", lambda s, t: Op(s.matrix(t), [1]), "rows", "f4 i8")
case("ReduceSum ReduceMean ReduceMax", lambda s: Op(s.matrix(), [0]), "columns")
case("ReduceSum ReduceMean ReduceL2", lambda s: Op(s.matrix()), "all")
case("ReduceMean ReduceMin ReduceL1 ReduceL2 ReduceSumSquare", lambda s: Op(s.matrix(), [1]))
case("ReduceLogSum ReduceLogSumExp", lambda s: Op(s.share(), [1]))
case("ReduceProd", lambda s: Op(1 + s.matrix() / 100, [1]))
case("ArgMax ArgMin", lambda s: Op(s.matrix(), axis=1))
case("ArgMax", lambda s: Op(s.image(), axis=1), "channels")
case("CumSum", lambda s, t: Op(s.matrix(t), 1), types="f4 i8")
case("CumProd", lambda s: Op(1 + s.matrix() / 100, 1, opset=26))
case("Softmax", unary, types="f4 f8")
case("LogSoftmax Hardmax LpNormalization", unary, types="f4")
case("Softmax", lambda s: Op(s.image(), axis=1), "channels")
case("LayerNormalization", lambda s: Op(s.matrix(), *map(Weight, values(2, s.n))))
case("RMSNormalization", lambda s: Op(s.matrix(), Weight(values(s.n)), opset=23))
case("BatchNormalization", lambda s: Op(s.image(), *s.per_channel(4)))
case("InstanceNormalization", lambda s: Op(s.image(), *s.per_channel(2)))
case("GroupNormalization", lambda s: Op(s.image(), *s.per_channel(2), num_groups=s.channels // 2))
case("MeanVarianceNormalization", lambda s: Op(s.image()))
case("LRN", lambda s: Op(s.image(), size=5))
case("GlobalAveragePool GlobalMaxPool GlobalLpPool", lambda s: Op(s.image()))

# Movement
case("Reshape", lambda s: Op(s.matrix(), [-1, 4]))
case("Flatten Shape Size", lambda s: Op(s.image()))
case("Squeeze Unsqueeze", lambda s: Op(s.image(), [0]))
case("Transpose", unary, types="f4 f2 i8 u1")
case("Transpose", lambda s: Op(s.image(), perm=[0, 2, 3, 1]), "to channels last")
case("Transpose", lambda s: Op(s.tokens(), perm=[0, 2, 1, 3]), "heads")
case("Concat", lambda s: Op(s.matrix(), s.matrix(seed=1), axis=1))
case("Split", lambda s: Op(s.matrix(), axis=1, num_outputs=2, outputs=2))
case("Slice", lambda s: Op(s.matrix(), [1, 1], [-1, -1]))
case("Slice", lambda s: Op(s.matrix(), [0], [s.n], [1], [2]), "strided")
case("Expand", lambda s: Op(values(s.n, 1), [s.n, s.n]))
case("Tile", lambda s: Op(values(s.n // 2, s.n // 2), [2, 2]))
for _mode in ("constant", "reflect", "wrap"):
    case("Pad", lambda s, mode=_mode: Op(s.image(), [0, 0, 1, 1] * 2, mode=mode), _mode)
case("DepthToSpace SpaceToDepth", lambda s: Op(s.image(), blocksize=2))
case("Trilu EyeLike", unary, types="f4")
case("ReverseSequence", lambda s: Op(values(s.side, s.side, s.channels), np.arange(s.side) + 1))
case("ConstantOfShape", lambda s: Op(np.array([s.n, s.n])))
case("Range", lambda s, t: Op(*(np.array(n, t) for n in (0, s.n**2, 1))), types="f4 i8")
case("OneHot", lambda s: Op(s.indices(s.n), s.n, [0.0, 1.0]))
case("RandomNormalLike RandomUniformLike", unary, types="f4")
case("RandomNormal RandomUniform", lambda s: Op(shape=[s.n, s.n]))
case("Multinomial", lambda s: Op(s.matrix(), sample_size=4))

# Indexing
case("Gather", lambda s: Op(Weight(s.matrix()), s.indices(s.n)), "rows")
case("Gather", lambda s: Op(s.matrix(), s.indices(s.n), axis=1), "columns")
case("GatherElements", lambda s: Op(s.matrix(), s.indices(s.n, s.n), axis=1))
case("GatherND", lambda s: Op(s.matrix(), s.indices(s.n, 1)), "rows")
case("GatherND", lambda s: Op(s.matrix(), s.indices(s.n**2 // 4, 2)), "elements")
case("ScatterND", lambda s: Op(s.matrix(), np.arange(0, s.n, 2)[:, None], s.share()[::2].copy()))
case(
    "ScatterND",
    lambda s: Op(s.matrix(), s.indices(s.n**2 // 4, 2), values(s.n**2 // 4), reduction="max"),
    "max of elements",
)
case("ScatterElements", lambda s: Op(s.matrix(), s.matrix().argsort(), s.share(), axis=1))
case(
    "ScatterElements",
    lambda s: Op(s.matrix(), s.indices(s.n, s.n), s.share(), reduction="add"),
    "add",
)
case("TensorScatter", lambda s: Op(s.tokens(), s.tokens()[:, :, :1].copy(), [3], opset=24))
case("TopK", lambda s: Op(s.matrix(), [5], outputs=2), "5 of each row")
case("TopK", lambda s: Op(values(1, s.n**2 // 8), [s.n // 4], outputs=2), "of one row")
case("TopK", lambda s: Op(values(s.n // 8, s.n), [s.n], outputs=2), "as a sort")
case("NonZero", unary, types="?")
case("Compress", lambda s: Op(s.matrix(), values(s.n, dtype="?"), axis=0))
case("Unique", lambda s: Op(s.indices(s.n**2 // 16), outputs=4))

# Rows far shorter than a vector, as of points and boxes, and single long rows
case("Add", lambda s: Op(s.narrow(3), Weight(values(3))), "narrow")
case("Mul", lambda s: Op(s.narrow(), s.narrow(1)), "narrow")
case("Softmax", lambda s: Op(s.narrow()), "narrow")
case("ReduceSum ReduceMax", lambda s: Op(s.narrow(), [1]), "narrow rows")
case("ReduceSum", lambda s: Op(s.narrow(), [0]), "narrow columns")
case("ArgMax", lambda s: Op(s.narrow(), axis=1), "narrow")
case("Concat", lambda s: Op(s.narrow(2), s.narrow(2, 1), axis=1), "narrow")
case("Slice", lambda s: Op(s.narrow(), [0], [2], [1]), "narrow")
case("Gather", lambda s: Op(s.narrow(), [2, 0], axis=1), "narrow")
case("Transpose", lambda s: Op(s.narrow(3)), "narrow")
case("Expand", lambda s: Op(s.narrow(1), [1, 4]), "narrow")
case("MatMul", lambda s: Op(s.narrow(), Weight(values(4, 4))), "narrow")
case("Softmax ReduceSum ArgMax", lambda s: Op(values(s.n**2)), "long")
case("CumSum", lambda s: Op(values(s.n**2), 0), "long")

# Products
case("MatMul", lambda s: Op(values(s.n // 4, s.n), Weight(s.matrix())), "by weights")
case("MatMul", lambda s, t: Op(values(s.n // 4, s.n, dtype=t), s.matrix(t)), types="f4 f8")
case("Gemm", lambda s: Op(values(s.n // 4, s.n), Weight(s.matrix()), Weight(values(s.n)), transB=1))
case("Einsum", lambda s: Op(s.tokens(), s.tokens(1), equation="bhid,bhjd->bhij"), "product")
case("Einsum", lambda s: Op(s.matrix(), s.share(), equation="ij,ij->i"), "dots")
case("Det", lambda s: Op(values(s.n * 4, 4, 4)))
case("Attention", lambda s: Op(s.tokens(), s.tokens(1), s.tokens(2), is_causal=1, opset=23))
case(
    "RotaryEmbedding",
    lambda s: Op(s.tokens(), *map(Weight, values(2, s.n, 32)), s.indices(1, s.n // 4), opset=23),
)


def recurrent(gates):
    def build(s):
        units = s.channels * 2
        weights = values(2, 1, gates * units, units) / np.float32(units)
        return Op(values(s.side, 4, units), *map(Weight, weights), hidden_size=units)

    return build


for _op_type, _gates in {"RNN": 1, "GRU": 3, "LSTM": 4}.items():
    case(_op_type, recurrent(_gates))

# Quantized
U8, I8 = np.uint8(120), np.int8(0)
case("QuantizeLinear", lambda s: Op(s.matrix(), 0.02, U8))
case("DequantizeLinear", lambda s: Op(s.matrix("u1"), 0.02, U8))
case("DynamicQuantizeLinear", lambda s: Op(s.matrix(), outputs=3))
case("MatMulInteger", lambda s: Op(values(s.n // 4, s.n, dtype="u1"), Weight(s.matrix("i1")), U8))
case(
    "QLinearMatMul",
    lambda s: Op(
        values(s.n // 4, s.n, dtype="u1"), 0.02, U8, Weight(s.matrix("i1")), 0.01, I8, 0.5, U8
    ),
)
case("ConvInteger", lambda s: Op(s.image("u1"), Weight(s.filters(dtype="u1")), U8, U8))
case(
    "QLinearConv",
    lambda s: Op(s.image("u1"), 0.02, U8, Weight(s.filters(dtype="i1")), 0.01, I8, 0.5, U8),
)

# Images
case("Conv", lambda s: Inner(s.image(), Weight(s.filters()), pads=[1] * 4))
case("Conv", lambda s: Inner(s.image(), Weight(s.filters(1))), "pointwise")
case("Conv", lambda s: Inner(s.image(), Weight(s.filters()[:, :1]), group=s.channels), "depthwise")
case("Conv", lambda s: Op(s.image(), s.filters(), pads=[1] * 4), "by an input")
case("ConvTranspose", lambda s: Op(s.image(), Weight(s.filters(2)), strides=[2, 2]))
case(
    "DeformConv",
    lambda s: Op(s.image(), Weight(s.filters()), values(1, 18, *[s.side - 2] * 2), opset=22),
)
case("MaxPool AveragePool LpPool", lambda s: Inner(s.image(), kernel_shape=[3, 3], strides=[2, 2]))
case("MaxPool", lambda s: Op(s.image(), kernel_shape=[2, 2], strides=[2, 2], outputs=2), "indices")
case(
    "MaxUnpool",
    lambda s: Op(
        s.image(),
        4 * np.arange(s.image().size).reshape(s.image().shape),
        kernel_shape=[2, 2],
        strides=[2, 2],
    ),
)
case("Col2Im", lambda s: Op(values(1, 4 * s.channels, (s.side - 1) ** 2), [s.side] * 2, [2, 2]))
case("Resize", lambda s: Op(s.image(), None, [1.0, 1.0, 2.0, 2.0]), "nearest, doubled")
for _mode in ("nearest", "linear", "cubic"):
    case("Resize", lambda s, mode=_mode: Op(s.image(), None, [1, 1, 1.5, 1.5], mode=mode), _mode)
case(
    "Resize",
    lambda s: Op(s.image(), None, [1, 1, 0.5, 0.5], mode="linear", antialias=1),
    "antialiased",
)
case("GridSample", lambda s: Op(s.image(), np.tanh(values(1, s.side, s.side, 2))))
case("AffineGrid", lambda s: Op(values(4, 2, 3), [4, 1, s.n // 4, s.n // 4]))


def boxes(s, count):
    corners = abs(values(count, 2)) * s.side / 4
    return np.hstack([corners, corners + 1 + abs(values(count, 2, seed=1)) * s.side / 8])


case(
    "RoiAlign",
    lambda s: Op(
        s.image(),
        boxes(s, s.side),
        np.zeros(s.side, "i8"),
        output_height=7,
        output_width=7,
        sampling_ratio=2,
    ),
)
case(
    "MaxRoiPool",
    lambda s: Op(s.image(), np.pad(boxes(s, s.side), [(0, 0), (1, 0)]), pooled_shape=[7, 7]),
)
case(
    "NonMaxSuppression",
    lambda s: Op(boxes(s, 4 * s.n)[None], values(1, s.channels // 4, 4 * s.n), [100], [0.5], [0.5]),
)


def detections(images, classes, count, most, floor):
    """As a detector's head gives them: boxes crowd around 30 objects, and most scores are low."""

    def build(s):
        rng, length = np.random.default_rng(0), count * s.n // 1024
        owners = rng.integers(30, size=(images, length))
        objects = np.hstack([rng.uniform(0, 640, (30, 2)), rng.uniform(20, 200, (30, 2))])
        found = abs(objects[owners] + rng.normal(0, 8, (images, length, 4)))
        logits = rng.normal(-7, 1.5, (images, classes, length))
        logits += 5 * (owners[:, None] % classes == np.arange(classes)[:, None])
        scores = 1 / (1 + np.exp(-logits))
        limits = [most], [0.45], [floor]
        return Op(found.astype("f4"), scores.astype("f4"), *limits, center_point_box=1)

    return build


case("NonMaxSuppression", detections(1, 80, 8400, 100, 0.25), "of 80 classes")
case("NonMaxSuppression", detections(1, 80, 8732, 200, 0.01), "with a low threshold")
case("NonMaxSuppression", detections(1, 1, 25200, 300, 0.001), "of one class")
case("NonMaxSuppression", detections(8, 20, 8400, 100, 0.25), "of a batch")

# Signals
case("DFT", lambda s: Op(values(s.n // 4, s.n, 2)))
case("DFT", lambda s: Op(values(s.n // 4, 400, 1), onesided=1), "of 400 real values")
case("STFT", lambda s: Op(values(1, s.n * s.side, 1), 160, Weight(np.hanning(512).astype("f4"))))
case("HannWindow HammingWindow BlackmanWindow", lambda s: Op(np.array(s.n * 4)))
case("MelWeightMatrix", lambda s: Op(np.array(s.channels), s.n, 16000, 0.0, 8000.0))


# Deprecated
case("Scatter", lambda s: Op(s.matrix(), s.matrix().argsort(), s.share(), axis=1, opset=9))
case("Upsample", lambda s: Op(s.image(), [1.0, 1.0, 2.0, 2.0], opset=9))

# Not in ONNX, but in onnxruntime's default domain
case("Affine ParametricSoftplus ScaledTanh", lambda s: Op(s.matrix(), alpha=0.5, beta=2.0, opset=9))
case("Scale", lambda s: Op(s.matrix(), scale=0.5, opset=9))
case("ImageScaler", lambda s: Op(s.image(), scale=0.5, bias=[0.5] * s.channels, opset=9))
case("SimplifiedLayerNormalization", lambda s: Op(s.matrix(), Weight(values(s.n))))

"""Random forms of each op. A family is a function of a `Draw` and one of its op types."""

import numpy as np
from onnx.helper import np_dtype_to_tensor_dtype as code_of

from plugins.dml.tests.sweep.draws import BYTES, FLOATS, INTEGERS, MOVABLE, NUMBERS
from plugins.dml.tests.sweep.judge import Case, single
from tests.models import node

FORMS = {}
COUNT = (2000,)
FUNCTION = {"rtol": 3e-5}
SUM = {"rtol": 2e-5, "is_sum": True}
MICROSOFT = {"domain": "com.microsoft"}
LEAST, MOST = np.iinfo(np.int64).min, np.iinfo(np.int64).max


def family(op_types):
    def register(function):
        FORMS[function.__name__] = function, op_types.split()
        return function

    return register


@family("""Acos Acosh Asin Asinh Atan Atanh Cos Cosh Erf Exp Expm1 Log Log1p Sin Sinh Tan Tanh
    Sigmoid Softplus Softsign Mish Gelu FastGelu HardSwish Swish""")
def functions(d, op_type):
    x, attributes = d.anything(COUNT, d.pick(*FLOATS)), {}
    if op_type == "FastGelu":
        op_type, attributes = "Gelu", {"approximate": "tanh"}
    # These add a number near -1 to 1, on the CPU too.
    floor = np.minimum(abs(x), 6) / 4 if op_type in ("Gelu", "HardSwish") else 0
    if op_type in ("Mish", "Swish"):  # a factor may be subnormal
        floor = 1e-30
    if op_type == "Swish" and x.dtype == np.float16:  # ONNX's function rounds the factor
        floor = 1e-3
    opset = {"Swish": 24, "Expm1": 29, "Log1p": 29}.get(op_type, 21)
    return single(op_type, attributes, x=x, floor=floor, opset=opset, **FUNCTION)


@family("Celu Elu HardSigmoid LeakyRelu Selu Shrink ThresholdedRelu")
def activations(d, op_type):
    names = {"HardSigmoid": "alpha beta", "Selu": "alpha gamma", "Shrink": "bias lambd"}
    attributes = {n: d.pick(0.25, 1.0, 3.5, -0.5) for n in names.get(op_type, "alpha").split()}
    x = d.anything(COUNT, np.float32 if op_type == "Celu" else d.pick(*FLOATS))
    return single(op_type, attributes, x=x, floor=op_type == "HardSigmoid", **FUNCTION)


@family("Abs Neg Relu Sign Ceil Floor Round Sqrt Reciprocal IsNaN IsInf BitwiseNot Not")
def exact_functions(d, op_type):
    types = {"BitwiseNot": INTEGERS, "Not": [np.bool_]}
    types |= dict.fromkeys(("Abs", "Neg", "Relu", "Sign"), (*FLOATS, np.int32, np.int8))
    flags = ["detect_negative", "detect_positive"] * (op_type == "IsInf")
    x = d.anything(COUNT, d.pick(*types.get(op_type, FLOATS)))
    return single(op_type, {name: d.flag() for name in flags}, x=x)


@family("""Add Sub Mul Div Mod Max Min PRelu Equal Less LessOrEqual Greater GreaterOrEqual BitShift
    BitwiseAnd BitwiseOr BitwiseXor And Or Xor""")
def exact_arithmetic(d, op_type):
    types = INTEGERS if op_type.startswith("Bitwise") else NUMBERS
    if op_type.startswith(("Add", "Sub", "Equal", "Less", "Greater")):
        types = (*NUMBERS, np.int64, np.int64)
    others = {"BitShift": [np.uint8], "PRelu": (*FLOATS, np.int32)}
    dtype = d.pick(
        *{**others, **dict.fromkeys(("And", "Or", "Xor"), (np.bool_,))}.get(op_type, types)
    )
    attributes = {
        "Mod": {"fmod": 1 if dtype in FLOATS else d.flag()},
        "BitShift": {"direction": d.pick("LEFT", "RIGHT")},
    }.get(op_type)
    a, b = d.anything(COUNT, dtype), d.anything(d.pick(COUNT, COUNT, (), (1,)), dtype)
    return single(op_type, attributes, constants=d.pick("", "b"), a=a, b=b)


@family("Sum Mean Max Clip Where")
def several_operands(d, op_type):
    if op_type in ("Sum", "Mean"):
        dtype = d.pick(*FLOATS)
        terms = {f"x{n}": d.terms((200,), dtype) for n in range(d.integer(1, 5))}
        return single(op_type, **terms, **SUM)
    dtype = d.pick(*MOVABLE) if op_type == "Where" else d.pick(*NUMBERS)
    first = d.anything(COUNT, np.bool_ if op_type == "Where" else dtype)
    a, b = (d.anything(() if op_type == "Clip" else d.pick(COUNT, ()), dtype) for _ in "ab")
    if op_type == "Clip":
        a, b = d.pick((a, b), (a, b), (None, b), (a, None))
    return single(op_type, constants=d.pick("", "a", "ab"), x=first, a=a, b=b)


@family("Pow")
def powers(d, op_type):
    base = d.pick(*FLOATS, np.int32)
    x, dtype = d.anything(COUNT, base), d.pick(base, base, np.float32, np.int32, np.int64)
    usual = np.array(d.pick(2, 3, 0, 1, -1, -2, 0.5, -0.5, 1.5, 70)).astype(dtype)
    exponent = d.pick(usual, d.anything(COUNT, dtype))
    if base == np.int32 and dtype == np.float32:  # a float past the range has no integer
        x, exponent = x % 200, np.clip(np.nan_to_num(exponent), 0, 4)
    elif base != np.int32 and dtype not in FLOATS:  # the CPU rounds it to the base's type
        exponent = exponent.astype(np.int8).astype(dtype)
    if base in FLOATS and exponent.size == 1 and abs(exponent) == 0.5:  # a root, or a power?
        x[x == -np.inf] = -1
    limits = FUNCTION if base in FLOATS else {}
    return single(op_type, constants=d.pick("", "e"), x=x, e=exponent, **limits)


@family("Cast")
def casts(d, op_type):
    x, to = d.anything(COUNT, d.pick(*MOVABLE)), np.dtype(d.pick(*MOVABLE))
    if x.dtype.kind == "f" and to.kind in "iu":  # ONNX leaves the rest undefined
        wide = x.astype(np.float64)
        x = np.where((wide >= np.iinfo(to).min) & (wide < np.iinfo(to).max), x, 1)
    return single(op_type, {"to": code_of(to)}, x=x)


@family("Floor Ceil Cast")
def whole_quotients(d, op_type):
    b = d.rng.integers(1, 4000, COUNT).astype(np.float32)
    a = b * d.rng.integers(-4000, 4000, COUNT).astype(np.float32)
    nodes = [
        node("Div", "a b", "q"),
        node(op_type, "q", "y", **({"to": 7} if op_type == "Cast" else {})),
    ]
    return Case(nodes, {"a": a, "b": b}, d.pick("", "b"))


def _rows(d):
    """A shape and an axis, which is sometimes long."""
    shape = d.shape()
    axis = d.axis(len(shape))
    if not d.integer(0, 3):
        shape = [min(size, 2) for size in shape]
        shape[axis] = d.pick(33, 1000, 8000, 20001)
    return shape, axis


@family("""ReduceSum ReduceMean ReduceL1 ReduceL2 ReduceSumSquare ReduceProd ReduceMax ReduceMin
    ReduceLogSum ReduceLogSumExp""")
def reductions(d, op_type):
    (shape, axis), is_extreme = _rows(d), op_type in ("ReduceMax", "ReduceMin")
    has_integers = "Log" not in op_type and op_type != "ReduceL2"
    dtype = d.pick(*NUMBERS) if is_extreme else d.pick(*FLOATS, *[np.int32] * has_integers)
    x = d.anything(shape, dtype) if is_extreme and d.flag() else d.terms(shape, dtype)
    limits = SUM if dtype in FLOATS and not is_extreme else {}
    if "Log" in op_type:
        x, limits = abs(x) if op_type == "ReduceLogSum" else x, {**FUNCTION, "floor": 1}
    elif op_type == "ReduceProd" and dtype in FLOATS:  # or the order decides what overflows
        x = np.where(np.isfinite(x), d.rng.normal(1, 1 / x.size, shape), x).astype(dtype)
        limits = {"rtol": 1e-4}
    axes = np.array(d.pick([axis], [], list({axis % len(shape), 0})), np.int64)
    attributes = {"keepdims": d.flag(), "noop_with_empty_axes": d.flag()}
    return single(op_type, attributes, constants=["axes"], x=x, axes=axes, **limits)


@family("ArgMax ArgMin Hardmax Softmax LogSoftmax CumSum CumProd")
def along_an_axis(d, op_type):
    shape, axis = _rows(d)
    dtype = d.pick(*NUMBERS) if op_type.startswith("Arg") else d.pick(*FLOATS)
    x, attributes = d.pick(d.terms, d.anything)(shape, dtype), {"axis": axis}
    if op_type.startswith("Cum"):
        x = d.terms(shape, d.pick(dtype, np.int32))
        limits = SUM if x.dtype.kind == "f" else {}
        if op_type == "CumProd" and limits:
            x, limits = d.rng.normal(1, 1 / x.size, shape).astype(dtype), {"rtol": 1e-4}
        attributes = {"exclusive": d.flag(), "reverse": d.flag()}
        return single(op_type, attributes, constants="a", x=x, a=axis, opset=26, **limits)
    if op_type.startswith("Arg"):
        attributes |= {"keepdims": d.flag(), "select_last_index": d.flag()}
    return single(op_type, attributes, x=x, **(FUNCTION if "Soft" in op_type else {}))


@family("""LayerNormalization RMSNormalization InstanceNormalization GroupNormalization
    BatchNormalization LpNormalization LRN""")
def normalizations(d, op_type):
    shape = [d.integer(1, 2), d.pick(2, 6), d.pick(1, 3, 7), d.pick(1, 5, 64, 3000)]
    dtype, limits = d.pick(*FLOATS), {"rtol": 1e-4, "floor": 1}
    x, attributes = d.terms(shape, dtype), {"epsilon": d.pick(1e-5, 1e-12, 0.1)}
    if op_type == "LpNormalization":
        return single(op_type, {"axis": d.axis(4), "p": d.pick(1, 2)}, x=x, **FUNCTION)
    if op_type == "LRN":
        attributes = {
            "size": d.integer(1, 7),
            "alpha": d.pick(1e-4, 1.0),
            "beta": d.pick(0.75, 2.0),
        }
        return single(op_type, attributes, x=x, floor=1e-15, **FUNCTION)
    axis = d.pick(-1, 2, 1)
    is_layer = op_type in ("LayerNormalization", "RMSNormalization")
    scale, bias = d.rng.uniform(-1, 1, (2, *(shape[axis:] if is_layer else shape[1:2])))
    operands, outputs = {"s": scale.astype(dtype), "b": bias.astype(dtype)}, ["y"]
    attributes |= {"axis": axis} if is_layer else {}
    if op_type == "RMSNormalization":
        operands, limits = {"s": operands["s"]}, {**FUNCTION, "opset": 23}
    elif op_type == "LayerNormalization" and d.flag():
        outputs += ["mean", "inverse"]
    elif op_type == "GroupNormalization":
        attributes["num_groups"] = d.pick(1, 2)
    elif op_type == "BatchNormalization":
        kind, attributes["training_mode"] = d.pick(dtype, np.float32), d.flag()
        spread = d.pick(1, 1e-3, 200 if kind == np.float16 else 1e4) * d.rng.uniform(
            0.5, 1, shape[1]
        )
        operands |= {"mean": (spread * bias).astype(kind), "variance": (spread**2).astype(kind)}
        outputs += ["new_mean", "new_variance"] * attributes["training_mode"]
    return single(
        op_type, attributes, constants=d.pick("", "sb"), outputs=outputs, x=x, **operands, **limits
    )


@family("RMS Layer Softplus")
def spelled_out_in_float16(d, name):
    """The squares and the exponentials do not fit the type, and the results do."""
    x = (d.rng.standard_normal((3, d.pick(8, 500))) * d.pick(1e-3, 1, 5000)).astype(np.float16)
    arrays = {
        "two": np.float16(2),
        "one": np.float16(1),
        "e": np.float16(1e-5),
        "a": np.array([-1]),
    }
    nodes = [
        d.pick(node("Pow", "c two", "squares"), node("Mul", "c c", "squares")),
        node("ReduceMean", "squares a", "variance"),
        node("Add", "variance e", "shifted"),
        node("Sqrt", "shifted", "deviation"),
        node("Div", "c deviation", "y"),
    ]
    if name == "Layer":
        nodes[:0] = node("ReduceMean", "x a", "mean"), node("Sub", "x mean", "c")
    elif name == "RMS":
        nodes[:0] = [node("Identity", "x", "c")]
    else:
        x = np.clip(x, -80, 80)
        nodes = [node("Exp", "x", "p"), node("Add", "p one", "s"), node("Log", "s", "y")]
    return Case(nodes, {"x": x, **arrays}, tuple(arrays), rtol=1e-4, floor=1)


@family("scores length pooled")
def large_on_the_way_in_float16(d, name):
    x = (d.rng.standard_normal((2, 3, 64)) * d.pick(1, 50 if name == "scores" else 5000)).astype(
        np.float16
    )
    arrays = {"eight": np.float16(8), "eighth": np.float16(0.125), "a": np.array([-1])}
    nodes = {
        "scores": [
            node("Transpose", "x", "keys", perm=[0, 2, 1]),
            node("MatMul", "x keys", "s"),
            d.pick(node("Div", "s eight", "y"), node("Mul", "eighth s", "y")),
        ],
        "length": [node("ReduceL2", "x a", "n"), node("Div", "x n", "y")],
        "pooled": [
            node("Mul", "x x", "s"),
            node("GlobalAveragePool", "s", "m"),
            node("Sqrt", "m", "y"),
        ],
    }[name]
    return Case(nodes, {"x": x, **arrays}, tuple(arrays), rtol=1e-4, floor=1)


@family("""Attention MultiHeadAttention SkipLayerNormalization SkipSimplifiedLayerNormalization
    BiasGelu QuickGelu MeanVarianceNormalization DynamicQuantizeMatMul MatMulIntegerToFloat""")
def decomposed(d, op_type):
    dtype, limits = d.pick(*FLOATS), {"rtol": 1e-4, "floor": 1}
    x, other, third = (d.rng.standard_normal((2, 5, 16)).astype(dtype) for _ in "abc")
    row = d.rng.uniform(-1, 1, 16).astype(dtype)
    if op_type == "Attention":
        fill = d.pick(np.finfo(dtype).min, -np.inf)
        mask = d.pick(None, np.tri(5, dtype=bool), np.triu(np.full((5, 5), fill, dtype), 1))
        attributes = {"q_num_heads": 2, "kv_num_heads": 2, "is_causal": d.flag()}
        return single(
            op_type, attributes, x=x, k=other, v=third, m=mask, opset=23, rtol=1e-4, floor=4
        )
    if op_type == "MultiHeadAttention":
        attributes = {"num_heads": 2, "unidirectional": d.flag(), **MICROSOFT}
        return single(op_type, attributes, x=x, k=other, v=third, rtol=1e-4, floor=4)
    x = x * dtype(d.pick(1, 3000))
    if op_type == "MeanVarianceNormalization":
        return single(op_type, {"axes": [0, 2]}, x=x, **limits)
    if "MatMul" in op_type:
        w, (ws, wz) = d.anything((900, 6), np.int8), d.encoding(np.int8, d.pick((), (6,)))
        operands = {"x": d.terms((3, 900), np.float32, finite=True), "w": w, "ws": ws, "wz": wz}
        if op_type == "MatMulIntegerToFloat":
            x, (xs, xz) = d.anything((3, 900), np.uint8), d.encoding(np.uint8)
            operands = {"x": x, "w": w, "xs": xs, "ws": ws, "xz": xz, "wz": wz}
        return single(op_type, MICROSOFT, tuple(operands)[1:], **operands, rtol=1e-6, is_wide=False)
    operands = {"BiasGelu": {"b": row}, "QuickGelu": {}}.get(op_type, {"skip": other, "g": row})
    return single(op_type, MICROSOFT, x=x, **operands, **limits)


@family("Range ConstantOfShape")
def generators(d, op_type):
    dtype = d.pick(np.float32, np.int32, np.int64)
    if op_type == "ConstantOfShape":
        return single(op_type, {"value": d.anything((1,), d.pick(*MOVABLE))}, sizes=[300, 70])
    start, step = (
        d.pick(0, -7, 1 << 20, np.iinfo(dtype).max // 2 if dtype != np.float32 else 0.1),
        d.pick(1, -3),
    )
    bounds = np.array([start, start + step * d.pick(5, 30000), step], dtype)
    return single(op_type, **dict(zip("abc", bounds, strict=True)))


@family("MatMul Gemm")
def products(d, op_type):
    dtype, depth = d.pick(*FLOATS), d.pick(1, 3, 16, 70, 70, 30001)
    rows, columns = (d.pick(1, 3, 8, 37) for _ in "ab")
    if op_type == "MatMul":
        batches = d.pick(((), ()), ((2,), ()), ((), (2,)), ((2, 1), (2,)))
        a = d.terms(d.pick((*batches[0], rows, depth), (depth,)), dtype)
        b = d.terms(d.pick((*batches[1], depth, columns), (depth,)), dtype)
        return single(op_type, constants=d.pick("", "a", "b"), a=a, b=b, **SUM)
    flags = {"transA": d.flag(), "transB": d.flag()}
    a = d.terms((rows, depth)[:: -1 if flags["transA"] else 1], dtype)
    b = d.terms((depth, columns)[:: -1 if flags["transB"] else 1], dtype)
    c = d.pick(None, d.terms(d.pick((), (columns,), (rows, 1), (rows, columns)), dtype, True))
    attributes = {**flags, "alpha": d.pick(1.0, 0.001), "beta": d.pick(1.0, 0.0, 2.5)}
    return single(op_type, attributes, constants=d.pick("", "bc"), a=a, b=b, c=c, **SUM)


def _convolution(d, transposed=False):
    """The shapes of the input and the filter, the count of output channels, and the attributes."""
    rank, group = d.pick(1, 2, 2, 3), d.pick(1, 1, 2, 5)
    kernel, attributes = d.windows(rank, least_pad=-4 * transposed)
    depth, filters = (d.pick(1, 1, 2, 4, 9, 33 if group == 1 else 3) for _ in "ab")
    sizes = d.integers(1, 9, rank)
    if transposed and d.flag():
        attributes["output_padding"] = [d.integer(0, s - 1) for s in attributes["strides"]]
    if transposed and not d.integer(0, 4):
        attributes.pop("pads", None)
        strided = zip(sizes, attributes["strides"], strict=True)
        attributes["output_shape"] = [size * s + d.integer(0, 2) for size, s in strided]
    leading = (group * depth, filters) if transposed else (group * filters, depth)
    shapes = (d.integer(1, 2), group * depth, *sizes), (*leading, *kernel)
    return *shapes, group * filters, {**attributes, "group": group}


@family("Conv ConvTranspose")
def convolutions(d, op_type):
    x, w, channels, attributes = _convolution(d, op_type == "ConvTranspose")
    dtype = d.pick(*FLOATS)
    # Whether an infinite weight meets the zeros of the padding is not defined.
    x, w = d.terms(x, dtype), d.terms(w, dtype, finite=True)
    b = d.pick(None, d.terms((channels,), dtype))
    return single(op_type, attributes, constants=d.pick("", "wb"), x=x, w=w, b=b, **SUM)


@family("MaxPool AveragePool LpPool GlobalMaxPool GlobalAveragePool GlobalLpPool")
def pools(d, op_type):
    rank, is_max = d.pick(1, 2, 2, 3), "Max" in op_type
    kernel, attributes = d.windows(rank)
    shape = [d.integer(1, 2), d.pick(1, 3, 4), *d.integers(1, 9, rank)]
    if not d.integer(0, 7):
        shape[1:], kernel, attributes = [2, 20003], [20000], {}
    attributes |= {"kernel_shape": kernel, "ceil_mode": d.flag()}
    dtype, outputs = d.pick(*FLOATS, *BYTES * (op_type == "MaxPool")), ["y"]
    if op_type == "AveragePool":
        attributes["count_include_pad"] = d.flag()
    elif op_type == "MaxPool" and d.flag():
        attributes["storage_order"], outputs = d.flag(), ["y", "indices"]
    attributes = {} if "Global" in op_type else attributes
    attributes |= {"p": d.pick(1, 2, 3)} if "Lp" in op_type else {}
    x = d.pick(d.anything, d.terms)(shape, dtype) if is_max else d.terms(shape, dtype)
    return single(op_type, attributes, outputs=outputs, x=x, **({} if is_max else SUM))


@family("nearest linear cubic")
def resizing(d, mode):
    shape = [1, d.pick(1, 4), d.pick(1, 2, 5, 6, 20), d.pick(1, 3, 7, 14, 20)]
    centred = "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel"
    transformation = d.pick(*centred, "align_corners", "asymmetric", "tf_crop_and_resize")
    attributes = {"mode": mode, "coordinate_transformation_mode": transformation, "axes": [2, 3]}
    roi = scales = sizes = None
    if transformation == "tf_crop_and_resize":
        roi = d.rng.choice(np.float32([-0.25, 0, 0.25, 0.5, 1, 1.25]), 4)
        attributes["extrapolation_value"] = 7.0
    if d.flag():
        scales = np.float32([d.pick(0.3, 0.5, 0.6, 1, 1.1, 1.5, 2, 3) for _ in "hw"])
    else:
        sizes = np.array([d.pick(1, 2, 3, 6, 10, 12, 21) for _ in "hw"])
        attributes["keep_aspect_ratio_policy"] = d.pick(
            "stretch", "stretch", "not_larger", "not_smaller"
        )
    if mode == "nearest":
        attributes["nearest_mode"] = d.pick(
            "round_prefer_floor", "round_prefer_ceil", "floor", "ceil"
        )
        x, limits = d.anything(shape, d.pick(*MOVABLE)), {}
    else:
        attributes |= {"antialias": d.pick(0, 0, 1), "exclude_outside": d.flag()}
        x = d.terms(shape, d.pick(*FLOATS), finite=True)
        limits = {"rtol": 1e-5, "floor": float(abs(x).max())}  # as positions are float32
    operands = {"x": x, "roi": roi, "scales": scales, "sizes": sizes}
    return single("Resize", attributes, constants=("roi", "scales", "sizes"), **operands, **limits)


@family("Pad Slice Concat Split Tile Expand Transpose Trilu DepthToSpace SpaceToDepth")
def moves(d, op_type):
    shape, dtype = d.shape(2, 5), d.pick(*MOVABLE)
    rank, axis = len(shape), d.axis(len(shape))
    attributes, operands, outputs = {}, {}, ["y"]
    match op_type:
        case "Pad":
            attributes = {"mode": d.pick("constant", "edge", "reflect", "wrap")}
            operands = {"pads": d.integers(-2, 9, 2), "value": d.anything((), dtype), "a": [axis]}
        case "Slice":
            start, end = (d.pick(d.integer(-9, 9), LEAST, MOST, 1 << 32) for _ in "ab")
            step = d.pick(1, 2, -1, -3, MOST, LEAST + 1)
            operands = {"start": [start], "end": [end], "a": [axis], "step": [step]}
        case "Concat":
            sizes = [[*shape[:axis], n, *shape[axis:][1:]] for n in d.integers(0, 5, 3)]
            attributes = {"axis": axis}
            operands = {f"x{n}": d.anything(part, dtype) for n, part in enumerate(sizes)}
        case "Split":
            first, outputs = d.integer(0, shape[axis]), ["y", "z"]
            attributes, operands = {"axis": axis}, {"split": [first, shape[axis] - first]}
        case "Tile":
            operands = {"repeats": d.integers(0 if d.flag() else 1, 2, rank)}
        case "Expand":
            operands = {"sizes": [2, *(d.pick(1, 3) if size == 1 else 1 for size in shape)]}
        case "Transpose":
            attributes = {"perm": d.rng.permutation(rank).tolist()}
        case "Trilu":
            attributes, operands = {"upper": d.flag()}, {"k": d.pick(d.integer(-9, 9), LEAST, MOST)}
        case _:
            shape, attributes = [d.integer(1, 2), 36, 6, 12], {"blocksize": d.integer(1, 3)}
            attributes |= {"mode": d.pick("DCR", "CRD")} if op_type == "DepthToSpace" else {}
    x, constants = d.anything(shape, dtype), d.pick((), tuple(operands), tuple(operands))
    return single(op_type, attributes, constants=constants, outputs=outputs, x=x, **operands)


@family("Gather GatherElements GatherND MaxUnpool")
def indexing(d, op_type):
    shape, dtype = d.shape(), d.pick(*MOVABLE)
    axis = d.axis(len(shape))
    attributes, limits, sizes = {"axis": axis}, shape[axis], d.shape(0, 2)
    if op_type == "GatherElements":
        sizes = [d.integer(1, size) for size in shape]
    elif op_type == "GatherND":
        batch = d.integer(0, len(shape) - 1)
        limits = np.array(shape[batch : d.integer(batch + 1, len(shape))])
        attributes, sizes = {"batch_dims": batch}, [*shape[:batch], *sizes, len(limits)]
    kind = np.int64 if op_type == "GatherND" else d.pick(np.int32, np.int64)
    indices = np.asarray(d.rng.integers(-limits, limits, sizes), kind)
    if op_type == "MaxUnpool":
        shape, dtype, attributes = [2, 3, 4], d.pick(*FLOATS), {"kernel_shape": [2], "strides": [2]}
        indices = (d.rng.permutation(48)[:24] - 48 * d.flag()).reshape(shape)
    return single(
        op_type, attributes, constants=d.pick("", "x", "i"), x=d.anything(shape, dtype), i=indices
    )


@family("QuantizeLinear DequantizeLinear DynamicQuantizeLinear")
def quantizing(d, op_type):
    shape, dtype = [3, 10, 40], d.pick(*BYTES, *BYTES, np.int16, np.uint16)
    if op_type == "DynamicQuantizeLinear":
        return single(op_type, outputs=["y", "s", "z"], x=d.terms(shape, np.float32, finite=True))
    attributes, sizes = d.pick(
        ({}, ()), ({"axis": -2}, (10,)), ({"axis": 1, "block_size": 4}, (3, 3, 40))
    )
    (scale, zero), real = d.encoding(dtype, sizes), d.pick(*FLOATS)
    ties = d.rng.integers(-600, 600, shape) / 2 * scale.flat[0]
    x = d.mixed(shape, d.anything(shape, real), ties.astype(real))
    if op_type == "DequantizeLinear":
        x, zero = d.pick(
            *[(d.anything(shape, dtype), zero)] * 3, (d.anything(shape, np.int32), None)
        )
    constants = d.pick("", "sz", *["xsz"] * (op_type == "DequantizeLinear"))
    return single(op_type, attributes, constants=constants, x=x, s=scale.astype(real), z=zero)


@family("ConvInteger QLinearConv MatMulInteger QLinearMatMul")
def integer_products(d, op_type):
    if "Conv" in op_type:
        x, w, channels, attributes = _convolution(d)
    else:
        depth, channels, attributes = d.pick(1, 7, 64, 20000), d.pick(1, 5, 36), {}
        x, w = (*d.pick((), (2,)), d.pick(1, 3, 33), depth), (depth, channels)
    left, right = d.pick(*BYTES), d.pick(*BYTES)
    (xs, xz), (ws, wz) = d.encoding(left), d.encoding(right, d.pick((), (channels,)))
    x, w = d.anything(x, left), d.anything(w, right)
    if "Integer" in op_type:
        zeros = {"xz": d.pick(None, xz), "wz": d.pick(None, wz)}
        return single(op_type, attributes, constants=d.pick((), ("w", "wz")), x=x, w=w, **zeros)
    ys = np.float32(xs * ws.max() * 100 * np.sqrt(w.size / channels))
    operands = {"xs": xs, "xz": xz, "w": w, "ws": ws, "wz": wz, "ys": ys, "yz": d.encoding(left)[1]}
    if "Conv" in op_type and d.flag():
        operands["b"] = d.anything((channels,), np.int32) >> d.pick(1, 16)
    return single(
        op_type, attributes, constants=d.pick((), tuple(operands)), x=x, **operands, steps=1
    )


@family("Conv MatMul Add Mul AveragePool GlobalAveragePool MaxPool Transpose Sigmoid Softmax")
def between_quantizers(d, op_type):
    dtype, attributes, shapes = d.pick(*BYTES, *BYTES, np.int16, np.uint16), {}, [(2, 4, 7, 6)]
    if op_type == "Conv":
        *shapes, _, attributes = _convolution(d)
    elif op_type in ("MatMul", "Add", "Mul"):
        shapes.append((6, 9) if op_type == "MatMul" else d.pick((4, 1, 6), ()))
    elif op_type in ("AveragePool", "MaxPool"):
        kernel, attributes = d.windows(2)
        attributes |= {"kernel_shape": kernel, "ceil_mode": d.flag()}
        attributes |= {"count_include_pad": d.flag()} if op_type == "AveragePool" else {}
    nodes, arrays, names = [], {}, "xw"[: len(shapes)]
    for name, shape in zip(names, shapes, strict=True):
        axis = {"Conv": 0, "MatMul": 1}.get(op_type) if name == "w" and d.flag() else None
        arrays[name] = d.anything(shape, dtype)
        arrays[f"{name}s"], arrays[f"{name}z"] = d.encoding(
            dtype, () if axis is None else (shape[axis],)
        )
        nodes.append(
            node("DequantizeLinear", f"{name} {name}s {name}z", f"{name}d", axis=axis or 0)
        )
    arrays["ys"], arrays["yz"] = d.pick((arrays["xs"], arrays["xz"]), d.encoding(dtype))
    if op_type in ("Conv", "MatMul"):
        arrays["ys"] = np.asarray(arrays["xs"] * arrays["ws"].max() * np.iinfo(dtype).max)
    nodes.append(node(op_type, [f"{name}d" for name in names], "real", **attributes))
    nodes.append(node("QuantizeLinear", "real ys yz", "y"))
    return Case(nodes, arrays, tuple(arrays)[1:], steps=1)


@family("QLinearAdd QLinearMul QLinearAveragePool QLinearGlobalAveragePool")
def quantized_contrib(d, op_type):
    dtype, attributes = d.pick(*BYTES), {"channels_last": d.flag()}
    operands = dict(zip(("xs", "xz"), d.encoding(dtype), strict=True))
    if "Pool" not in op_type:
        attributes, operands["w"] = {}, d.anything(d.pick((5, 1, 6), ()), dtype)
        operands["ws"], operands["wz"] = d.encoding(dtype)
    elif "Global" not in op_type:
        kernel, windows = d.windows(2)
        del windows["dilations"]
        attributes |= {**windows, "kernel_shape": kernel}
        attributes |= {"ceil_mode": d.flag(), "count_include_pad": d.flag()}
        if (
            "pads" in windows
        ):  # onnxruntime, which defines this op, takes none as large as the kernel
            attributes["pads"] = np.minimum(windows["pads"], np.tile(kernel, 2) - 1).tolist()
    operands["ys"], operands["yz"] = d.encoding(dtype)
    x, attributes = d.anything((2, 5, 7, 6), dtype), attributes | MICROSOFT
    return single(op_type, attributes, constants=tuple(operands), x=x, **operands, steps=1)

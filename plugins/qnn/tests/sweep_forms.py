"""For each op, a function that draws its operands and attributes."""

import zlib

import numpy as np

from ort_core import errors
from plugins.qnn.tests.sweep import Draw, Operand, Sample

MS = {"domain": "com.microsoft"}
FORMS = {}


def form(op_types):
    def register(function):
        FORMS.update(dict.fromkeys(op_types.split(), function))
        return function

    return register


def sample(op_type, seed, is_large=False, draw_form=None):
    """Forms that are not valid, and so fail on the cpu provider, are drawn again."""
    for attempt in range(50):
        draw = Draw([seed, attempt, zlib.crc32(op_type.encode())], is_large)
        *operands, attributes = (draw_form or FORMS[op_type])(draw, op_type)
        try:
            return Sample(draw, op_type, operands, attributes)
        except (errors.Fail, errors.InvalidGraph, errors.InvalidArgument):
            continue
    raise AssertionError(f"no form of {op_type} is valid")


@form("Atan Ceil Cos Exp Floor HardSwish IsNaN Mish Round Sigmoid Sin Softplus Softsign Tanh")
def function(d, _):
    return d.data(d.shape()), {}


@form("IsInf")
def infinities(d, _):
    d.encoding, x = None, d.values(d.shape())
    x = np.where(d.random.random(x.shape) < 0.3, np.copysign(np.inf, x), x).astype(x.dtype)
    flags = {"detect_negative": d.pick(0, 1), "detect_positive": d.pick(0, 1)}
    return d.plain(x, x.dtype, False), flags


@form("Abs Neg Relu Sign")
def function_of_numbers(d, _):
    return d.numbers(d.shape()), {}


@form("Log Reciprocal Sqrt")
def function_of_positives(d, _):
    x = d.values(d.shape())
    return Operand(x if d.chance(0.15) else d.floats(abs(x) + abs(x).max() / 100)), {}


@form("Asin Tan")
def function_near_zero(d, _):
    return Operand(d.floats(np.tanh(d.values(d.shape(), 1)) * d.pick(1, 1, 1, 1.2))), {}


@form("Celu Elu Gelu HardSigmoid LeakyRelu QuickGelu Selu ThresholdedRelu")
def activation(d, op):
    attributes = {"alpha": d.pick(0.125, 0.5, 1.0, 1.75, -0.5)} | (MS if op == "QuickGelu" else {})
    if op == "Gelu":
        attributes = {"approximate": d.pick("none", "tanh")}
    return d.data(d.shape()), attributes


def broadcast(d, shape):
    return [d.pick(1, size, size) for size in shape][d.pick(0, 0, 1, 2, 9) :]


@form("Add Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean Min Mod Mul Sub Sum")
def binary(d, op):
    shape = d.shape()
    a = (d.data if op in ("Mean", "Sum") else d.numbers)(d.pick(shape, broadcast(d, shape)))
    b = d.like(a, broadcast(d, shape), d.chance())
    attributes = {"fmod": int(a.role == "data" or d.chance())} if op == "Mod" else {}
    return *((a, b) if op in ("Div", "Mod") or d.chance() else (b, a)), attributes


@form("And Not Or Xor")
def logic(d, op):
    shape = d.shape()
    flags = [d.plain(d.values(s) > 0, bool, False) for s in (shape, broadcast(d, shape))]
    return *flags[: 1 if op == "Not" else 2], {}


@form("Pow")
def power(d, _):
    x = d.data(d.shape(), 2)
    if d.chance():
        return x, d.plain(d.pick(-2, -1, -0.5, 0, 0.5, 1.5, 2, 3, 4), d.dtype), {}
    base = Operand(abs(x.array)) if d.chance(0.8) else x
    return base, d.data(broadcast(d, x.array.shape), 0, d.chance()), {}


@form("PRelu")
def parametric_relu(d, _):
    x = d.data(d.shape())
    return x, d.data(broadcast(d, x.array.shape), 0.5, d.chance(0.8)), {}


@form("Clip")
def clip(d, _):
    x = d.numbers(d.shape())
    bounds = [d.plain(d.pick(*x.array.flat), x.array.dtype, d.chance(0.8)) for _ in range(2)]
    return x, *(bound if d.chance(0.8) else None for bound in bounds), {}


@form("Where")
def where(d, _):
    shape = d.shape()
    a = d.numbers(broadcast(d, shape))
    flags = d.plain(d.values(broadcast(d, shape)) > 0, bool, d.chance(0.2))
    return flags, a, d.like(a, broadcast(d, shape), d.chance()), {}


@form("Cast")
def cast(d, _):
    d.encoding, to = None, d.pick(1, 2, 3, 4, 5, 6, 7, 9, 10)
    x = d.numbers(d.shape()).array
    if to in (2, 3, 4, 5) and x.dtype.kind == "f":  # ONNX leaves open what lies out of range
        x = abs(x).clip(0, 127)
    elif d.chance(0.3):
        x = x.astype(np.int64).astype(d.pick(bool, np.int8, np.uint8, np.int16, np.uint16))
    return d.plain(x, x.dtype, False), {"to": to}


@form("DequantizeLinear QuantizeLinear")
def quantization(d, op):
    d.encoding, dtype = None, d.pick(np.uint8, np.int8, np.uint16, np.int16)
    limits, scale = np.iinfo(dtype), d.floats(10 ** d.random.uniform(-4, 1))
    zero = d.pick(0, limits.min, d.between(limits.min, limits.max))
    x = d.random.integers(limits.min, limits.max, d.shape(), dtype, endpoint=True)
    if op == "QuantizeLinear":  # not near a tie, and with fewer steps than 16 bits tell apart
        steps = d.random.integers(-300, 300, x.shape) + d.random.choice([-0.25, 0, 0.25], x.shape)
        x = d.floats(steps * scale)
    return d.plain(x, x.dtype, False), d.plain(scale, d.dtype), d.plain(zero, dtype), {}


@form("Concat Expand Flatten Reshape Slice Split Squeeze Tile Transpose Unsqueeze")
def movement(d, op):
    x = d.numbers(d.shape(*range(1, 7)))
    shape, axis = list(x.array.shape), d.axis(x)
    match op:
        case "Concat":
            shape[axis] = d.between(1, 9)
            return x, *(d.like(x, shape, d.chance()) for _ in range(d.pick(1, 2))), {"axis": axis}
        case "Expand":
            return x, d.plain([size if size > 1 else d.between(1, 4) for size in shape]), {}
        case "Flatten":
            return x, {"axis": axis}
        case "Reshape":
            return x, d.plain(d.random.permutation(shape)), {}
        case "Slice":
            start, step = d.between(0, shape[axis] - 1), d.pick(1, 2, 3, 7, -1, -2, -5)
            bounds = start, d.pick(999 * step, start + 2 * step), axis, step
            return x, *(d.plain([number]) for number in bounds), {}
        case "Split":
            return x, {"axis": axis, "num_outputs": (count := d.pick(2, 3)), "outputs": count}
        case "Squeeze":
            return x, {}
        case "Tile":
            return x, d.plain([d.pick(1, 1, 2, 3) for _ in shape]), {}
        case "Transpose":
            return x, {"perm": d.random.permutation(len(shape)).tolist()}
    return x, d.plain([axis]), {}


@form("Pad")
def pad(d, _):
    x, mode = d.numbers(d.shape()), d.pick("constant", "constant", "edge", "reflect", "wrap")
    pads = [d.pick(0, 0, 0, 1, 2, 5, -1 * (size > 3)) for size in x.array.shape * 2]
    value = d.plain(d.pick(*x.array.flat), x.array.dtype) if d.chance() else None
    return x, d.plain(pads), value, {"mode": mode}


@form("DepthToSpace SpaceToDepth")
def blocks(d, op):
    size, (n, c, h, w) = d.pick(1, 2, 2, 3, 4), d.shape(4)
    if op == "SpaceToDepth":
        return d.numbers((n, c, h * size, w * size)), {"blocksize": size}
    return d.numbers((n, c * size**2, h, w)), {"blocksize": size, "mode": d.pick("DCR", "CRD")}


@form("Gather GatherElements ScatterElements")
def along_an_axis(d, op):
    x = d.numbers(d.shape())
    shape, axis = [d.pick(size, d.between(1, size)) for size in x.array.shape], d.axis(x)
    size = x.array.shape[axis]
    if op != "ScatterElements":
        return x, d.indices(size, d.shape(1, 2) if op == "Gather" else shape), {"axis": axis}
    whole = [size if other == axis % len(shape) else n for other, n in enumerate(shape)]
    places = d.random.random(whole).argsort(axis).take(range(shape[axis]), axis)
    return x, d.plain(places, constant=d.chance()), d.like(x, shape), {"axis": axis}


@form("OneHot")
def one_hot(d, _):
    d.encoding, depth, shape = None, d.pick(1, 2, 10, 70), d.shape(1, 2, 3)
    axis = d.between(-len(shape) - 1, len(shape))
    return d.indices(depth + 2, shape), d.plain(depth), d.numbers([2], d.chance()), {"axis": axis}


@form("GatherBlockQuantized")
def packed_rows(d, _):
    d.encoding, bits, block = None, d.pick(4, 8), d.pick(16, 32)
    rows, count = d.pick(1, 7, 300), d.between(1, 4)
    packed = d.plain(d.random.integers(0, 256, (rows, count * block * bits // 8)), np.uint8)
    scales = d.plain(d.floats(d.random.normal(0, d.pick(0.002, 0.1), (rows, count))), d.dtype)
    zeros = d.plain(d.random.integers(0, 256, (rows, -(-count * bits // 8))), np.uint8)
    attributes = {"bits": bits, "block_size": block, **MS}
    return packed, d.indices(rows, d.shape(1, 2)), scales, d.pick(zeros, None), attributes


@form("GatherND ScatterND")
def by_coordinates(d, op):
    x = d.numbers(d.shape())
    shape, depth = x.array.shape, d.between(1, x.array.ndim)
    rows = d.random.permutation(np.prod(shape[:depth]))[: d.pick(1, 3, 40)]
    places = d.plain(np.stack(np.unravel_index(rows, shape[:depth]), -1), constant=d.chance())
    if op == "GatherND":
        return x, places, {}
    updates = d.like(x, (len(rows), *shape[depth:]))
    return x, places, updates, {"reduction": d.pick("none", "none", "add", "mul", "max", "min")}


@form("ReduceL1 ReduceL2 ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum")
@form("ReduceSumSquare")
def reduction(d, op):
    shape = d.shape_or_long_rows()
    x = (d.numbers if op in ("ReduceMax", "ReduceMin", "ReduceSum") else d.data)(shape)
    axes = {d.axis(x) % len(shape) for _ in range(d.pick(1, 1, 2, 4))}
    return x, d.plain(sorted(axes)), {"keepdims": d.pick(0, 1)}


@form("ArgMax ArgMin CumSum LogSoftmax LpNormalization Softmax TopK")
def rows(d, op):
    x = (d.data if "Softmax" in op or "Lp" in op else d.numbers)(d.shape_or_long_rows())
    axis, flag = d.axis(x), d.pick(0, 1)
    match op:
        case "CumSum":
            return x, d.plain(axis), {"exclusive": flag, "reverse": d.pick(0, 1)}
        case "TopK":
            k = d.plain([d.between(1, x.array.shape[axis])])
            return x, k, {"axis": axis, "largest": flag, "outputs": 2}
        case "LpNormalization":
            return x, {"axis": axis, "p": 1 + flag}
    return x, {"axis": axis} | ({"select_last_index": flag} if "Arg" in op else {})


@form("Einsum FusedMatMul Gemm MatMul")
def product(d, op):
    m, k, n = (d.pick(1, 2, 5, 8, 32, 33, 70, 260) for _ in range(3))
    batch = [] if op == "Gemm" else [d.between(1, 3) for _ in range(d.pick(0, 1, 2, 3))]
    a, others = d.data([*batch, m, k]), d.pick([], broadcast(d, batch))
    b = d.weights([*others, k, n], len(others) + 1) if d.chance(0.7) else d.data([*others, k, n], 1)
    alpha = d.pick(1.0, 1.0, 0.01, -2.0)
    if op == "Gemm":
        c = d.weights([n], role="bias") if d.chance() else d.data(broadcast(d, [m, n]), 1)
        return a, b, c, {"alpha": alpha, "beta": d.pick(1.0, 1.0, 0.5)}
    einsum = {"equation": d.pick("...ij,...jk->...ik", "...ij,...jk->...k", "...ij,...jk->...ki")}
    return a, b, {"Einsum": einsum, "FusedMatMul": {"alpha": alpha, **MS}, "MatMul": {}}[op]


@form("MatMulNBits")
def packed_product(d, _):
    k, n, bits, block = d.pick(16, 40, 64, 260), d.pick(1, 5, 32), d.pick(4, 8), d.pick(16, 32, 128)
    count = -(-k // block)
    packed = d.random.integers(0, 256, (n, count, block * bits // 8))
    scales = d.floats(d.random.normal(0, d.pick(0.002, 0.1), (n, count)))
    zeros = d.random.integers(0, 256, (n, -(-count * bits // 8)))
    weights = d.plain(packed, np.uint8), d.plain(scales, d.dtype), d.plain(zeros, np.uint8)
    attributes = {"K": k, "N": n, "bits": bits, "block_size": block, **MS}
    return d.data([*d.shape(1, 2), k], 3), *weights[: d.pick(2, 3)], attributes


def image(d, channels):
    rank = d.pick(1, 2, 2, 2, 3)
    larger = {1: [16, 17, 24, 32, 64, 128, 200], 2: [16, 17, 24, 32], 3: []}[rank]
    sizes = [d.pick(1, 2, 3, 4, 5, 8, 9, *larger) for _ in range(rank)]
    return d.data([d.pick(1, 1, 2), channels, *sizes])


def window(d, x, most_padding):
    larger = {3: [7, 8, 11, 16], 4: [7], 5: [1]}[x.array.ndim]
    kernel = [d.pick(1, 2, 3, 3, 4, 5, *larger) for _ in x.array.shape[2:]]
    is_even = d.chance()
    if is_even:
        kernel = kernel[:1] * len(kernel)
    attributes = {
        "kernel_shape": kernel,
        "strides": [d.pick(1, 1, 1, 2, 2, 3, 4) for _ in kernel],
        "dilations": [d.pick(1, 2, 3) if d.chance(0.2) else 1 for _ in kernel],
        "pads": [d.pick(0, size // 2, d.between(0, size + most_padding)) for size in kernel * 2],
    }
    if is_even:
        attributes = {name: numbers[:1] * len(numbers) for name, numbers in attributes.items()}
    if d.chance(0.25):  # the output has the input's size, for which the library has its own ways
        spans = np.multiply(attributes["dilations"], np.subtract(kernel, 1))
        attributes |= {"strides": [1] * len(kernel), "pads": [*spans // 2, *spans - spans // 2]}
    elif d.chance(0.15):
        del attributes["pads"]
        attributes["auto_pad"] = d.pick("SAME_UPPER", "SAME_LOWER", "VALID")
    return attributes


@form("Conv ConvTranspose")
def convolution(d, op):
    group = d.pick(1, 1, 1, 2, 3, 4, 8, 32)
    inputs, outputs = (d.pick(1, 1, 2, 3, 8, *[32, 40] * (group < 3)) for _ in range(2))
    x = image(d, group * inputs)
    attributes = window(d, x, 2) | {"group": group}
    if op == "Conv":
        w = d.weights([group * outputs, inputs, *attributes["kernel_shape"]], 0)
    else:
        shape = [group * inputs, outputs, *attributes["kernel_shape"]]
        w = d.weights(shape, 1 if group == 1 else None)
        attributes["output_padding"] = [d.between(0, s - 1) for s in attributes["strides"]]
    return x, w, d.weights([group * outputs], role="bias") if d.chance() else None, attributes


def network_layer(d, op):
    """Usual windows over many channels, for which the library has the most kernels."""
    channels, rank = d.pick(2, 8, 16, 24, 32, 34, 64, 96, 130), d.pick(1, 2, 2, 2)
    sizes = [d.pick(1, 3, 4, 7, 8, 9, 14, 17, 20, 33) for _ in range(rank)]
    x, attributes = d.data([d.pick(1, 1, 2), channels, *sizes], 1), {}
    for name, choices in [("kernel_shape", (1, 2, 3, 3, 4, 5, 7)), ("strides", (1, 1, 2, 2, 3, 4))]:
        attributes[name] = [d.pick(*choices)] * rank if d.chance() else d.picks(choices, rank)
    kernel = attributes["kernel_shape"]
    attributes["pads"] = [d.pick(0, size // 2, size // 2, size - 1) for size in kernel * 2]
    if "Pool" in op:
        return x, attributes | ({"count_include_pad": d.pick(0, 1)} if "Average" in op else {})
    group = d.pick(1, 2, channels, channels, channels)
    outputs = d.pick(1, 1, 1, 2) if group == channels else d.pick(1, 4, 17, 32)
    attributes |= {"group": group, "dilations": [d.pick(1, 1, 1, 1, 2)] * rank}
    if op == "Conv":
        w = d.weights([group * outputs, channels // group, *kernel], 0)
    else:
        w = d.weights([channels, outputs, *kernel], 1 if group == 1 else None)
    return x, w, d.weights([group * outputs], role="bias"), attributes


@form("ConvInteger MatMulInteger QLinearConv QLinearMatMul")
def integer_product(d, op):
    def integers(shape, dtype, constant=True):
        limits = np.iinfo(dtype)
        return d.plain(d.random.integers(limits.min, limits.max + 1, shape), dtype, constant)

    d.encoding, attributes, count = None, {}, d.pick(1, 4, 33)
    if "Conv" in op:
        group, inputs = d.pick(1, 1, 2), d.pick(1, 3, 8)
        x, count = image(d, group * inputs), group * d.pick(1, 3, 8)
        attributes = window(d, x, 1) | {"group": group}
        shapes = x.array.shape, (count, inputs, *attributes["kernel_shape"])
    else:
        depth = d.pick(1, 5, 32, 260)
        shapes = (*d.shape(1, 2), depth), (depth, count)
    dtype, weight_type, channels = d.pick(np.uint8, np.int8), d.pick(np.uint8, np.int8), [count]
    x, w = integers(shapes[0], dtype, False), integers(shapes[1], weight_type, d.chance(0.8))
    x_zero, w_zero = integers((), dtype), integers(channels := d.pick((), channels), weight_type)
    if "Integer" in op:
        return x, w, x_zero, w_zero, attributes
    w_zero = d.plain(np.zeros(channels), weight_type) if d.chance() else w_zero
    step = 0.02 * 0.01 * 100 * np.sqrt(w.array.size / count) * d.pick(1, 3)
    x_scale, w_scale, y_scale = (
        d.plain(scale, np.float32)
        for scale in (0.02, d.random.uniform(0.005, 0.015, channels), step)
    )
    bias = [d.plain(d.random.integers(-9000, 9000, count), np.int32)] * (
        "Conv" in op and d.chance()
    )
    return x, x_scale, x_zero, w, w_scale, w_zero, y_scale, integers((), dtype), *bias, attributes


@form("AveragePool GlobalAveragePool GlobalMaxPool LpPool MaxPool")
def pool(d, op):
    x = image(d, d.pick(1, 3, 8, 33))
    if "Global" in op:
        return x, {}
    attributes = window(d, x, -1) | {"ceil_mode": d.pick(0, 1)}
    attributes |= {"p": d.pick(1, 2, 2)} if op == "LpPool" else {}
    return x, attributes | ({"count_include_pad": d.pick(0, 1)} if op == "AveragePool" else {})


@form("BatchNormalization GroupNormalization InstanceNormalization LRN")
def by_channel(d, op):
    groups = d.pick(1, 2, 4)
    x = image(d, channels := groups * d.pick(1, 3, 16))
    if op == "LRN":
        alpha, beta, bias = d.pick(1e-4, 0.5), d.pick(0.5, 0.75), d.pick(1.0, 2.0)
        return x, {"size": d.pick(1, 3, 5), "alpha": alpha, "beta": beta, "bias": bias}
    operands = [x, d.data([channels], 1, True), d.data([channels], 1, True)]
    if op == "BatchNormalization":
        variance = abs(d.values([channels])) + 0.01
        operands += [d.plain(d.values([channels]), d.dtype), d.plain(variance, d.dtype)]
    return *operands, {"num_groups": groups} if op == "GroupNormalization" else {}


@form("LayerNormalization MeanVarianceNormalization RMSNormalization")
@form("SimplifiedLayerNormalization")
def normalization(d, op):
    if op == "MeanVarianceNormalization":
        d.dtype = np.float32  # ONNX defines it by squares, which overflow float16
        return (x := d.data(d.shape())), {"axes": [d.axis(x)]}
    x = d.data(d.shape())
    axis = d.pick(-1, -1, d.axis(x))
    vectors = [d.data(x.array.shape[axis:], 1, True) for _ in range(1 + op.startswith("Layer"))]
    return x, *vectors, {"axis": axis, "epsilon": d.pick(1e-5, 1e-6, 1e-12), "opset": 23}


@form("Resize Upsample")
def resize(d, op):
    d.encoding = d.encoding if op == "Resize" else None  # Upsample is older than the quantizers
    x = image(d, d.pick(1, 3, 8, 33))
    scales = [1, 1, *(d.pick(0.3, 0.5, 1, 1.5, 2, 2, 3, 4, 8) for _ in x.array.shape[2:])]
    if d.chance():
        scales[3:] = scales[2:3] * len(scales[3:])
    if op == "Upsample":
        mode = d.pick("nearest", "linear")
        return x, d.plain(np.maximum(scales, 1), np.float32), {"mode": mode, "opset": 9}
    transformations = "half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"
    attributes = {
        "mode": d.pick("nearest", "nearest", "linear", "linear", "cubic"),
        "coordinate_transformation_mode": d.pick(*transformations, "half_pixel_symmetric"),
        "nearest_mode": d.pick("floor", "ceil", "round_prefer_floor", "round_prefer_ceil"),
    }
    if d.chance():
        return x, None, d.plain(scales, np.float32), attributes
    return x, None, None, d.plain(np.ceil(np.multiply(scales, x.array.shape))), attributes


@form("GridSample")
def grid_sample(d, _):
    n, c, h, w = d.shape(4)
    grid = d.floats(d.random.uniform(-1, 1, (n, *d.shape(2), 2)) * d.pick(1, 1.3, 4))
    attributes = {"mode": d.pick("linear", "nearest"), "align_corners": d.pick(0, 1)}
    attributes["padding_mode"] = d.pick("zeros", "border", "reflection")
    return d.data((n, c, h, w)), Operand(grid), attributes


@form("RoiAlign")
def roi_align(d, _):
    x, count, scale = d.data(d.shape(4)), d.between(1, 4), d.pick(0.25, 0.5, 1.0)
    corners = np.sort(d.random.uniform(-0.1, 1.1, (count, 2, 2)), 1) * x.array.shape[:1:-1]
    attributes = {
        "output_height": d.between(1, 4),
        "output_width": d.between(1, 4),
        "sampling_ratio": d.pick(0, 1, 2),
        "spatial_scale": scale,
        "coordinate_transformation_mode": d.pick("half_pixel", "output_half_pixel"),
    }
    images = d.plain(d.random.integers(0, len(x.array), count), constant=False)
    return x, Operand(d.floats(corners.reshape(count, 4) / scale)), images, attributes


@form("MaxRoiPool")
def max_roi_pool(d, _):
    x, count, scale = d.data(d.shape(4)), d.between(1, 4), d.pick(0.25, 0.5, 1.0)
    corners = np.sort(d.random.uniform(-0.2, 1.2, (count, 2, 2)), 1) * x.array.shape[:1:-1]
    regions = np.c_[d.random.integers(0, len(x.array), count), corners.reshape(count, 4) / scale]
    attributes = {"pooled_shape": [d.between(1, 4), d.between(1, 4)], "spatial_scale": scale}
    return x, d.plain(d.floats(regions), d.dtype), attributes


@form("STFT")
def fourier(d, _):
    length = d.pick(4, 15, 16, 64)
    signal = d.data((d.pick(1, 2), length + d.between(0, 70), 1), 3)
    taper = d.plain(d.floats(np.hanning(length)), d.dtype) if d.chance() else None
    return signal, d.plain(d.between(1, 20)), taper, d.plain(length), {"onesided": d.pick(0, 1)}


@form("Inverse")
def inverse(d, _):
    return d.data((d.between(1, 4), 2, 2)), MS


@form("GRU LSTM")
def recurrent(d, op):
    gates, size, width = 3 + (op == "LSTM"), d.pick(1, 5, 16, 33), d.pick(1, 3, 8, 40)
    direction = d.pick("forward", "reverse", "bidirectional")
    count, batch = 1 + (direction == "bidirectional"), d.between(1, 3)
    shapes = (count, gates * size, width), (count, gates * size, size), (count, 2 * gates * size)
    cell = [d.plain(d.floats(d.random.normal(0, d.pick(0.03, 0.2), s)), d.dtype) for s in shapes]
    states = [d.data((count, batch, size), 0) for _ in range(gates - 2)]
    attributes = {"direction": direction, "hidden_size": size, "outputs": gates - 1}
    attributes |= {"linear_before_reset": d.pick(0, 1)} if op == "GRU" else {}
    return d.data((d.between(1, 4), batch, width), 2), *cell, None, *states, attributes

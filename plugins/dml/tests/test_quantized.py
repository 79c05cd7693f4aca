"""Quantized ops, within one step of onnxruntime's CPU provider."""

import numpy as np
import pytest

from plugins.dml.tests.cases import NO_FALLBACK, POOLS, check_within_a_step, quantized_pool
from tests.models import check, model, node, one_op, oracle, random

MICROSOFT = {"domain": "com.microsoft"}


def quantization(scale, zero, dtype=np.uint8):
    return np.float32(scale), dtype(zero)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("channels_last", [0, 1])
@pytest.mark.parametrize("name", POOLS)
def test_pooling_matrix(name, channels_last, dtype, each_backend):
    check_within_a_step(*quantized_pool(*POOLS[name], channels_last, dtype), each_backend)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_pooling_without_zero_points(dtype, each_backend):
    """onnxruntime cannot load such a model, so it gets zeros."""
    case, with_zeros = (
        quantized_pool(*POOLS["2d-counted"], 1, dtype, (zero, zero)) for zero in (None, 0)
    )
    check_within_a_step(*case, each_backend, oracle(*with_zeros))


def test_a_window_in_the_padding_averages_to_zero(each_backend):
    nodes = [
        node("DequantizeLinear", "x scale zero", "real"),
        node("AveragePool", "real", "mean", kernel_shape=[1, 1], pads=[0, 1, 0, 0]),
        node("QuantizeLinear", "mean scale zero", "y"),
    ]
    feeds = {"x": np.array([[[[3, 200]]]], np.uint8)}
    source = model(nodes, feeds, "y", {"scale": np.float32(0.5), "zero": np.uint8(128)})
    check_within_a_step(source, feeds, each_backend, [np.array([[[[128, 3, 200]]]], np.uint8)])


def test_global_pooling_of_a_large_image(each_variant):
    check_within_a_step(*quantized_pool((1, 2, 300, 300), None, 0, np.uint8), each_variant)


@pytest.mark.parametrize(
    ("channels", "filters", "group", "kernel"),
    [(3, 8, 1, 3), (32, 40, 1, 1), (20, 36, 1, 3), (12, 12, 12, 3), (6, 10, 2, 2)],
)
def test_convolution(channels, filters, group, kernel, each_variant):
    x = random(2, channels, 7, 6, dtype=np.uint8)
    w = random(filters, channels // group, kernel, kernel, dtype=np.uint8)
    w_scale = np.linspace(0.001, 0.002, filters, dtype=np.float32)
    bias = random(filters, dtype=np.int8).astype(np.int32) * 50
    attributes = {"group": group, "pads": [kernel // 2] * 4}
    operands = x, *quantization(0.1, 120), w, w_scale, np.uint8(131), *quantization(0.2, 127), bias
    check_within_a_step(
        *one_op("QLinearConv", *operands, constant=range(1, 9), **attributes), each_variant
    )
    check(
        *one_op("ConvInteger", x, w, np.uint8(7), np.uint8(9), **attributes),
        each_variant,
        NO_FALLBACK,
    )


@pytest.mark.parametrize(("a", "b"), [((3, 40, 33), (33, 37)), ((2, 5, 8), (2, 8, 4))])
def test_matrix_products(a, b, each_variant):
    a, b = random(*a, dtype=np.int8), random(*b, dtype=np.int8)
    zeros = random(b.shape[-1], dtype=np.int8) if b.ndim == 2 else np.int8(3)
    check(*one_op("MatMulInteger", a, b, np.int8(-5), zeros), each_variant, NO_FALLBACK)
    given = [quantization(*pair, np.int8) for pair in ((0.1, -4), (0.02, 5), (2, 1))]
    case = one_op("QLinearMatMul", a, *given[0], b, *given[1], *given[2], constant=range(1, 8))
    check_within_a_step(*case, each_variant)


A, B = random(2, 6, 8, dtype=np.uint8), random(6, 1, dtype=np.uint8)
OF_A, OF_B, OF_Y = quantization(0.05, 128), quantization(0.01, 77), quantization(0.06, 120)


@pytest.mark.parametrize(
    ("op_type", "operands", "attributes"),
    [
        ("QLinearAdd", (A, *OF_A, B, *OF_B, *OF_Y), {}),
        ("QLinearAdd", (A, *OF_A, B, *OF_B, OF_Y[0]), {}),
        ("QLinearMul", (A, *OF_A, B, *OF_B, *OF_Y), {}),
        ("QLinearSigmoid", (A, *OF_A, *quantization(1 / 256, 0)), {}),
        ("QLinearLeakyRelu", (A, *OF_A, *OF_Y), {"alpha": 0.2}),
        ("QLinearSoftmax", (A, *OF_A, *quantization(1 / 256, 0)), {"axis": -1, "opset": 13}),
        ("QLinearConcat", (*OF_Y, A, *OF_A, A[:, :3], *OF_B), {"axis": 1}),
    ],
)
def test_other_qlinear_ops(op_type, operands, attributes, each_backend):
    names = ["" if array is None else f"x{index}" for index, array in enumerate(operands)]
    arrays = {name: array for name, array in zip(names, operands, strict=True) if name}
    feeds = {name: array for name, array in arrays.items() if array.ndim}
    weights = {name: array for name, array in arrays.items() if not array.ndim}
    source = model([node(op_type, names, "y", **attributes, **MICROSOFT)], feeds, "y", weights)
    check_within_a_step(source, feeds, each_backend)


@pytest.mark.parametrize("bias_scale", [0.05 * 0.002, 0.01])
def test_a_qdq_network_with_free_sizes(bias_scale, each_backend):
    """With the second scale for its bias, the convolution has to run on floats."""

    def requantized(name):
        return [
            node("QuantizeLinear", f"{name} s z", f"{name}q"),
            node("DequantizeLinear", f"{name}q s z", f"{name}d"),
        ]

    nodes = [
        node("DequantizeLinear", "x s z", "xd"),
        node("DequantizeLinear", "w ws", "wd", axis=0),
        node("DequantizeLinear", "b bs", "bd", axis=0),
        node("Conv", "xd wd bd", "c", pads=[1] * 4),
        *requantized("c"),
        node("MaxPool", "cd", "m", kernel_shape=[1, 1]),
        *requantized("m"),
        node("Add", "md xd", "a"),
        *requantized("a"),
        node("AveragePool", "ad", "p", kernel_shape=[2, 2]),
        node("QuantizeLinear", "p s z", "y"),
    ]
    weights = {
        "s": np.float32(0.05),
        "z": np.uint8(128),
        "w": random(8, 8, 3, 3, dtype=np.int8) // 4,
        "ws": np.full(8, 0.002, np.float32),
        "b": random(8, dtype=np.int8).astype(np.int32),
        "bs": np.full(8, bias_scale, np.float32),
    }
    source = model(nodes, {"x": (np.uint8, ["n", 8, "h", "w"])}, "y", weights)
    check_within_a_step(source, {"x": random(2, 8, 5, 6, dtype=np.uint8)}, each_backend)

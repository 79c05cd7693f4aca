"""Fusions and the layout pass: which QNN ops a model becomes, and that its results stay right."""

import ml_dtypes
import numpy as np
import pytest

from plugins.qnn.tests.sessions import qnn_ops, qnn_session
from tests.models import assert_same, model, node, oracle, random

X, IMAGE = random(2, 3, 8), random(1, 8, 6, 6)
QUANTIZATION = {
    "s": np.float32(0.03),
    "z": np.uint8(120),
    "s2": np.float32(0.02),
    "z2": np.uint8(99),
}


@pytest.fixture
def lowered(monkeypatch):
    def lower(nodes, x, constants, opset=21, **arguments):
        floats = {k: np.float32(v) if isinstance(v, float) else v for k, v in constants.items()}
        source = model(nodes, {"x": x}, "y", floats, opset=opset)
        return qnn_ops(source, monkeypatch, {"x": x}, **arguments)

    return lower


def types(ops):
    return [op.type for op in ops if op.type != "Reshape"]


def requantized(source, result, suffix=""):
    return [
        node("QuantizeLinear", f"{source} s{suffix} z{suffix}", f"{result}_q"),
        node("DequantizeLinear", f"{result}_q s{suffix} z{suffix}", result),
    ]


@pytest.mark.parametrize("opset", [11, 21])
@pytest.mark.parametrize("axis", [-1, 1])
@pytest.mark.parametrize(
    ("scaling", "factor", "beta"),
    [
        (node("Mul", "x k", "t"), 0.5, 0.5),
        (node("Mul", "k x", "t"), np.float32([2]), 2),
        (node("Div", "x k", "t"), 4.0, 0.25),
        (node("Mul", "x k", "t"), -0.5, 1),
        (node("Mul", "x k", "t"), 0.0, 1),
        (node("Mul", "x k", "t"), random(8), 1),
        (node("Mul", "x k", "t"), np.full((1, 1, 1, 1), 2, np.float32), 1),
    ],
)
def test_scalar_before_softmax_becomes_beta(lowered, scaling, factor, beta, axis, opset):
    ops = lowered([scaling, node("Softmax", "t", "y", axis=axis)], X, {"k": factor}, opset)
    is_flattened = (opset, axis) == (11, 1)
    betas = [op.parameters["beta"] for op in ops if op.type == "Softmax"]
    assert betas == [1 if is_flattened else beta]


def test_scaled_value_with_another_reader_is_not_folded(lowered):
    nodes = [node("Mul", "x k", "t"), node("Softmax", "t", "p"), node("Add", "p t", "y")]
    assert "ElementWiseMultiply" in types(lowered(nodes, X, {"k": 0.5}))


GELU = [
    node("Div", "x root", "a"),
    node("Erf", "a", "b"),
    node("Add", "b one", "c"),
    node("Mul", "x c", "d"),
    node("Mul", "d half", "y"),
]
GELU_CONSTANTS = {"root": 2**0.5, "one": 1.0, "half": 0.5}


def test_gelu(lowered):
    assert types(lowered(GELU, X, GELU_CONSTANTS)) == ["Gelu"]


def test_gelu_between_quantization_nodes(lowered):
    inner = [node(n.op_type, ["u" if i == "x" else i for i in n.input], n.output) for n in GELU]
    inner[-1].output[0] = inner[-1].name = "v"
    nodes = [*requantized("x", "u"), *inner, *requantized("v", "y", "2")]
    ops = lowered(nodes, X, GELU_CONSTANTS | QUANTIZATION, tolerance=0.017)
    assert types(ops) == ["Quantize", "Gelu", "Dequantize"]
    assert ops[1].source.dtype == np.uint8


@pytest.mark.parametrize(("alpha", "is_fused"), [(1 / 6, True), (0.2, False)])
def test_hard_swish(lowered, alpha, is_fused):
    nodes = [node("HardSigmoid", "x", "g", alpha=alpha), node("Mul", "g x", "y")]
    assert (types(lowered(nodes, X, {})) == ["HardSwish"]) == is_fused


def test_layer_normalization(lowered):
    nodes = [
        node("ReduceMean", "x axes", "mean"),
        node("Sub", "x mean", "centred"),
        node("Pow", "centred two", "squares"),
        node("ReduceMean", "squares axes", "variance"),
        node("Add", "variance epsilon", "padded"),
        node("Sqrt", "padded", "deviation"),
        node("Div", "centred deviation", "normal"),
        node("Mul", "normal scale", "scaled"),
        node("Add", "scaled bias", "y"),
    ]
    constants = {"axes": [-1], "two": 2.0, "epsilon": 1e-5, "scale": random(8), "bias": X[0, 0]}
    assert types(lowered(nodes, X, constants)) == ["LayerNorm"]


def test_reshape_before_gemm(lowered):
    nodes = [node("Reshape", "x rows", "t"), node("Gemm", "t w b", "y")]
    ops = lowered(nodes, X, {"rows": [6, 8], "w": random(8, 4), "b": random(4)})
    assert [op.type for op in ops] == ["FullyConnected"]


def test_bias_after_matmul(lowered):
    nodes = [node("MatMul", "x w", "t"), node("Add", "b t", "y")]
    assert types(lowered(nodes, X, {"w": random(8, 4), "b": random(4)})) == ["FullyConnected"]


def rearranging(perm, source="x"):
    return [
        node("Reshape", f"{source} split", "a"),
        node("Transpose", "a", "b", perm=perm),
        node("Reshape", "b joined", "y"),
    ]


def test_channel_shuffle(lowered):
    constants = {"split": [1, 2, 4, 6, 6], "joined": [1, 8, 6, 6]}
    assert "ChannelShuffle" in types(lowered(rearranging([0, 2, 1, 3, 4]), IMAGE, constants))


def test_transpose_of_rank_6(lowered):
    constants = {"split": [2, 4, 2, 3, 2, 3], "joined": [8, 4, 9]}
    ops = lowered(rearranging([0, 1, 2, 4, 3, 5]), IMAGE, constants)
    assert [op.type for op in ops] == ["Reshape", "Transpose", "Reshape"]


@pytest.mark.parametrize("order", "CF")
def test_gather_transpose_reshape(lowered, order):
    nodes = [
        node("Gather", "x indices", "a", axis=4),
        node("Transpose", "a", "b", perm=[0, 1, 2, 4, 3, 5]),
        node("Reshape", "b joined", "y"),
    ]
    constants = {"indices": np.arange(6).reshape(2, 3, order=order), "joined": [24, 12]}
    assert types(lowered(nodes, random(2, 3, 2, 4, 6), constants)) == ["Transpose"] * (
        1 + (order == "F")
    )


def test_dequantize_then_quantize_is_one_convert(lowered):
    nodes = [node("DequantizeLinear", "x s z", "t"), node("QuantizeLinear", "t s2 z2", "y")]
    constants = QUANTIZATION | {"s2": np.float32(0.03 / 128), "z2": np.uint16(30000)}
    assert types(lowered(nodes, random(4, 5, dtype=np.uint8), constants)) == ["Convert"]


def test_cast_then_quantize_is_one_convert(lowered):
    nodes = [node("Cast", "x", "t", to=1), node("QuantizeLinear", "t s z", "y")]
    constants = {"s": 1 / 128, "z": np.uint16(9)}
    assert types(lowered(nodes, random(4, 5, dtype=np.uint8), constants)) == ["Convert"]


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.uint16])
def test_integers_read_under_another_encoding(dtype):
    nodes = [
        node("QuantizeLinear", "x s z", "q"),
        node("Transpose", "q", "t"),
        node("DequantizeLinear", "t s2 z2", "y"),
    ]
    constants = QUANTIZATION | {"z": dtype(20), "z2": dtype(7)}
    feeds = {"x": np.rint(X / 0.03) * np.float32(0.03)}
    source = model(nodes, feeds, "y", constants)
    one_step = 0.021
    assert_same(qnn_session(source).run(None, feeds), oracle(source, feeds), rtol=0, atol=one_step)


def weight_matrix(nodes, op_type, **attributes):
    product = node(op_type, "u w", "v", **attributes)
    return [*requantized("x", "u"), *nodes, product, *requantized("v", "y", "2")]


SIXTEEN_BITS = {"s": 1e-4, "z": np.uint16(32768), "s2": 2e-4, "z2": np.uint16(32768)}
NIBBLES = np.random.default_rng(0).integers(-8, 8, (128, 32)).astype(ml_dtypes.int4)


@pytest.mark.parametrize("as_floats", [False, True])
@pytest.mark.parametrize(("op_type", "axis"), [("MatMul", 1), ("Gemm", 0)])
def test_low_power_block_quantization(lowered, op_type, axis, as_floats):
    factors = np.random.default_rng(1).integers(1, 17, (4, 32)).astype(np.uint8)
    scales = np.linspace(1e-3, 3e-3, 32, dtype=np.float32)
    floats = NIBBLES.astype(np.float32) * (factors * scales).repeat(32, 0)
    matrices = {"factors": factors, "zeros": np.zeros((4, 32), ml_dtypes.int4)}
    matrices |= {"floats": floats} if as_floats else {"nibbles": NIBBLES}
    constants = {name: m if axis else m.T.copy() for name, m in matrices.items()}
    blocks = {"axis": 1 - axis, "block_size": 32}
    nodes = [
        node("DequantizeLinear", "factors scales", "steps", axis=axis),
        *[node("QuantizeLinear", "floats steps zeros", "nibbles", **blocks)] * as_floats,
        node("DequantizeLinear", "nibbles steps zeros", "w", **blocks),
    ]
    nodes = weight_matrix(nodes, op_type, **{} if axis else {"transB": 1})
    ops = lowered(nodes, random(4, 128), constants | SIXTEEN_BITS | {"scales": scales})
    assert types(ops) == ["Quantize", "FullyConnected", "Dequantize"]
    assert ops[1].inputs[1].encoding.factors.shape == (32, 4)


def test_weights_of_4_bits_by_channel(lowered):
    nodes = weight_matrix([node("DequantizeLinear", "nibbles scales", "w", axis=1)], "MatMul")
    constants = {"nibbles": NIBBLES, "scales": np.linspace(0.01, 0.02, 32, dtype=np.float32)}
    ops = lowered(nodes, random(4, 128), constants | SIXTEEN_BITS)
    assert ops[1].inputs[1].encoding.dtype == ml_dtypes.int4


def test_quantized_weights_of_a_float_op_are_dequantized_on_the_host(lowered):
    nodes = [node("DequantizeLinear", "q s z", "w"), node("MatMul", "x w", "y")]
    constants = QUANTIZATION | {"q": random(8, 4, dtype=np.uint8)}
    assert types(lowered(nodes, X, constants)) == ["FullyConnected"]


def test_relu_that_saturation_does_joins_the_unit(lowered):
    nodes = [*requantized("x", "u"), node("Neg", "u", "t"), node("Relu", "t", "v")]
    constants = QUANTIZATION | {"z2": np.uint8(0)}
    ops = lowered([*nodes, *requantized("v", "y", "2")], X, constants, tolerance=0.017)
    assert types(ops) == ["Quantize", "ElementWiseNeg", "Dequantize"]


def test_data_stays_channels_last_between_convolutions(lowered):
    nodes = [
        node("Conv", "x w", "a", pads=[1] * 4),
        node("LeakyRelu", "a", "b"),
        node("Add", "b x", "c"),
        node("GlobalAveragePool", "c", "d"),
        node("Mul", "c d", "e"),
        node("Sub", "e offsets", "f"),
        node("Split", "f", "g h", axis=1, num_outputs=2),
        node("Concat", "h g", "i", axis=1),
        node("Pad", "i pads", "j"),
        node("MaxPool", "j", "k", kernel_shape=[2, 2]),
        node("Conv", "k w", "y"),
    ]
    constants = {"w": random(8, 8, 3, 3) / 8, "offsets": random(8, 1, 1), "pads": [0, 0, 1, 0] * 2}
    assert types(lowered(nodes, IMAGE, constants)).count("Transpose") == 2


@pytest.mark.parametrize("shape", [(8,), (3, 1), (3, 8)])
def test_constants_then_a_scalar_factor(lowered, shape):
    """The HTP's own fusion of these two is wrong."""
    lowered([node("Add", "x b", "t"), node("Mul", "t k", "y")], X, {"b": random(*shape), "k": 0.5})


@pytest.mark.parametrize("perm", [(0, 3, 5, 1, 2, 4), (0, 1, 3, 5, 2, 4), (0, 1, 5, 3, 2, 4)])
def test_space_to_depth(lowered, perm):
    nodes = [
        node("Reshape", "x split", "g"),
        node("Transpose", "g", "t", perm=perm),
        node("Reshape", "t joined", "y"),
    ]
    ops = lowered(nodes, IMAGE, {"split": [1, 8, 3, 2, 3, 2], "joined": [1, 32, 3, 3]})
    assert ("SpaceToDepth" in types(ops)) == (perm[2:4] != (5, 3))


@pytest.mark.parametrize(("epsilon", "is_fused"), [(1e-12, True), (3.0, False)])
def test_l2_normalization(lowered, epsilon, is_fused):
    nodes = [
        node("ReduceL2", "x axes", "n"),
        node("Clip", "n epsilon", "c"),
        node("Expand", "c shape", "e"),
        node("Div", "x e", "y"),
    ]
    x = X * np.float32([0, 1])[:, None, None]
    ops = lowered(nodes, x, {"axes": [-1], "epsilon": epsilon, "shape": list(X.shape)})
    assert (len({op.origin for op in ops}) == 1) == is_fused


def test_gelu_by_tanh_is_one_op(lowered):
    assert types(lowered([node("Gelu", "x", "y", approximate="tanh")], X * 30, {})) == ["Gelu"]

"""The smallest models for which the HTP library, given the plain ops, goes wrong or crashes."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from plugins.qnn.tests.random_models import Chain, normalization, random_chain
from plugins.qnn.tests.sessions import QNN, as_qdq, check, qnn_session
from tests.models import model, node, one_op, oracle, random

U8, U16 = np.uint8, np.uint16
TOLERANCES = {None: 0.005, U8: 0.04, U16: 0.003, np.int8: 0.04, np.int16: 0.003}
FAULTS = {}


def fault(x, *dtypes):
    """The function applies ops to a chain that starts at `x`. A dtype of None means floats."""

    def register(steps):
        for dtype in dtypes:
            FAULTS[f"{steps.__name__}-{np.dtype(dtype or np.float32)}"] = x, dtype, steps

    return register


def convolve(c, *filters, op_type="Conv", axis=None, outputs=None, **attributes):
    weights = c.weight(c.normal(*filters), np.int8, axis)
    c.apply(op_type, weights, c.constant(c.normal(outputs or filters[0])), **attributes)


def multiply(c, *matrices):
    c.apply("MatMul", c.weight(c.normal(*matrices), np.int8))


def pad(c, *amounts):
    c.apply("Pad", c.constant(amounts))


@fault(random(2, 3, 4, 4, 1), None, U8, U16)
def product_reshaped_to_rank_5(c):
    multiply(c, 1, 4)
    normalization(c)


@fault(random(2, 3, 5, 4, 9), None)
def two_products_of_rank_5(c):
    multiply(c, 2, 3, 5, 9, 7)
    multiply(c, 7, 4)


@fault(random(1, 2, 2, 5, 3), None)
def product_flattened_for_an_activation(c):
    c.apply("Relu")
    multiply(c, 3, 7)
    c.apply("Sigmoid")


@fault(random(1, 64), None)
def product_reshaped_to_a_batch_of_rows(c):
    c.apply("HardSwish")
    c.apply("Reshape", c.constant([8, 1, 1, 8]))
    multiply(c, 8, 7)


@fault(random(1, 512, 4, 4), U16)
def normalization_of_many_channels(c):
    normalization(c)


@fault(random(11, 8), U8, U16)
def many_short_rows_gathered(c):
    c.apply("Gather", c.constant(c.random.integers(0, 11, 40)))


@fault(random(9, 33), U8)
def many_bytes_gathered(c):
    c.apply("Gather", c.constant(c.random.integers(0, 33, 300)), axis=1)


@fault(random(6, 1, 4, 1), None)
def convolution_of_width_1_reshaped(c):
    convolve(c, 1, 1, 2, 1, pads=[1, 0, 0, 0])


@fault(random(1, 8, 8, 8), None, U8, U16)
def padded_window_less_than_its_stride(c):
    convolve(c, 8, 8, 3, 3, strides=[4, 4], pads=[2] * 4)


@fault(random(1, 8, 8, 8), None, U8, U16)
def window_wholly_in_the_padding(c):
    convolve(c, 8, 8, 1, 3, pads=[1] * 4)


@fault(random(1, 4, 9), None, U8, U16)
def depthwise_transposed_convolution_with_output_padding(c):
    window = {"strides": [2], "pads": [1, 1], "output_padding": [1]}
    convolve(c, 4, 1, 3, op_type="ConvTranspose", group=4, **window)


@fault(random(2, 3, 4, 2, 3), np.int8, np.int16)
def signed_steps_in_rank_5(c):
    c.apply("Relu")


@fault(random(3, 3, 1, 2, 8), None, U8)
def broadcast_product_of_rank_5(c):
    multiply(c, 3, 1, 8, 1)


@fault(random(1, 4, 3, 5), U16)
def conversion_before_a_bias_by_channel(c):
    c.apply("MaxPool", kernel_shape=[2, 2])
    convolve(c, 4, 4, 1, 1, axis=0)


@fault(random(1, 4) / 2 - 2, U16)
def scalar_folded_into_a_zero_point(c):
    c.apply("Sub", c.weight(np.array(-2.2, np.float32), U16))
    normalization(c)


@fault(random(2, 8, 8, 2), U8, U16)
def subtraction_undone(c):
    x = c.name
    c.apply("Sub", first=[c.weight(np.float32([3, -2]), c.dtype)])
    c.apply("Add", x)


@fault(random(4, 8, 1, 6), None)
def padding_before_a_minimum(c):
    pad(c, 2, 0, 1, 1, 0, 0, 2, 0)
    c.apply("ReduceMin", c.constant([1, 3]))


@fault(random(2, 1, 5, 1), U16)
def padding_before_a_mean(c):
    pad(c, 0, 0, 1, 0, 0, 0, 1, 0)
    c.apply("ReduceMean", c.constant([2]))


@fault(random(1, 3, 2), None)
def padding_before_a_convolution(c):
    c.apply("Softmax", axis=1)
    pad(c, 0, 0, 1, 0, 0, 2)
    convolve(c, 9, 1, 2, group=3, pads=[1, 1])


@fault(random(1, 8, 5, 4), U8, U16)
def padding_twice(c):
    scales = c.constant(np.float32([1, 1, 2, 2]))
    c.apply("Resize", "", scales, mode="linear", coordinate_transformation_mode="asymmetric")
    pad(c, 0, 0, 2, 2, 0, 0, 2, 2)
    pad(c, 0, 0, 2, 1, 0, 0, 1, 1)


@fault(random(1, 5, 3, 4), None)
def hard_sigmoid_of_repeated_rows(c):
    c.apply("Resize", "", c.constant(np.float32([1, 1, 3, 2])), mode="nearest")
    c.apply("Neg")
    c.apply("HardSigmoid")


@fault(random(1, 8, 8, 6), None)
def maximum_of_even_windows_after_padding(c):
    c.apply("MaxPool", kernel_shape=[2, 2], strides=[2, 2], pads=[1] * 4)


@fault(random(1, 8, 9, 9), U8, U16)
def average_with_a_stride_of_3(c):
    c.apply("AveragePool", kernel_shape=[5, 5], strides=[3, 3], pads=[1] * 4)


@fault(random(2, 1, 1, 8), U16)
def average_of_few_elements(c):
    c.apply("AveragePool", kernel_shape=[1, 1], strides=[1, 2])


@fault(random(1, 2, 6, 2), U8)
def transposed_convolution_in_groups(c):
    window = {"strides": [2, 1], "pads": [1, 0, 1, 0]}
    convolve(c, 2, 2, 3, 2, op_type="ConvTranspose", outputs=4, group=2, **window)
    normalization(c)


@fault(random(4, 8) / 100, U16)
def elu_of_a_small_range(c):
    c.apply("Elu")


@fault(random(2, 200) / 50, U8, U16)
def softmax_of_a_small_range(c):
    c.apply("Softmax")


@fault(random(4, 2) / 5, U16)
def log_softmax_with_a_small_range(c):
    c.apply("LogSoftmax")


@fault(random(1, 12, 16), None, U8, U16)
def line_with_padding_longer_than_an_eighth(c):
    convolve(c, 8, 12, 7, pads=[3, 3])


@fault(random(1, 1), U8, U16)
def product_of_one_element(c):
    c.apply("MatMul", c.weight(c.normal(1, 8), np.int8, 1))


@fault(random(1, 33, 5), None, U8, U16)
def strided_average_of_one_element(c):
    c.apply("AveragePool", kernel_shape=[1], strides=[2])


@fault(random(1, 8, 17, 24), None, U8, U16)
def maximum_of_7_by_7_with_a_stride(c):
    c.apply("MaxPool", kernel_shape=[7, 7], strides=[2, 2])


def outer_product(c, left, right, op_type="Mul"):
    x = c.name
    c.apply("Abs")
    c.apply("Reshape", c.constant(right))
    other, c.name = c.name, x
    c.apply("Neg")
    c.apply("Reshape", c.constant(left))
    c.apply(op_type, other)


@fault(random(3, 8), U8, U16)
def outer_product_of_reshaped_rows(c):
    outer_product(c, (3, 8, 1), (3, 1, 8))


@fault(random(3, 8), U8, U16)
def outer_product_of_reshaped_columns(c):
    outer_product(c, (1, 24, 1), (24, 1, 1))


@fault(random(2, 2, 3), None, U8, U16)
def outer_sum_of_channels(c):
    convolve(c, 2, 2, 1)
    outer_product(c, (2, 2, 3, 1), (2, 2, 1, 3), "Add")


@fault(random(2, 8), None)
def two_rectifiers_of_one_tensor(c):
    x = c.name
    c.apply("Gelu")
    other, c.name = c.name, x
    c.apply("Relu")
    c.apply("Add", other)


@fault(random(1, 3, 12), None, U8)
def short_line_padded_between_convolutions(c):
    convolve(c, 3, 3, 1)
    convolve(c, 3, 3, 3, pads=[1, 2])


@fault(random(1, 3, 16), U16)
def tanh_of_a_convolved_line(c):
    convolve(c, 2, 3, 1)
    c.apply("Tanh")


@fault(random(1, 8, 12), None)
def product_of_the_only_channel(c):
    convolve(c, 1, 8, 3, strides=[2])
    multiply(c, 5, 5)
    normalization(c)
    convolve(c, 3, 1, 1)


@fault(random(1, 34, 8, 8), U8)
def depthwise_halving_of_ragged_channels(c):
    convolve(c, 34, 1, 2, 2, axis=0, group=34, strides=[2, 2])


@fault(random(1, 32, 8, 8), U8, U16)
def strided_depthwise_filters_that_are_not_square(c):
    convolve(c, 32, 1, 2, 3, axis=0, group=32, strides=[2, 2])


@fault(random(1, 32, 8, 8), U8, U16)
def depthwise_stride_of_three_along_one_axis(c):
    convolve(c, 32, 1, 1, 3, axis=0, group=32, strides=[3, 3])


@fault(random(1, 8, 3, 3), None, U8)
def single_dilated_window(c):
    convolve(c, 4, 8, 3, 3, dilations=[3, 3], pads=[2] * 4)


@fault(random(2, 8, 17), U8, U16)
def batch_of_dilated_lines(c):
    convolve(c, 8, 1, 4, axis=0, group=8, dilations=[2], pads=[3, 2])


@fault(random(1, 8, 12, 4), U8)
def tiles_between_depthwise_convolutions(c):
    normalization(c)
    c.apply("LeakyRelu")
    c.apply("Tile", c.constant([1, 1, 2, 1]))
    normalization(c)


@pytest.mark.parametrize(
    ("seed", "dtype"),
    [(90026, U8), (91405, U8), (92095, None), (92483, U16), (93588, None), (93658, U8)],
)
def test_random_chain_of_a_pair_that_is_kept_apart(seed, dtype):
    chain = random_chain(seed, dtype)
    check(chain.source(), chain.feeds, tolerance=TOLERANCES[dtype])


def test_outer_product_of_transposed_integers():
    nodes = [node("Transpose", name, f"{name}t") for name in "ab"]
    nodes += [node("Unsqueeze", "at last", "c"), node("Unsqueeze", "bt middle", "r")]
    feeds = {"a": np.arange(24, dtype=np.int32).reshape(4, 6)}
    feeds["b"], axes = 30 - feeds["a"], {"last": np.int64([2]), "middle": np.int64([1])}
    check(model([*nodes, node("Mul", "c r", "y")], feeds, "y", axes), feeds, tolerance=0)


@pytest.mark.parametrize("name", FAULTS)
def test_fault_is_avoided(name):
    x, dtype, steps = FAULTS[name]
    chain = Chain(0, dtype, x)
    steps(chain)
    check(chain.source(), chain.feeds, tolerance=TOLERANCES[dtype])


@pytest.mark.parametrize("shape", [(), (40,)])
@pytest.mark.parametrize("dtype", [U8, U16, np.int8, np.int16])
def test_rounding_between_float_ops_is_kept(dtype, shape):
    nodes = [node("QuantizeLinear", "x s z", "q"), node("DequantizeLinear", "q s z", "d")]
    feeds, constants = {"x": random(*shape)}, {"s": np.float32(0.3), "z": dtype(100)}
    check(model([*nodes, node("Neg", "d", "y")], feeds, "y", constants), feeds)


@pytest.mark.parametrize("factor", [4, 8])
def test_asymmetric_linear_upsampling_of_an_odd_width(factor):
    operands = random(1, 8, 9, 9), None, np.float32([1, 1, factor, factor])
    attributes = {"mode": "linear", "coordinate_transformation_mode": "asymmetric"}
    check(*one_op("Resize", *operands, constant=[2], **attributes))


def test_16_bit_channel_with_next_to_no_weight():
    scale, zeros, ones = np.float32([1, 1e-7]), np.zeros(2, np.float32), np.ones(2, np.float32)
    operands = random(1, 2, 4, 4), scale, zeros, zeros, ones
    source, feeds = one_op("BatchNormalization", *operands, constant=[1, 2, 3, 4])
    check(as_qdq(source, feeds, U16, keep_float=[1, 2, 3, 4]), feeds)


@pytest.mark.parametrize("shape", [(64, 8, 2), (64, 8, 32), (2, 4, 64, 8)])
def test_rms_normalization_of_many_short_rows(shape):
    check(*one_op("RMSNormalization", random(*shape), random(shape[-1]), constant=[1], opset=23))


def test_long_running_sum():
    check(*one_op("CumSum", np.ones(5000, np.float32), np.int64(0), constant=[1]))


def test_batch_of_large_integers_is_exact():
    x = np.arange(1950).reshape(1, 3, 5, 130) + 2**30
    check(*one_op("Reshape", x, np.int64([5, 130, 3, 1]), constant=[1]), config={}, tolerance=0)


@pytest.mark.parametrize("width", [2, 4, 8])
def test_many_rows_of_plain_integers_are_gathered(width):
    check(*one_op("Gather", random(11, width, dtype=np.int32), np.arange(70) * 7 % 11), tolerance=0)


def test_fully_masked_row_of_attention_is_zero():
    operands = random(1, 1, 2, 4), random(1, 1, 3, 4), random(1, 1, 3, 4, seed=1)
    mask = np.array([[0, 0, 0], [1, 0, 1]], bool)
    (expected,) = oracle(*one_op("Attention", *operands, mask[[1, 1]], opset=23))
    expected[:, :, 0] = 0
    check(*one_op("Attention", *operands, mask, opset=23), expected=[expected])


@pytest.mark.parametrize("op_type", ["Equal", "Less", "GreaterOrEqual"])
@pytest.mark.parametrize("bound", [-np.inf, 0, np.inf])
def test_infinities_are_compared(op_type, bound):
    x = np.float32([-np.inf, -60000, 0, 60000, np.inf])
    check(*one_op(op_type, x, np.float32(bound), constant=[1]))


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("corners", [0, 1])
def test_nearest_grid_sample_rounds_ties_to_even(corners, padding):
    steps = np.arange(-12, 13, dtype=np.float32) / 8
    grid = np.stack(np.meshgrid(steps, steps), -1)[None]
    image = random(1, 2, 4 + corners, 8 + corners)
    attributes = {"mode": "nearest", "align_corners": corners, "padding_mode": padding}
    check(*one_op("GridSample", image, grid, **attributes))


def test_variable_of_4_bits_goes_to_the_next_provider():
    x = np.arange(-4, 4).astype(helper.tensor_dtype_to_np_dtype(TensorProto.INT4))
    source, feeds = one_op("DequantizeLinear", x, np.float32(2), constant=[1])
    ours = check(source, feeds, config={}, expected=[np.arange(-8, 8, 2, dtype=np.float32)])
    assert "only constants of int4" in ours.explain()["y0"].refusals[QNN]


def test_form_goes_to_the_next_provider():
    source, feeds = one_op("Pad", random(2, 3), np.int64([0, -3, 0, 2]), constant=[1])
    assert "no empty tensors" in check(source, feeds, config={}).explain()["y0"].refusals[QNN]


def test_running_sum_across_wide_rows_of_integers():
    check(*one_op("CumSum", np.arange(320).reshape(5, 64), np.int64(0), constant=[1]), tolerance=0)


@pytest.mark.parametrize("x", [np.arange(-20, 20), np.array(-7), np.int32([-5, 2**29 + 11])])
@pytest.mark.parametrize("divisor", [2, 8, -4])
def test_quotient_of_integers_is_truncated(x, divisor):
    check(*one_op("Div", x, np.array(divisor, x.dtype), constant=[1]), tolerance=0)


@pytest.mark.parametrize("group", [1, 2, 64])
@pytest.mark.parametrize(
    "steps", ["Mul", "Div", "Add Mul", "Relu Mul", "Mul Mul", "Neg", "Sub Div"]
)
def test_convolution_times_a_scalar(steps, group):
    nodes = [node("Conv", "x w b", "v0", group=group)]
    for index, op_type in enumerate(steps.split()):
        operands = f"v{index}" + " k" * (op_type not in ("Neg", "Relu"))
        nodes.append(node(op_type, operands, f"v{index + 1}"))
    constants = {"w": random(64, 64 // group, 1, 9), "b": random(64), "k": np.float32(3)}
    feeds = {"x": random(1, 64, 1, 23)}
    check(model(nodes, feeds, nodes[-1].output[0], constants), feeds)


@pytest.mark.parametrize("channels", [1, 3])
def test_each_line_of_a_batch_has_its_own_factors(channels):
    feeds = {"x": random(2, 1, 17, channels), "k": random(2, 1, 1, channels, seed=1)}
    check(model([node("Relu", "x", "r"), node("Mul", "r k", "y")], feeds, "y"), feeds)


def test_interpolation_between_coarse_steps():
    nodes = [node("DequantizeLinear", "x coarse", "d")]
    nodes += [node("Resize", ["d", "", "scales"], "r", mode="linear")]
    nodes += [node("QuantizeLinear", "r fine", "y")]
    constants = {"coarse": np.float32(1), "fine": np.float32(1 / 16)}
    constants["scales"] = np.float32([1, 1, 2, 2])
    feeds = {"x": random(1, 8, 6, 6, dtype=U8) % 16}
    check(model(nodes, feeds, "y", constants), feeds, tolerance=0.01)


def test_zero_of_a_wide_encoding_is_exact():
    operands = U16([1000, 1001]), np.float32(3.5), U16(1000)
    source, feeds = one_op("DequantizeLinear", *operands, constant=[1, 2])
    assert check(source, feeds).run(None, feeds)[0][0] == 0


@pytest.mark.parametrize("dtype", [np.float32, U8, np.int32])
@pytest.mark.parametrize("depth", [4, 16])
def test_first_quarter_of_short_rows(depth, dtype):
    nodes = [node("Split", "x sizes", "y rest", axis=-1), node("Slice", "x starts ends", "z")]
    constants = {"sizes": np.int64([1, 3]) * depth // 4}
    constants |= {"starts": np.int64([1, 0, 0]), "ends": np.int64([3, 33, depth // 4])}
    feeds = {"x": (np.arange(99 * depth) % 251).reshape(3, 33, depth).astype(dtype)}
    check(model(nodes, feeds, "y rest z", constants), feeds, tolerance=0)


@pytest.mark.parametrize(
    ("op_type", "zero", "step", "new_zero"),
    [
        ("Identity", U16(65500), 2**-4, U8(0)),
        ("Identity", U16(0), 400, U8(253)),
        ("Identity", U8(128), 4, U16(65000)),
        ("Neg", U8(128), 2**-7.7, U8(0)),
        ("LeakyRelu", U16(3503), 1.6, U16(65533)),
    ],
)
def test_op_between_very_different_encodings(op_type, zero, step, new_zero):
    nodes = [node("DequantizeLinear", "x s z", "d"), node(op_type, "d", "r")]
    nodes += [node("QuantizeLinear", "r t w", "y")]
    constants = {"s": np.float32(2**-8), "z": zero, "t": np.float32(step / 256), "w": new_zero}
    feeds = {"x": (np.arange(-256, 256) + zero).astype(zero.dtype)}
    source = model(nodes, feeds, "y", constants, opset=22)
    np.testing.assert_allclose(qnn_session(source).run(None, feeds), oracle(source, feeds), atol=1)


def test_product_of_steps_far_coarser_than_its_own():
    nodes = [node("DequantizeLinear", f"{name} one z", f"{name}f") for name in "ab"]
    nodes += [node("Mul", "af bf", "p"), node("QuantizeLinear", "p fine high", "y")]
    constants = {"one": np.float32(1), "z": U8(13), "fine": np.float32(0.023), "high": U8(214)}
    feeds = {"a": random(16, 32, dtype=U8) % 5 + 11, "b": random(16, 32, dtype=U8, seed=1) % 5 + 11}
    source = model(nodes, feeds, "y", constants)
    np.testing.assert_allclose(qnn_session(source).run(None, feeds), oracle(source, feeds), atol=1)


@pytest.mark.parametrize("zero", [U8(0), U8(150), np.int8(-20)])
@pytest.mark.parametrize(
    ("op_type", "shapes"),
    [("MatMul", [(8, 96), (96, 32)]), ("Conv", [(1, 16, 8, 8), (8, 16, 3, 3)])],
)
def test_asymmetric_weights_of_16_bit_inputs_are_not_rounded_again(op_type, shapes, zero):
    nodes = [node("DequantizeLinear", "x s z", "xf"), node("DequantizeLinear", "w t wz", "wf")]
    nodes += [node(op_type, "xf wf", "p"), node("QuantizeLinear", "p u z", "y")]
    rng = np.random.default_rng(0)
    feeds = {"x": rng.integers(0, 2**16, shapes[0], U16)}
    constants = {"w": rng.integers(0, 256, shapes[1], U8).view(zero.dtype), "wz": zero}
    constants |= {"s": np.float32(2**-15), "t": np.float32(2**-7), "u": np.float32(2**-10)}
    source = model(nodes, feeds, "y", constants | {"z": U16(2**15)}, opset=22)
    np.testing.assert_allclose(qnn_session(source).run(None, feeds), oracle(source, feeds), atol=16)

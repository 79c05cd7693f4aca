"""What is written: a standard model, by the provider's rules, and accurate."""

import numpy as np
import onnx
import pytest
from onnx import helper

import ort_core
from benchmarks.agreement import relative_error
from ort_core.quantize import quantize
from tests.models import model, node, oracle, random
from tests.packages import Plugin, registered
from tests.quantize.networks import (
    LOWEST,
    MASKINGS,
    bottleneck,
    convolutional,
    perceptron,
    transformer,
)

PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")


@pytest.mark.parametrize("network", [perceptron, convolutional, transformer])
@pytest.mark.parametrize(
    ("activations", "weights", "limit"), [(8, 8, 0.05), (16, 8, 0.015), (16, 4, 0.25)]
)
def test_every_product_is_on_integers(quantized, network, activations, weights, limit):
    result = quantized(network(), activations=activations, weights=weights)
    onnx.checker.check_model(result.model, full_check=True)
    assert result.error() < limit
    assert result.error() / 3 < result.report.error < result.error() * 1.5
    for product in result.nodes(*PRODUCTS):
        types = [result.encoding(name)[1].dtype.name for name in product.input]
        rest = [f"uint{activations}"] if product.op_type == "MatMul" else [f"int{weights}", "int32"]
        assert types == [f"uint{activations}", *rest]
    assert not result.nodes("Erf", "BatchNormalization")
    assert (result.report.widened, result.report.quantized_bytes) == ({}, len(result.content))


@pytest.mark.parametrize("masking", MASKINGS)
@pytest.mark.parametrize(("bits", "limit", "seen_length"), [(8, 0.06, 12), (16, 0.015, 7)])
def test_a_mask_works_whether_or_not_calibration_saw_one(
    quantized, masking, bits, limit, seen_length
):
    source, feed = transformer(masking)
    network = source, lambda seed, length=seen_length: feed(seed, length)
    result = quantized(network, activations=bits)
    assert max(result.error(length=length) for length in (12, 5)) < limit


@pytest.mark.parametrize("masking", MASKINGS)
def test_a_mask_works_without_floats(toy, quantized, masking):
    toy(has_floats=False)
    assert quantized(transformer(masking), activations=16).error(length=5) < 0.015


def test_a_mask_that_is_fed_stays_out_of_the_ranges(quantized):
    def feed(seed):
        mask = np.where(np.arange(8) > 3 + seed % 5, LOWEST, np.float32(0))
        return {"x": random(16, 8, seed=seed), "mask": mask}

    nodes = [node("MatMul", "x w", "s"), node("Add", "s mask", "m"), node("Softmax", "m", "y")]
    assert quantized((model(nodes, feed(0), "y", {"w": random(8, 8) / 3}), feed)).error() < 0.03


def test_a_fused_attention_is_opened_and_a_blind_query_gives_zeros(quantized):
    def feed(seed, lengths=(8,) * 8):
        return {"x": random(1, 2, 8, 4, seed=seed), "mask": np.arange(8) < np.c_[list(lengths)]}

    nodes = [node("MatMul", "x w", "q"), node("Attention", "q x x mask", "y")]
    source = model(nodes, feed(0), "y", {"w": random(4, 4) / 2}, opset=23)
    result = quantized((source, feed), activations=16)
    assert len(result.nodes("MatMul")) == 2
    assert result.error(lengths=range(1, 9)) < 0.01
    assert not oracle(result.content, feed(0, range(8)))[0][:, :, 0].any()


def test_a_shape_that_depends_on_rounded_values(quantized):
    nodes = [
        node("MatMul", "x w", "h"),
        node("ReduceMax", "h axes", "peak", keepdims=0),
        node("Greater", "peak bound", "is_kept"),
        node("Compress", "h is_kept", "kept", axis=0),
        node("MatMul", "kept w", "rows"),
        node("ReduceMean", "rows", "y"),
    ]
    weights = {"w": abs(random(8, 8)), "axes": np.array([1]), "bound": np.float32(7)}
    source = model(nodes, {"x": random(512, 8)}, "y", weights)
    assert quantized((source, lambda seed: {"x": abs(random(512, 8, seed=seed))})).error() < 0.02


def test_channels_of_very_different_sizes_are_equalized(quantized):
    assert quantized(perceptron(spread=30)).error() < 2.5 * quantized(perceptron()).error()


def test_values_that_saturate_take_no_steps(quantized):
    nodes = [node("MatMul", "x w", "logits"), node("Sigmoid", "logits", "y")]
    source = model(nodes, {"x": random(64, 8)}, "y", {"w": random(8, 8) * 20})
    result = quantized((source, lambda seed: {"x": random(64, 8, seed=seed)}))
    assert result.encoding("logits")[0] * 255 < 25  # they span about 500


def test_an_outlier_that_a_normalization_takes_back_is_clipped(quantized):
    table = random(50, 64)
    table[0, 0] = 1000
    nodes = [node("Add", "x x", "twice"), node("LayerNormalization", "twice gain", "y")]

    def feed(seed):
        return {"x": table[[0, *np.random.default_rng(seed).integers(1, 50, 15)]]}

    result = quantized((model(nodes, feed(0), "y", {"gain": np.ones(64, "f4")}), feed))
    assert result.encoding("twice")[0] * 255 < 500


def test_a_clipped_token_does_not_shift_the_others(quantized):
    def feed(seed):
        x = random(16, 64, seed=seed)
        x[0, 0] = 1000
        return {"x": x}

    nodes = [node("MatMul", "x w", "h"), node("LayerNormalization", "h gain", "y")]
    weights = {"w": np.eye(64, dtype="f4"), "gain": np.ones(64, "f4")}
    assert quantized((model(nodes, feed(0), "y", weights), feed)).error() < 0.3


def test_weights_are_rounded_against_the_data(quantized):
    """The inputs lie near a subspace, far from 0. Plain rounding ignores both."""
    w, basis = random(64, 32), random(6, 64)

    def feed(seed):
        return {"x": random(64, 6, seed=seed) @ basis + 2 + random(64, 64, seed=seed) / 50}

    source = model([node("MatMul", "x w", "y")], feed(0), "y", {"w": w})
    scale, x = abs(w).max(0) / 7, feed(100)["x"]
    nearest = relative_error(x @ (np.rint(w / scale) * scale), x @ w)
    assert quantized((source, feed), activations=16, weights=4).error() < nearest / 4


def test_a_bias_far_beyond_its_weights_fits_32_bits(quantized):
    weights = {"w": random(8, 4) * np.float32([1, 1e-9, 0, 1]), "b": np.float32([0, 3, -3, 1])}
    source = model([node("Gemm", "x w b", "y")], {"x": random(16, 8)}, "y", weights)
    result = quantized((source, lambda seed: {"x": random(16, 8, seed=seed)}), activations=16)
    assert result.error() < 0.005


def test_a_model_of_16_bit_floats_keeps_its_interface(quantized):
    result = quantized(perceptron(dtype=np.float16))
    assert result.model.graph.output[0].type.tensor_type.elem_type == onnx.TensorProto.FLOAT16
    assert result.error() < 0.03


@pytest.mark.parametrize(("dims", "size"), [({}, "batch"), ({"batch": 32}, 32)])
def test_names_metadata_and_dimensions_are_kept(quantized, dims, size):
    source, feed = perceptron(batch="batch")
    proto = onnx.load_from_string(source)
    helper.set_model_props(proto, {"labels": "a b"})
    result = quantized((proto.SerializeToString(), feed), dims=dims)
    written = ort_core.InferenceSession(result.content)
    edge = [(arg.name, arg.shape) for arg in (*written.get_inputs(), *written.get_outputs())]
    assert edge == [("x", [size, 16]), ("y", [size, 8])]
    assert written.get_modelmeta().custom_metadata_map == {"labels": "a b"}
    assert result.encoding("hidden")
    assert result.error() < 0.03


def test_free_dimensions_may_differ_from_feed_to_feed(quantized):
    def feed(seed):
        return {"x": random(1 + seed % 2, 20 + seed % 7, 16, seed=seed)}

    nodes = [node("MatMul", "x w", "h"), node("Relu", "h", "r"), node("MatMul", "r w", "y")]
    source = model(nodes, {"x": (np.float32, ["b", "n", 16])}, "y", {"w": random(16, 16)})
    assert quantized((source, feed)).error() < 0.03


def test_a_provider_gets_its_own_units_and_encodings(toy, quantized):
    toy(
        ops=["Conv", "Sigmoid"],
        activation_types=["int8"],
        symmetric_activations=True,
        per_channel=False,
        fixed_encodings={("Sigmoid", "int8"): (1 / 256, -128)},
    )
    result = quantized(convolutional())
    for conv in result.nodes("Conv"):
        (_, zero_point), (scale, _) = map(result.encoding, conv.input[:2])
        assert (zero_point.dtype, zero_point, scale.shape) == (np.int8, 0, ())
    assert result.encoding("gate") == [1 / 256, -128]
    assert not any(map(result.encoding, result.nodes("ConvTranspose")[0].input))
    assert result.error() < 0.08


def test_what_would_leave_the_device_is_not_written_unasked(toy, quantized, tmp_path):
    toy(refused=["MaxPool"])
    with pytest.raises(ort_core.Fail, match=r"would not stay on Toy.*pooled.*no such unit"):
        quantized(convolutional())
    assert not list(tmp_path.glob("*.onnx"))
    assert quantized(convolutional(), allow_fallback=True).report.fallback == ["pooled"]


def test_a_width_or_a_hook_that_the_provider_lacks_is_an_error(toy, quantized, tmp_path):
    toy(activation_types=["uint8"], weight_bits=[8])
    with pytest.raises(ort_core.InvalidArgument, match="takes activations of 8 bits, not 16"):
        quantized(perceptron(), activations=16)
    with pytest.raises(ort_core.InvalidArgument, match="takes weights of 8 bits, not 4"):
        quantized(perceptron(), weights=4)
    with pytest.raises(ort_core.InvalidArgument, match="no ort_quantization hook"):
        quantize(perceptron()[0], tmp_path / "out.onnx", [], provider="cpu")


def test_a_fault_in_the_hook_names_the_provider(tmp_path):
    plugin = Plugin(ort_quantization=lambda: {}["rules"])
    with registered(Faulty=plugin), pytest.raises(ort_core.EPFail, match=r"Faulty.*'rules'"):
        quantize(perceptron()[0], tmp_path / "out.onnx", [], provider="Faulty")


def test_a_quantized_model_is_refused(quantized):
    with pytest.raises(ort_core.InvalidArgument, match="quantized already"):
        quantized((quantized(perceptron()).content, perceptron()[1]))


def test_the_same_feeds_give_the_same_file(quantized):
    assert quantized(convolutional()).content == quantized(convolutional()).content


@pytest.mark.parametrize(("types", "bits"), [(("uint8", "uint16"), 16), (("uint8",), 32)])
def test_only_the_nodes_at_fault_are_widened(toy, quantized, types, bits):
    toy(activation_types=types)
    assert quantized(bottleneck()).error() > 0.2
    result = quantized(bottleneck(), max_error=0.05)
    assert result.report.widened == {"c": bits, "d": bits}
    assert (result.report.calibration_feeds, result.report.held_out_feeds) == (12, 4)
    assert max(result.report.error, result.error()) <= 0.05


def test_a_limit_that_is_met_widens_nothing(quantized):
    assert quantized(perceptron(), max_error=0.1).report.widened == {}


def test_weights_go_to_float_if_16_bit_activations_are_not_enough(quantized):
    result = quantized(convolutional(), max_error=0.003)
    assert {16, 32} == set(result.report.widened.values())
    assert result.error() <= 0.003


def test_a_limit_that_cannot_be_met_is_an_error(toy, quantized, tmp_path):
    toy(has_floats=False)
    with pytest.raises(ort_core.Fail, match=r"1e-05 cannot be met on Toy.*the least is 0\.00"):
        quantized(perceptron(), max_error=1e-5)
    assert not list(tmp_path.glob("*.onnx"))


def test_other_outputs_keep_their_types(quantized):
    nodes = [node("MatMul", "x w", "y"), node("ArgMax", "y", "label", axis=1)]
    source = model(nodes, {"x": random(32, 8)}, "y label x", {"w": random(8, 4)})
    result = quantized((source, lambda seed: {"x": random(32, 8, seed=seed)}))
    feed = {"x": random(32, 8)}
    y, label, x = oracle(result.content, feed)
    assert np.array_equal(label.ravel(), y.argmax(1))
    assert np.array_equal(x, feed["x"])

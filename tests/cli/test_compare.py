"""`ort compare`"""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import QuantFormat

from tests.cli.planted import Network, by_onnxruntime, by_us, half_device, planted, rescale
from tests.models import model, node, oracle, random
from tests.quantize import networks
from tests.toy_provider import TOY, toy_provider

QUICK = "-i feed.npz --json --option cpu:codegen=0 --against-option codegen=0"
PAIR = "compare float.onnx quantized.onnx"


def saved(source, feed):
    Path("float.onnx").write_bytes(source)
    np.savez("feed.npz", **feed)


def test_a_planted_fault_is_ranked_first_with_its_cause(ort):
    missed = {}
    for seed in range(20):
        with planted(seed) as (arguments, name, cause):
            data = ort(f"compare {arguments} {QUICK}", status=1)
        top = data["ranking"][0]
        assert data["verdict"].startswith(f"Node {top['node']!r}")
        if (top["node"], top["cause"]) != (name, cause):
            missed[seed] = name, cause, top
    assert len(missed) <= 1, missed


@pytest.mark.parametrize("quantizer", [by_us, by_onnxruntime])
@pytest.mark.parametrize(
    "network", [networks.convolutional(), networks.perceptron(spread=30)], ids=["conv", "dense"]
)
def test_a_sound_quantized_model_has_small_errors_in_real_units(ort, quantizer, network):
    """One quantizer gives channels factors, and the other leaves Relu and Clip to saturation."""
    source, feed = network
    saved(source, feed(0))
    quantizer(map(feed, range(8)))
    data = ort(f"{PAIR} {QUICK}", status=1)
    got, want = (oracle(m, feed(0))[0] for m in (Path("quantized.onnx").read_bytes(), source))
    error = np.linalg.norm(got - want) / np.linalg.norm(want)
    assert data["outputs"][0]["error"] == pytest.approx(error, rel=0.1)
    assert len(data["values"]) > 1
    assert max(value["error"] for value in data["values"]) < 0.2
    total = np.linalg.norm([suspect["effect"] for suspect in data["ranking"]])
    assert total == pytest.approx(error, rel=0.35)
    assert {s["cause"] for s in data["ranking"]} <= {"coarse steps", "a clipped range"}
    assert ort(f"compare quantized.onnx float.onnx {QUICK}", status=1) == data


def test_a_harmless_mask_is_not_blamed(ort):
    source, feed = networks.transformer()
    saved(source, feed(0, length=5))
    by_us(map(feed, range(8)))
    data = ort(f"{PAIR} {QUICK}", status=1)
    assert data["ranking"][0]["node"] not in ("bias", "masked")
    assert max(value["error"] for value in data["values"]) < 0.3
    with half_device():  # the mask becomes an infinity
        data = ort(f"compare float.onnx -p toy {QUICK} --tolerance 0.01")
    assert data["first_difference"] is None


def test_a_mask_that_takes_all_the_steps_is_blamed(ort):
    source, feed = networks.transformer()
    saved(source, feed(0, length=5))
    by_onnxruntime(feed(seed, length=5) for seed in range(8))
    top = ort(f"{PAIR} {QUICK}", status=1)["ranking"][0]
    assert (top["node"], top["cause"]) == ("masked", "coarse steps")


def test_the_first_line_names_coarse_steps(ort):
    net = Network(3)
    by_onnxruntime(map(net.feed, range(16)))
    rescale(f"a{net.layer}", 100)
    first = ort(f"{PAIR} -i feed.npz", status=1).splitlines()[0]
    assert first.startswith(f"Node 'a{net.layer}' (Tanh) is the likely culprit, by coarse steps")


def test_integer_ops_are_measured_in_real_units(ort):
    net = Network(3)
    by_onnxruntime(map(net.feed, range(16)), quant_format=QuantFormat.QOperator)
    errors = {v["value"]: v["error"] for v in ort(f"{PAIR} {QUICK}", status=1)["values"]}
    assert 0 < errors["p0"] < 0.05


def test_a_large_error_that_never_reaches_the_outputs_ranks_below_a_small_one(ort):
    nodes = [node("Neg", "x", "loud"), node("Mul", "loud tiny", "faint")]
    nodes += [node("Tanh", "x", "quiet"), node("Add", "faint quiet", "y")]
    feed = {"x": random(64)}
    saved(model(nodes, feed, "y", {"tiny": np.float32(1e-3)}), feed)
    with toy_provider({"Neg": lambda x: x, "Tanh": lambda x: 1.05 * np.tanh(x)}):
        data = ort(f"compare float.onnx -p toy {QUICK}", status=1)
        assert (
            ort("compare float.onnx --against toy --json", status=1)["ranking"][0]["provider"]
            == TOY
        )
    assert [suspect["node"] for suspect in data["ranking"]] == ["quiet", "loud"]
    assert data["ranking"][0]["effect"] == pytest.approx(0.05, rel=0.01)
    assert data["first_difference"]["node"] == "loud"


def test_a_result_of_the_wrong_shape_is_blamed(ort):
    feed = {"x": random(4, 4)}
    saved(model([node("Neg", "x", "n"), node("Abs", "n", "y")], feed, "y"), feed)
    with toy_provider({"Neg": lambda x: -x[:2]}):
        top = ort(f"compare float.onnx -p toy {QUICK}", status=1)["ranking"][0]
    assert top["node"] == "n"
    assert "[2, 4]" in top["evidence"]


def test_a_context_is_compared_with_its_model(ort):
    Network(1)
    ort("compile float.onnx")
    assert ort("compare float.onnx float_ctx.onnx").startswith("The outputs agree")
    proto = onnx.load("float.onnx")
    next(n for n in proto.graph.node if n.op_type == "Tanh").op_type = "Sin"
    onnx.save(proto, "float.onnx")
    assert ort("compare float_ctx.onnx float.onnx", status=1).startswith(
        "The context is the culprit"
    )


def test_a_context_that_is_as_good_as_a_new_compilation_is_not_blamed(ort):
    feed = {"x": random(64)}
    for name, factor in ("other", 0.98), ("float", 1):
        nodes = [node("Mul", "x factor", "scaled"), node("Neg", "scaled", "y")]
        Path(f"{name}.onnx").write_bytes(model(nodes, feed, "y", {"factor": np.float32(factor)}))
    ort("compile other.onnx")
    with toy_provider({"Neg": lambda x: -1.01 * x}):
        assert ort("compare float.onnx other_ctx.onnx -p toy", status=1).startswith("Node 'y'")


def test_a_size_may_be_fixed_in_one_model_only(ort):
    Path("free.onnx").write_bytes(networks.perceptron(batch="n")[0])
    Path("half.onnx").write_bytes(networks.perceptron(dtype=np.float16, batch=3)[0])
    for flags in "", "--dim n=3":
        assert "agree" in ort(f"compare free.onnx half.onnx --tolerance 0.01 {flags}")


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("x_y.onnx", 2, "name a second model"),
        ("x_y.onnx absent.onnx", 3, "absent.onnx"),
        ("x_y.onnx z_y.onnx", 2, "other inputs"),
        ("x_y.onnx x_z.onnx", 2, "share no output"),
    ],
)
def test_mistakes_are_named(ort, line, status, message):
    for x, y in "xy", "zy", "xz":
        Path(f"{x}_{y}.onnx").write_bytes(model([node("Neg", x, y)], {x: random(2)}, y))
    assert message in ort(f"compare {line}", status=status)

"""The bodies of If, Loop and Scan are quantized for the calls that they get."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import ort_core
from tests.models import model, node, random
from tests.quantize.networks import BLIND_ROWS, attention, body, bottleneck, branching


def quantized_bodies(result):
    graphs = [(a.name, a.g) for each in result.model.graph.node for a in each.attribute]
    return {name for name, g in graphs if any(n.op_type == "QuantizeLinear" for n in g.node)}


def within_an_if(network, outside=()):
    """All its nodes but those named are in the branch that is taken."""
    source, feed = network
    proto = onnx.load_from_string(source)
    inner = [each for each in proto.graph.node if each.name not in outside]
    inner[-1].output[0] = "result"
    branches = {
        "then_branch": body(inner, {}, "result"),
        "else_branch": body([node("Neg", "x", "other")], {}, "other"),
    }
    nodes = [*(n for n in proto.graph.node if n.name in outside), node("If", "on", "y", **branches)]
    weights = {t.name: onnx.numpy_helper.to_array(t) for t in proto.graph.initializer}

    def with_flag(seed, **arguments):
        return {**feed(seed, **arguments), "on": np.array(True)}

    return model(nodes, with_flag(0), "y", weights), with_flag


def test_each_branch_has_the_ranges_of_its_own_feeds(quantized):
    result = quantized(branching())
    onnx.checker.check_model(result.model, full_check=True)
    assert quantized_bodies(result) == {"then_branch", "else_branch"}
    assert max(result.error(flag=True), result.error(flag=False)) < 0.03
    assert result.error() / 2 < result.report.error < result.error() * 1.5


def test_a_branch_that_no_feed_takes_stays_in_float(quantized):
    source, feed = branching()
    result = quantized((source, lambda seed, flag=True: feed(seed, flag)))
    assert quantized_bodies(result) == {"then_branch"}
    assert result.error(flag=False) < 1e-6


def test_a_body_is_widened_as_one_node(quantized):
    result = quantized(within_an_if(bottleneck()), max_error=0.05)
    assert result.report.widened == {"y": 16}
    assert result.error() < 0.05


@pytest.mark.parametrize("masking", [name for name in BLIND_ROWS if "selection" not in name])
def test_a_mask_from_outside_the_body(quantized, masking):
    result = quantized(within_an_if(attention(masking), ["bias"]), activations=16)
    lengths = [1, 2, 3, 4, 5, 6, 7, 8 if masking in ("mild", "mild twice") else 0]
    assert result.error(lengths=lengths) < 0.015


STEP = [node("MatMul", "state w", "sum"), node("Tanh", "sum", "next")]


def looping(condition, trips):
    inputs = {"i": TensorProto.INT64, "on": TensorProto.BOOL, "state": 1, "time": 1}
    nodes = [*STEP, node("Add", "time tick", "later"), condition]
    graph = body(nodes, inputs, "more next later")
    graph.output[0].CopyFrom(helper.make_tensor_value_info("more", TensorProto.BOOL, []))
    for info in graph.input[:2]:
        info.type.tensor_type.shape.SetInParent()
    nodes = [node("Loop", "trips yes x tick", "y end", body=graph)]
    weights = {"w": random(8, 8) / 3, "trips": np.array(trips), "yes": np.array(True)}
    weights |= {"tick": np.float32(0.25), "one": np.float32(1)}
    source = model(nodes, {"x": random(16, 8)}, "y end", weights)
    return source, lambda seed: {"x": random(16, 8, seed=seed)}


def test_a_loop(quantized):
    result = quantized(looping(node("Identity", "on", "more"), 20), activations=16)
    assert quantized_bodies(result) == {"body"}
    assert result.error() < 0.1


def test_a_loop_that_waits_for_a_float_is_not_quantized(quantized):
    with pytest.raises(ort_core.InvalidArgument, match="no float op"):
        quantized(looping(node("Less", "later one", "more"), 2**63 - 1))


def test_a_scan(quantized):
    graph = body([node("Add", "last row", "state"), *STEP], {"last": 1, "row": 1}, "next")
    nodes = [node("Scan", "first x", "y", body=graph, num_scan_inputs=1)]
    weights = {"w": random(8, 8) / 4, "first": np.zeros((4, 8), np.float32)}
    source = model(nodes, {"x": random(5, 4, 8)}, "y", weights)
    result = quantized((source, lambda seed: {"x": random(5, 4, 8, seed=seed)}))
    assert quantized_bodies(result) == {"body"}
    assert result.error() < 0.04

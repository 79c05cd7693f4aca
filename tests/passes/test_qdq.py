"""QDQ units, and quantizing on the host against onnxruntime."""

import numpy as np
import pytest

from ort_core.loading.model import load_model
from ort_core.passes.builder import Policy
from ort_core.passes.qdq import Quantization, qdq_units, separate_dequantizers
from ort_core.passes.simplify import simplify
from tests.models import model, node, one_op, oracle, random

CONSTANTS = {"s": np.float32(0.1), "z": np.uint8(0), "middle": np.uint8(128)}


def graph_of(nodes, outputs="y"):
    graph = load_model(model(nodes, {"x": ("u1", [4])}, outputs, CONSTANTS)).graph
    return separate_dequantizers(simplify(graph, graph.inputs, Policy(lambda _: None)))


def members(graph):
    return [[member.op_type[:4] for member in unit.members] for unit in qdq_units(graph)]


def test_each_consumer_gets_its_own_dequantizer():
    nodes = [node("DequantizeLinear", "x s z", "d")]
    for op_type, name in (("Neg", "y"), ("Abs", "w")):
        nodes += [node(op_type, "d", f"{name}f"), node("QuantizeLinear", f"{name}f s z", name)]
    graph = graph_of(nodes, "y w d")
    assert members(graph) == [["Dequ", "Neg", "Quan"], ["Dequ", "Abs", "Quan"]]
    assert len({n.name for n in graph.nodes}) == len(graph.nodes) == 7
    assert all(unit.node.inputs == graph.inputs for unit in qdq_units(graph))


@pytest.mark.parametrize(
    ("zero_point", "outputs", "expected"),
    [("z", "y", [["Dequ", "Neg", "Relu", "Quan"]]), ("middle", "y", []), ("z", "y n", [])],
)
def test_a_relu_joins_only_where_saturation_replaces_it(zero_point, outputs, expected):
    nodes = [
        node("DequantizeLinear", "x s middle", "d"),
        node("Neg", "d", "n"),
        node("Relu", "n", "r"),
        node("QuantizeLinear", f"r s {zero_point}", "y"),
    ]
    assert members(graph_of(nodes, outputs)) == expected


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.uint16, np.int16])
@pytest.mark.parametrize(
    ("shape", "axis", "block"), [((), None, 0), ((6,), 1, 0), ((3, 2, 5), 1, 4)]
)
def test_host_kernels(dtype, shape, axis, block):
    x, scale = random(3, 6, 5) * 40, np.asarray(abs(random(*shape)) / 9 + np.float32(0.01))
    quantization = Quantization(scale, np.asarray(random(*shape, dtype=dtype)), axis, block)
    parameters = scale, quantization.zero_point
    (integers,) = oracle(*one_op("QuantizeLinear", x, *parameters, block_size=block))
    (reals,) = oracle(*one_op("DequantizeLinear", integers, *parameters, block_size=block))
    np.testing.assert_array_equal(quantization.quantize(x), integers, strict=True)
    np.testing.assert_array_equal(quantization.dequantize(integers), reals, strict=True)

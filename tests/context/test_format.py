"""The cpu provider's context format. What a release wrote must load in every later one."""

import base64
import struct
import zlib
from pathlib import Path
from random import Random

import ml_dtypes
import numpy as np
import onnx
import pytest

import ort_core
from ort_core.provider import Graph, Value
from ort_core.provider.contexts import load_graphs, save_graphs
from tests.models import assert_same, graph, model, node, oracle, session

VERSION_1 = Path(__file__).with_name("format_1.txt")  # never to be written again
FEEDS = {"x": np.arange(32, dtype=np.float32).reshape(2, 16) / 8, "flag": np.array(True)}


def source():
    branches = {
        "then_branch": graph([node("LeakyRelu", "m", "t", alpha=0.25)], {}, "t"),
        "else_branch": graph([node("Identity", "x", "e")], {}, "e"),
    }
    nodes = [
        node("MatMul", "x w", "m"),
        node("If", "flag", "chosen", **branches),
        node("ReduceMean", "chosen", "mean", axes=[0]),
        node("Gelu", "mean", "y", domain="com.microsoft"),
        node("ArgMax", "x", "best", axis=0, keepdims=0),
        node("Gather", "words best", "word"),
    ]
    weights = {
        "w": (np.arange(256, dtype=np.float32).reshape(16, 16) % 7 - 3),
        "words": np.array(["no", "yes"], object),
    }
    return model(
        nodes, {"x": (np.float32, ["n", 16]), "flag": (bool, [])}, "y word", weights, opset=13
    )


@pytest.mark.parametrize("flag", [True, False])
def test_a_context_model_of_format_version_1_loads(flag):
    feeds = {**FEEDS, "flag": np.array(flag)}
    ours = session(base64.b64decode(VERSION_1.read_text()))
    assert_same(ours.run(None, feeds), oracle(source(), feeds))


def classical_source():
    """Its nodes become ops of the domain `ort_core`, which are thus part of the format."""
    tree = {
        "nodes_treeids": [0, 0, 0],
        "nodes_nodeids": [0, 1, 2],
        "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
        "nodes_featureids": [1, 0, 0],
        "nodes_values": [1.0, 0.0, 0.0],
        "nodes_truenodeids": [1, 0, 0],
        "nodes_falsenodeids": [2, 0, 0],
        "target_treeids": [0, 0],
        "target_nodeids": [1, 2],
        "target_ids": [0, 0],
        "target_weights": [3.0, -5.0],
        "n_targets": 1,
    }
    machine = {
        "classlabels_ints": [4, 5, 6],
        "vectors_per_class": [1, 1, 1],
        "support_vectors": [(number % 5 - 2) / 8 for number in range(48)],
        "coefficients": [0.5, -0.25, 1.0, 0.75, -1.0, 0.25],
        "rho": [0.1, -0.2, 0.3],
        "prob_a": [-1.0, -2.0, -1.5],
        "prob_b": [0.1, 0.0, -0.1],
        "kernel_params": [1.0, 0.0, 3.0],
    }
    nodes = [
        node("TreeEnsembleRegressor", "x", "score", domain="ai.onnx.ml", **tree),
        node("SVMClassifier", "x", "label chances", domain="ai.onnx.ml", **machine),
    ]
    return model(nodes, {"x": (np.float32, ["n", 16])}, "score label chances")


def test_the_inner_ops_of_format_version_1_keep_their_meaning():
    stored = base64.b64decode(VERSION_1.with_stem("format_1_classical").read_text())
    ours, feeds = session(stored), {"x": FEEDS["x"]}
    assert {"TreeScores", "PairwiseCoupling"} <= {place.op_type for place in ours.explain()}
    assert_same(ours.run(None, feeds), oracle(classical_source(), feeds))


def test_a_new_context_has_the_header_of_version_1():
    assert save_graphs({})[:12] == b"ORTGRAPH\x01\0\0\0"


@pytest.mark.parametrize("count", [3, 4099])
@pytest.mark.parametrize(
    "dtype", [bool, np.uint64, np.float16, np.complex64, ml_dtypes.bfloat16, ml_dtypes.int4, object]
)
def test_constants_keep_their_type_and_values(dtype, count):
    values = (np.arange(2 * count) % 7).astype(str if dtype is object else int).astype(dtype)
    array = values.reshape(count, 2).T
    (loaded,) = load_graphs(save_graphs({"g": Graph((), (Value.of(array),), ())}))["g"].nodes
    np.testing.assert_array_equal(loaded.input(0).array, array, strict=True)


def test_changes_behind_a_right_checksum_give_an_error_or_a_graph():
    (stored,) = onnx.load_from_string(base64.b64decode(VERSION_1.read_text())).graph.node
    (context,) = [a.s for a in stored.attribute if a.name == "ep_cache_context"]
    random, errors = Random(0), 0
    for _ in range(300):
        body = bytearray(context[16:])
        body[random.randrange(len(body) - 1024)] = random.randrange(256)
        try:
            load_graphs(context[:12] + struct.pack("<I", zlib.crc32(body)) + body)
        except ort_core.InvalidGraph:
            errors += 1
    assert errors > 100

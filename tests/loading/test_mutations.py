"""Seeded mutations of small models. Each one loads and runs, or raises a session's error.

ORT_CORE_FUZZ_ROUNDS multiplies the number of mutations.
"""

import contextlib
import os
from random import Random

import numpy as np
import onnx
import pytest
from google.protobuf.descriptor import FieldDescriptor
from onnx import helper

from ort_core.errors import SESSION_ERRORS
from tests.models import graph, model, node, one_op, random, session

ROUNDS = int(os.environ.get("ORT_CORE_FUZZ_ROUNDS", "1"))
MUTANTS = 40  # of each model in a round
MS, ML = "com.microsoft", "ai.onnx.ml"
INTEGERS = [-(2**31), -5, -2, -1, 0, 1, 2, 3, 4, 7, 9, 16, 2**45, 2**63 - 1]
OPS = [
    "Add",
    "Concat",
    "Conv",
    "Expand",
    "Gather",
    "Gemm",
    "If",
    "Loop",
    "Pad",
    "Range",
    "Reshape",
    "Slice",
    "Split",
    "Tile",
    "TopK",
]


def built(nodes, feeds, constants, outputs="y", **options):
    inputs = {name: (x.dtype, ["n", *x.shape[1:]][: x.ndim]) for name, x in feeds.items()}
    return model(nodes, inputs, outputs, constants, **options), feeds


def convolutional():
    nodes = [
        node("Conv", "x w b", "c", pads=[1, 1, 1, 1], strides=[2, 2], group=1),
        node("MaxPool", "c", "p", kernel_shape=[2, 2], ceil_mode=1),
        node("Resize", ["p", "", "scales"], "r", mode="linear"),
        node("Flatten", "r", "f", axis=2),
        node("Gemm", "f m", "g", transB=1, alpha=0.5),
        node("Softmax", "g", "y", axis=-1),
    ]
    weights = {"w": random(4, 2, 3, 3), "b": random(4), "m": random(300, 16)}
    return built(nodes, {"x": random(1, 2, 6, 6)}, weights | {"scales": np.float32([1, 1, 2, 2])})


def shape_arithmetic():
    nodes = [
        node("Gather", "table ids", "e", axis=0),
        node("Shape", "e", "s", end=2),
        node("Constant", "", "tail", value_ints=[2, -1]),
        node("Concat", "s tail", "target", axis=0),
        node("Reshape", "e target", "r"),
        node("Transpose", "r", "t", perm=[0, 2, 1, 3]),
        node("Slice", "t start end axis", "cut"),
        node("Pad", "cut pads", "padded", mode="reflect"),
        node("Split", "padded", "a b", axis=1, num_outputs=2),
        node("Mul", "a b", "m"),
        node("Cast", "m", "c", to=10),
        node("ReduceMean", "c axis", "y", keepdims=0),
    ]
    numbers = {"start": [1], "end": [9], "axis": [2], "pads": [0, 0, 1, 0, 0, 0, 0, 1]}
    constants = {name: np.int64(value) for name, value in numbers.items()}
    return built(nodes, {"ids": np.int64([[0, 4, 2]])}, constants | {"table": random(5, 4)})


def control_flow():
    """The Loop ends by its count and by its condition, so that no mutation makes it endless."""
    x, flag, count = random(2, 3), np.array(True), np.array(2, np.int64)
    branches = {
        "then_branch": graph([node("Add", "v x", "t")], {}, "t"),
        "else_branch": graph([node("Scaled", "v", "e", domain="local", alpha=0.5)], {}, "e"),
    }
    steps = [node("If", "go", "next", **branches), node("Less", "i count", "again")]
    body = graph(steps, {"i": count, "go": flag, "v": x}, "again next v")
    inner = node("LeakyRelu", "a", "b")
    inner.attribute.add(name="alpha", ref_attr_name="alpha", type=onnx.AttributeProto.FLOAT)
    imports = [helper.make_opsetid("", 21)]
    function = helper.make_function("local", "Scaled", ["a"], ["b"], [inner], imports, ["alpha"])
    nodes = [node("Loop", "count flag x", "y all", body=body)]
    return built(nodes, {"x": x, "flag": flag, "count": count}, {}, "y all", functions=[function])


def quantized():
    nodes = [
        node("QuantizeLinear", "x scale zero", "q"),
        node("DequantizeLinear", "q scale zero", "d"),
        node("MatMulNBits", "d b scales", "p", domain=MS, K=16, N=12, block_size=16, bits=4),
        node("Attention", "p w bias", "a", domain=MS, num_heads=2, unidirectional=1),
        node("SkipLayerNormalization", "a p gamma", "y", domain=MS, epsilon=0.1),
    ]
    constants = {"scale": np.float32(0.1), "zero": np.uint8(128), "gamma": random(12)}
    constants |= {"b": random(12, 1, 8, dtype=np.uint8), "scales": random(12)}
    return built(
        nodes, {"x": random(1, 3, 16)}, constants | {"w": random(12, 36), "bias": random(36)}
    )


def trees():
    attributes = {
        "nodes_treeids": [0, 0, 0],
        "nodes_nodeids": [0, 1, 2],
        "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
        "nodes_featureids": [1, 0, 0],
        "nodes_values": [0.5, 0.0, 0.0],
        "nodes_truenodeids": [1, 0, 0],
        "nodes_falsenodeids": [2, 0, 0],
        "class_treeids": [0, 0],
        "class_nodeids": [1, 2],
        "class_ids": [0, 2],
        "class_weights": [1.0, 0.5],
        "classlabels_int64s": [4, 5, 6],
        "post_transform": "SOFTMAX",
    }
    return one_op("TreeEnsembleClassifier", random(4, 2), domain=ML, outputs=2, **attributes)


def mutate_bytes(source, rng):
    content = bytearray(source)
    # The structure lies around the weights, at both ends of the file.
    at = rng.randrange(min(len(content), 700)) * rng.choice([1, -1])
    match rng.randrange(4):
        case 0:
            content[at] ^= 1 << rng.randrange(8)
        case 1:
            content[at] = rng.choice([0, 1, 127, 128, 255])
        case 2:
            del content[at]
        case 3:
            del content[at:]
    return bytes(content)


def fields_of(message):
    for field, value in message.ListFields():
        yield message, field
        if field.message_type:
            for child in value if field.is_repeated else [value]:
                yield from fields_of(child)


def mutate_fields(source, rng):
    proto = onnx.load_from_string(source)
    names = ["", *(name for each in proto.graph.node for name in (*each.input, *each.output))]
    message, field = rng.choice(list(fields_of(proto)))
    old = getattr(message, field.name)
    index = rng.randrange(len(old)) if field.is_repeated else None
    if field.message_type or rng.random() < 0.15:
        if index is None:
            message.ClearField(field.name)
        elif rng.random() < 0.7:
            del old[index]
        else:
            old.append(old[index])
        return proto.SerializeToString()
    if field.name == "raw_data" and message.data_type == onnx.TensorProto.INT64:
        numbers = np.frombuffer(old, np.int64).copy()
        numbers[rng.randrange(len(numbers))] = rng.choice(INTEGERS)
        new = numbers.tobytes()
    else:
        new = rng.choice(
            {
                FieldDescriptor.TYPE_STRING: OPS if field.name == "op_type" else names,
                FieldDescriptor.TYPE_BYTES: [b"", b"odd", b"\xff"],
                FieldDescriptor.TYPE_FLOAT: [0.0, -1.0, 1e30, np.inf, np.nan],
                FieldDescriptor.TYPE_ENUM: range(9),
                FieldDescriptor.TYPE_INT32: range(-1, 28),
            }.get(field.type, INTEGERS)
        )
    if index is None:
        setattr(message, field.name, new)
    else:
        old[index] = new
    return proto.SerializeToString()


BUILDERS = [convolutional, shape_arithmetic, control_flow, quantized, trees]


def mutant(source, seed):
    rng = Random(seed)
    if seed % 3 == 0:
        return mutate_bytes(source, rng)
    return mutate_fields(source, rng)


@pytest.mark.parametrize("build", BUILDERS)
def test_the_unchanged_model_runs(build):
    source, feeds = build()
    assert all(np.isfinite(output).all() for output in session(source).run(None, feeds))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("round_", range(ROUNDS))
@pytest.mark.parametrize("build", BUILDERS)
def test_a_mutant_raises_only_a_sessions_errors(build, round_):
    source, feeds = build()
    for seed in range(round_ * MUTANTS, (round_ + 1) * MUTANTS):
        print("seed", seed)
        with contextlib.suppress(*SESSION_ERRORS):
            session(mutant(source, seed)).run(None, feeds)

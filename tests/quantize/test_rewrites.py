"""The float rewrites change no result, and a product's matrix form is the product."""

import numpy as np
import pytest

from ort_core.loading.model import load_model
from ort_core.provider.export import to_model
from ort_core.quantize.data import stored_feeds
from ort_core.quantize.equalization import equalized
from ort_core.quantize.interpreter import Interpreter
from ort_core.quantize.preparation import prepared
from ort_core.quantize.products import matrices, sampled_patches
from tests.models import assert_same, model, node, one_op, oracle, random


def graph_of(source):
    loaded = load_model(source)
    return prepared(loaded, loaded.description.inputs, ["Gelu"], Interpreter().policy)


def random_network(seed):
    """Ops on values of shape (2, 4, 4, 4), where a mistaken axis changes the result."""
    rng = np.random.default_rng(seed)
    nodes, names = [], ["x"]
    weights = {"zero": np.float32(0), "axes": np.array([2]), "flat": np.array([2, 4, 16])}
    weights |= {"shape": np.array([2, 4, 4, 4]), "pads": np.array([0, 1, 0, 0, 0, -1, 0, 0])}

    def add(op_type, *inputs, **attributes):
        nodes.append(node(op_type, inputs, [name := f"v{len(nodes)}"], **attributes))
        return name

    def weight(*shape):
        sizes = np.exp(rng.normal(0, 1, shape[:1] + (1,) * (len(shape) - 1)))
        weights[name := f"w{len(weights)}"] = np.float32(rng.normal(0, 0.4, shape) * sizes)
        return name

    def conv(x):
        group = int(rng.choice([1, 2, 4]))
        op_type = rng.choice(["Conv", "ConvTranspose"])
        return add(op_type, x, weight(4, 4 // group, 3, 3), weight(4), group=group, pads=[1] * 4)

    steps = [
        *[conv] * 6,
        lambda x: add("MatMul", x, weight(4, 4)),
        lambda x: add(rng.choice(["Relu", "LeakyRelu", "Tanh"]), x),
        lambda x: add(rng.choice(["Add", "Sub", "Mul"]), x, rng.choice(names)),
        lambda x: add(rng.choice(["Add", "Sub", "Mul", "Div"]), x, weight(4, *[1] * (seed % 3))),
        lambda x: add("Sub", weight(4, 1, 1), x),
        lambda x: add("Mul", x, add("Sigmoid", conv(add("ReduceMean", x, "axes")))),
        lambda x: add("Transpose", x, perm=[0, *map(int, rng.permutation(3) + 1)]),
        lambda x: add("Reshape", add("Relu", add("Reshape", x, "flat")), "shape"),
        lambda x: add("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4),
        lambda x: add("Pad", x, "pads"),
        lambda x: add("LayerNormalization", x, weight(4), weight(4)),
        lambda x: add("Conv", add("Concat", x, rng.choice(names), axis=1), weight(4, 8, 1, 1)),
    ]
    for _ in range(10):
        names.append(steps[rng.integers(len(steps))](names[-1]))
    return model(nodes, {"x": random(2, 4, 4, 4)}, names[-1:], weights)


@pytest.mark.parametrize("seed", range(30))
def test_folding_and_equalizing_keep_the_function(seed, tmp_path):
    source, feed = random_network(seed), {"x": random(2, 4, 4, 4)}
    feeds = stored_feeds([feed], load_model(source).description, tmp_path)
    written = to_model(equalized(graph_of(source), feeds, 8, 8)).SerializeToString()
    (expected,) = oracle(source, feed)
    assert_same(oracle(written, feed), [expected], atol=1e-4 * abs(expected).max())


@pytest.mark.parametrize(
    ("op_type", "x", "w", "attributes"),
    [
        ("Gemm", (5, 4), (4, 3), {"alpha": 2.0}),
        ("Conv", (2, 4, 9), (6, 2, 3), {"group": 2, "dilations": [2], "pads": [3, 0]}),
        ("Conv", (1, 3, 7, 6), (4, 3, 3, 2), {"strides": [2, 1], "auto_pad": "SAME_LOWER"}),
        ("Conv", (1, 2, 3, 4, 5), (2, 1, 2, 2, 2), {"group": 2}),
        ("ConvTranspose", (2, 4, 3, 4), (4, 3, 3, 2), {"strides": [2, 3], "pads": [1, 0, 0, 1]}),
        ("ConvTranspose", (1, 4, 5), (4, 3, 2), {"group": 2, "dilations": [2], "strides": [3]}),
    ],
)
def test_patches_times_matrices_are_the_product(op_type, x, w, attributes):
    source, feeds = one_op(op_type, random(*x), random(*w), constant=[1], **attributes)
    (product,), (expected,) = graph_of(source).nodes, oracle(source, feeds)
    weights, patches = matrices(product), sampled_patches(product, feeds["x0"], 10**6, 0)
    result = weights.reshape(*weights.shape[:2], -1) @ patches.mT
    channels = expected.shape[1]
    assert_same(result.reshape(channels, -1), expected.swapaxes(0, 1).reshape(channels, -1))

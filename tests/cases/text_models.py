"""Models from nodes in ONNX's text syntax, with answers that NumPy computes."""

import numpy as np
import onnx

from tests.models import assert_same, model, random, session


def from_text(text, inputs, outputs="y", constants=None, free=True, **options):
    """`inputs` has an example array for each input. If `free`, it gives only the rank."""
    nodes = onnx.parser.parse_graph(f"case () => () {{{text}}}").node
    declared = {name: (x.dtype, [None] * x.ndim) if free else x for name, x in inputs.items()}
    return model(nodes, declared, outputs, constants, **options)


def check_text(text, feeds, expected, constants=None, **options):
    """Check a graph with fixed shapes, with free ones, and with its inputs as constants."""
    expected = expected if isinstance(expected, dict) else {"y": expected}
    for inputs, free in [(feeds, False), (feeds, True), ({}, False)]:
        weights = (constants or {}) | ({} if inputs else feeds)
        ours = session(from_text(text, inputs, list(expected), weights, free, **options))
        assert_same(ours.run(None, inputs), list(map(np.asarray, expected.values())), atol=1e-4)


def softmax(x):
    powers = np.exp(x.astype(np.float64) - x.max(-1, keepdims=True))
    return np.float32(powers / powers.sum(-1, keepdims=True))


def residual_block(width, seed=0):
    """A model from x to y, and the same function in NumPy."""
    w = random(width, width, seed=seed) / np.float32(width**0.5)
    text = "p = MatMul(x, w) t = Tanh(p) s = Add(t, x) y = Softmax(s)"
    return from_text(text, {"x": w}, "y", {"w": w}), lambda x: [softmax(np.tanh(x @ w) + x)]

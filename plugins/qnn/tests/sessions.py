"""Sessions on QNN alone, and QDQ forms of float models."""

import numpy as np
import onnx
from onnx import numpy_helper

from ort_qnn import compiling
from ort_qnn.binding.graphs import QnnContext
from tests.models import assert_same, node, oracle, session

QNN = "QNNExecutionProvider"
NO_FALLBACK = {"session.disable_cpu_ep_fallback": 1}


def qnn_session(source, config=NO_FALLBACK, **options):
    return session(source, [(QNN, {"soc_model": "60", **options})], config)


def check(source, feeds, config=NO_FALLBACK, tolerance=5e-3, expected=None, **options):
    """Compare with onnxruntime's CPU provider. The HTP computes floats in 16 bits, so errors are
    measured against the largest output.
    """
    ours = qnn_session(source, config, **options)
    expected = oracle(source, feeds) if expected is None else expected
    for actual, wanted in zip(ours.run(None, feeds), expected, strict=True):
        largest = np.nanmax(np.abs(wanted.astype(float)), initial=0)
        assert_same(actual, wanted, rtol=0, atol=tolerance * largest)
    return ours


def qnn_ops(source, monkeypatch, feeds=None, **arguments):
    """The ops that are handed to the library for a model, but for those that watch for overflow.

    Its results are checked too.
    """
    seen, compile_graph = [], QnnContext.compile

    def recording(context, name, network, *rest):
        seen.extend(network.ops)
        return compile_graph(context, name, network, *rest)

    monkeypatch.setattr(QnnContext, "compile", recording)
    monkeypatch.setattr(compiling, "watches_for", lambda *_: [])
    check(source, feeds, **arguments)
    return seen


def encoding(array, dtype, axis=None):
    """A scale and a zero point that cover `array`. Signed types are symmetric."""
    others = None if axis is None else tuple(a for a in range(array.ndim) if a != axis)
    low, high = np.minimum(array.min(others), 0), np.maximum(array.max(others), 1e-3)
    limits = np.iinfo(dtype)
    if limits.min:
        scale = np.maximum(-low, high) / limits.max
        return np.asarray(scale, np.float32), np.zeros(scale.shape, dtype)
    scale = (high - low) / limits.max
    return np.asarray(scale, np.float32), np.asarray(np.rint(-low / scale)).astype(dtype)


def as_qdq(source, feeds, dtype, weight_axis=None, keep_float=()):
    """A one-node model with its floats quantized, as onnxruntime's quantizer would write it.

    With `weight_axis`, input 1 is int8 by channel, and input 2 is an int32 bias. The feeds are
    moved onto their grid, since near a tie the HTP may round to the other side.
    """
    model = onnx.load_from_string(source)
    (target,), graph = model.graph.node, model.graph
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    before, after, constants, scales = [], [], {}, {}

    def pair(name, array, source, result):
        constants[f"{name}_scale"], constants[f"{name}_zero"] = encoding(array, dtype)
        scales[name], parameters = constants[f"{name}_scale"], f"{name}_scale {name}_zero"
        return [
            node("QuantizeLinear", f"{source} {parameters}", f"{name}_q"),
            node("DequantizeLinear", f"{name}_q {parameters}", result),
        ]

    for index, name in enumerate(target.input):
        array = feeds.get(name, weights.get(name))
        if array is None or array.dtype != np.float32 or index in keep_float:
            continue
        target.input[index] = f"{name}_dq"
        if name in feeds or weight_axis is None:
            before += pair(name, array, name, f"{name}_dq")
            if name in feeds:
                feeds[name] = np.rint(array / scales[name]) * scales[name]
            continue
        axis = weight_axis if index == 1 else 0
        scale, zero = encoding(array, np.int8, axis)
        if index == 2:
            scale, zero = scales["x0"] * scales["x1"], np.zeros(array.shape, np.int32)
        spread = scale.reshape(-1, *[1] * (array.ndim - 1 - axis))
        scales[name] = constants[f"{name}_scale"] = scale
        constants |= {f"{name}_q": np.rint(array / spread).astype(zero.dtype), f"{name}_zero": zero}
        inputs = f"{name}_q {name}_scale {name}_zero"
        before.append(node("DequantizeLinear", inputs, f"{name}_dq", axis=axis))
    for index, (name, array) in enumerate(zip(target.output, oracle(source, feeds), strict=True)):
        if array.dtype == np.float32:
            target.output[index] = f"{name}_float"
            after += pair(name, array, f"{name}_float", name)
    target.name = "target"
    nodes = [*before, onnx.NodeProto.FromString(target.SerializeToString()), *after]
    graph.ClearField("node")
    graph.node.extend(nodes)
    graph.initializer.extend(numpy_helper.from_array(v, name) for name, v in constants.items())
    return model.SerializeToString()

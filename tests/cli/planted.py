"""Seeded models with one fault each, among the rounding errors of all their other nodes."""

from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnxruntime import quantization

from ort_core.quantize import quantize
from tests.models import model, node, random
from tests.packages import Plugin, registered
from tests.plugins.test_vendor_compilers import compile_onnx
from tests.quantize.conftest import OPS, QuantizationRules
from tests.toy_provider import relu, toy_provider

WIDTH = 24
ACTIVATIONS = {"Relu": relu, "Tanh": np.tanh, "Sigmoid": lambda x: 1 / (1 + np.exp(-x))}
KERNELS = {"MatMul": lambda a, b: a @ b, "Add": np.add, "Mul": np.multiply, **ACTIVATIONS}


class Network:
    """Dense layers, some with a residual or a gate. `special` has the nodes that end one layer."""

    def __init__(self, seed, special=lambda x, y: [node("Tanh", [x], [y])]):
        self.seed, self.choose = seed, np.random.default_rng(seed).choice
        self.rows, depth = int(self.choose([1, 8, 32])), self.choose([3, 4, 5])
        self.layer = self.choose(depth)
        nodes, weights, x = [], {"big": np.float32(3e5), "small": np.float32(1 / 3e5)}, "x"
        for i in range(depth):
            sizes = np.geomspace(0.5, 2, WIDTH, dtype=np.float32)
            weights[f"w{i}"] = random(WIDTH, WIDTH, seed=10 * seed + i) / 5 * sizes
            weights[f"b{i}"] = random(WIDTH, seed=10 * seed + i) / 3
            nodes += [node("MatMul", f"{x} w{i}", f"p{i}"), node("Add", f"p{i} b{i}", f"s{i}")]
            plain = [node(self.choose(list(ACTIVATIONS)), f"s{i}", f"a{i}")]
            nodes += special(f"s{i}", f"a{i}") if i == self.layer else plain
            if joint := self.choose(["", "Add", "Add", "Mul"]):
                nodes.append(node(joint, f"a{i} {x}", f"j{i}"))
            x = nodes[-1].name
        nodes.append(node("MatMul", f"{x} w0", "y"))
        kind = (np.float32, [self.rows, WIDTH])
        Path("float.onnx").write_bytes(model(nodes, {"x": kind}, {"y": kind}, weights))
        np.savez("feed.npz", **self.feed(0))

    def feed(self, number):
        return {"x": random(self.rows, WIDTH, seed=100 * self.seed + number)}


def by_onnxruntime(feeds, source="float.onnx", **options):
    class Reader(quantization.CalibrationDataReader):
        def get_next(self):
            return next(feeds, None)

    options.setdefault("activation_type", quantization.QuantType.QUInt8)
    quantization.quantize_static(source, "quantized.onnx", Reader(), **options)


def by_us(feeds, source="float.onnx"):
    rules = QuantizationRules(OPS, activation_types=("uint8", "uint16"), weight_bits=(8,))
    plugin = Plugin(
        ort_quantization=lambda: rules, ort_query_support=lambda graph: {}, ort_compile=compile_onnx
    )
    with registered(Toy=plugin):
        quantize(source, "quantized.onnx", feeds, provider="Toy", overwrite=True)


def rescale(writer, factor):
    """Multiply the range into which the node's result is quantized."""
    proto = onnx.load("quantized.onnx")
    (result,) = next(n.output for n in proto.graph.node if n.name == writer)
    first = next(n for n in proto.graph.node if n.input[:1] == [result])
    assert first.op_type == "QuantizeLinear"
    scale = next(t for t in proto.graph.initializer if t.name == first.input[1])
    planted = np.float32(numpy_helper.to_array(scale) * factor)
    proto.graph.initializer.append(numpy_helper.from_array(planted, "planted"))
    for each in proto.graph.node:
        if each.op_type.endswith("uantizeLinear") and first.output[0] in (
            *each.input,
            *each.output,
        ):
            each.input[1] = "planted"
    onnx.save(proto, "quantized.onnx")


def half_device(**kernels):
    """A provider that rounds each result to 16 bits."""

    def rounded(kernel, arity):
        def narrow(*operands):
            return kernel(*operands).astype(np.float16).astype(np.float32)

        return (lambda a: narrow(a)) if arity == 1 else (lambda a, b: narrow(a, b))

    binary = ("MatMul", "Add", "Mul")
    return toy_provider(
        {op: rounded(k, 1 + (op in binary)) for op, k in (KERNELS | kernels).items()}
    )


# Each of these gives the command's arguments, the faulty node and the cause.


@contextmanager
def clipped_range(seed):
    net = Network(seed)
    (by_us if seed % 2 else by_onnxruntime)(map(net.feed, range(16)))
    rescale(f"a{net.layer}", 0.3)
    yield "float.onnx quantized.onnx", f"a{net.layer}", "a clipped range"


@contextmanager
def overflow(seed):
    def special(x, y):
        return [node("Mul", [x, "big"], "huge"), node("Mul", "huge small", [y])]

    Network(seed, special)
    with half_device():
        yield "float.onnx -p toy", "huge", "overflow"


@contextmanager
def wrong_kernel(seed):
    net = Network(seed, lambda x, y: [node("Softsign", [x], [y])])
    with half_device(Softsign=np.sin):
        yield "float.onnx -p toy", f"a{net.layer}", "a device's fault"


@contextmanager
def wrong_op(seed):
    net = Network(seed)
    (by_us if seed % 2 else by_onnxruntime)(map(net.feed, range(16)))
    proto = onnx.load("quantized.onnx")
    next(n for n in proto.graph.node if n.name == f"a{net.layer}").op_type = "Cos"
    onnx.save(proto, "quantized.onnx")
    yield "float.onnx quantized.onnx", f"a{net.layer}", "a changed op or weight"


def planted(seed):
    return [clipped_range, overflow, wrong_kernel, wrong_op, clipped_range][seed % 5](seed)

from contextlib import ExitStack

import onnx
import pytest

from benchmarks.agreement import relative_error
from ort_core.provider.qdq import QuantizationRules
from ort_core.quantize import quantize
from tests.models import oracle
from tests.packages import Plugin, registered
from tests.plugins.test_vendor_compilers import compile_onnx

OPS = [
    *("Add", "Clip", "Concat", "Conv", "ConvTranspose", "Flatten", "Gather", "Gelu", "Gemm"),
    *("GlobalAveragePool", "LayerNormalization", "MatMul", "MaxPool", "Mul", "Relu", "Reshape"),
    *("Sigmoid", "Softmax", "Sub", "Tanh", "Transpose", "Where"),
]


@pytest.fixture
def toy():
    """Registers a provider that hands its partitions to onnxruntime, with the given rules."""
    with ExitStack() as stack:

        def register(refused=(), ops=OPS, **rules):
            rules = {"activation_types": ("uint8", "uint16"), "weight_bits": (8, 4), **rules}
            plugin = Plugin(
                ort_quantization=lambda: QuantizationRules(ops, **rules),
                ort_query_support=lambda graph: {
                    node: "no such unit" for node in graph.nodes if node.op_type in refused
                },
                ort_compile=compile_onnx,
            )
            stack.close()
            stack.enter_context(registered(Toy=plugin))

        register()
        yield register


class Result:
    """A model quantized for the toy provider. onnxruntime measures its error, on other feeds."""

    def __init__(self, path, source, feed, count=16, **options):
        self._source, self._feed = source, feed
        feeds = map(feed, range(count))
        self.report = quantize(source, path, feeds, provider="Toy", overwrite=True, **options)
        self.content = path.read_bytes()
        self.model = onnx.load(path)
        self.constants = {
            tensor.name: onnx.numpy_helper.to_array(tensor)
            for tensor in self.model.graph.initializer
        }
        self._makers = {name: node for node in self.model.graph.node for name in node.output}

    def error(self, **arguments):
        feeds = [self._feed(seed, **arguments) for seed in range(100, 108)]
        pairs = ((oracle(self.content, feed)[0], oracle(self._source, feed)[0]) for feed in feeds)
        return sum(relative_error(*pair) for pair in pairs) / len(feeds)

    def nodes(self, *op_types):
        return [node for node in self.model.graph.node if node.op_type in op_types]

    def encoding(self, name):
        """The scale and the zero point behind a value, or None if it is not dequantized."""
        maker = self._makers.get(name)
        is_dequantized = maker and maker.op_type == "DequantizeLinear"
        return [self.constants[each] for each in maker.input[1:]] if is_dequantized else None


@pytest.fixture
def quantized(toy, tmp_path):
    return lambda network, **options: Result(tmp_path / "qdq.onnx", *network, **options)

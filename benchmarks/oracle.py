"""onnxruntime as an oracle whose integer products are exact on any CPU.

Without VNNI, it adds pairs of uint8 by int8 products in 16 bits, which saturate.
"""

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from benchmarks.peer_options import session_options

_CPU = "CPUExecutionProvider"
# The position of each weight of an op, and of that weight's zero point.
_WEIGHTS = {
    **dict.fromkeys(("ConvInteger", "DynamicQuantizeMatMul", "MatMulInteger"), ((1, 3),)),
    **dict.fromkeys(("QGemm", "QLinearConv", "QLinearMatMul"), ((3, 5),)),
    "DynamicQuantizeLSTM": ((1, 9), (2, 11)),
    "MatMulIntegerToFloat": ((1, 5),),
    "QAttention": ((1, 7),),
}


def plain_session(source):
    """A session on one thread, with the graph rewrites off. `source` is a path or bytes."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    if isinstance(source, bytes) and any(op.encode() in source for op in _WEIGHTS):
        source = _with_unsigned_weights(onnx.load_from_string(source)).SerializeToString()
    return onnxruntime.InferenceSession(source, options, [_CPU])


def optimized_session(path):
    return onnxruntime.InferenceSession(path, session_options(onnxruntime), [_CPU])


def _with_unsigned_weights(model):
    """The same sums, with 128 added to each int8 weight and to its zero point."""
    graph = model.graph
    declared = (*graph.input, *onnx.shape_inference.infer_shapes(model).graph.value_info)
    signed = {info.name for info in declared if info.type.tensor_type.elem_type == TensorProto.INT8}
    signed |= {tensor.name for tensor in graph.initializer if tensor.data_type == TensorProto.INT8}
    nodes = []
    for node in graph.node:
        for weight, zero in _WEIGHTS.get(node.op_type, ()):
            if node.input[weight] in signed and node.input[0] not in signed:
                node.input.extend([""] * (zero + 1 - len(node.input)))
                for index in (weight, zero):
                    nodes += _shifted(node.input[index], name := f"unsigned/{len(nodes)}")
                    node.input[index] = name
        nodes.append(node)
    graph.ClearField("node")
    graph.node.extend(nodes)
    return model


def _shifted(source, name):
    def constant(output, value):
        return helper.make_node("Constant", [], [output], value=numpy_helper.from_array(value))

    if not source:
        return [constant(name, np.array(128, np.uint8))]
    wide, offset, moved = (f"{name}/{step}" for step in ("wide", "offset", "moved"))
    return [
        constant(offset, np.array(128, np.int32)),
        helper.make_node("Cast", [source], [wide], to=TensorProto.INT32),
        helper.make_node("Add", [wide, offset], [moved]),
        helper.make_node("Cast", [moved], [name], to=TensorProto.UINT8),
    ]

"""Comparing one op of com.microsoft with onnxruntime, in each way that it can be compiled."""

import onnx

from tests.models import assert_same, one_op, oracle, session

MS = "com.microsoft"
ARRAY_TIER = [("CPUExecutionProvider", {"codegen": 0})]


def check_everywhere(op_type, *operands, specified=list, atol=1e-5, **attributes):
    """With fixed sizes, and with a free first axis. `specified` picks the defined results."""
    source, feeds = one_op(op_type, *operands, **{"domain": MS, **attributes})
    expected = specified(oracle(source, feeds))
    for model, providers in (source, ARRAY_TIER), (with_free_batch(source), None):
        assert_same(specified(session(model, providers).run(None, feeds)), expected, atol=atol)


def with_free_batch(source):
    proto = onnx.load_from_string(source)
    for info in proto.graph.input:
        if len(dims := info.type.tensor_type.shape.dim) > 1:
            dims[0].Clear()
    return proto.SerializeToString()

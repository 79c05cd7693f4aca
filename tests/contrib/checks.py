"""Comparing one op of com.microsoft with onnxruntime, in each way that it can be compiled."""

from collections import defaultdict
from functools import cache

import numpy as np
import onnx
from onnxruntime.capi._pybind_state import get_all_operator_schema, get_all_opkernel_def

from tests.models import assert_same, one_op, oracle, session

MS = "com.microsoft"
ARRAY_TIER = [("CPUExecutionProvider", {"codegen": 0})]
OTHER_FLOATS = {"tensor(float16)": np.float16, "tensor(double)": np.float64}
# onnxruntime lists these kernels, and they raise an error.
LISTED_IN_VAIN = {("AttnLSTM", "tensor(double)"), ("UnfoldTensor", "tensor(float16)")}


@cache
def cpu_kernels():
    return [k for k in get_all_opkernel_def() if k.provider == "CPUExecutionProvider"]


def check_everywhere(op_type, *operands, specified=list, atol=1e-5, **attributes):
    """With fixed sizes, a free first axis and other floats. `specified` picks defined results."""
    source, feeds = one_op(op_type, *operands, **{"domain": MS, **attributes})
    expected = specified(oracle(source, feeds))
    for model, providers in (source, ARRAY_TIER), (with_free_batch(source), None):
        assert_same(specified(session(model, providers).run(None, feeds)), expected, atol=atol)
    for dtype, retyped in in_other_floats(op_type, operands, attributes.get("domain", MS)):
        source, feeds = one_op(op_type, *retyped, **{"domain": MS, **attributes})
        ours, tolerance = (
            session(source, ARRAY_TIER).run(None, feeds),
            3e-2 if dtype == "f2" else 1e-4,
        )
        assert_same(specified(ours), specified(oracle(source, feeds)), tolerance, tolerance)


@cache
def type_parameters():
    """For each op: the type parameter of each input, and the types that its kernels take."""
    inputs = {(s.domain, s.name): [i.typeStr for i in s.inputs] for s in get_all_operator_schema()}
    types = defaultdict(set)
    for kernel in cpu_kernels():
        for parameter, names in kernel.type_constraints.items():
            types[kernel.domain, kernel.op_name, parameter].update(names)
    return inputs, types


def in_other_floats(op_type, operands, domain):
    """The operands in each other float type that onnxruntime's kernel list has for the first."""
    inputs, types = type_parameters()
    parameters = inputs[domain, op_type]
    shared = parameters[0], "T_CACHE"
    is_retyped = [
        x is not None and x.dtype == "f4" and p in shared
        for x, p in zip(operands, parameters, strict=False)
    ]
    for name in sorted(types[domain, op_type, parameters[0]] & OTHER_FLOATS.keys()):
        if is_retyped[0] and (op_type, name) not in LISTED_IN_VAIN:
            dtype, pairs = np.dtype(OTHER_FLOATS[name]), zip(operands, is_retyped, strict=True)
            yield dtype, [x.astype(dtype) if flag else x for x, flag in pairs]


def with_free_batch(source):
    proto = onnx.load_from_string(source)
    for info in proto.graph.input:
        if len(dims := info.type.tensor_type.shape.dim) > 1:
            dims[0].Clear()
    return proto.SerializeToString()

"""ONNX's node tests again, in each element type and each older opset that their op allows."""

from collections import defaultdict

import numpy as np
import onnx
import pytest
from onnx import helper

from ort_core.graph.types import element_name
from tests.conformance.inferred_types import ARRAY_TIER, check_types
from tests.conformance.known_failures import KNOWN_NAMES
from tests.conformance.test_node_tests import all_tests
from tests.models import assert_same, oracle, session

TESTS_PER_OP = 2
DTYPES = map(helper.tensor_dtype_to_np_dtype, helper.get_all_tensor_dtypes())
BY_NAME = {f"tensor({element_name(dtype)})": dtype for dtype in DTYPES}
# A width must match, strings have no sum, and a function body needs weights of known size.
FIXED_TYPES = ("BitCast", "Col2Im", "CausalConvWithState")
RANDOM = ("Dropout", "Random", "Bernoulli")


@pytest.fixture(scope="module")
def samples():
    """A few tests of each op of the default domain that takes and returns tensors."""
    by_op = defaultdict(list)
    for test in all_tests():
        values = [*test.feeds.values(), *test.expected]
        is_plain = test.feeds and all(isinstance(value, np.ndarray) for value in values)
        if is_plain and onnx.defs.has(test.op_type) and test.name not in KNOWN_NAMES:
            by_op[test.op_type].append(test)
    return [test for tests in by_op.values() for test in tests[:TESTS_PER_OP]]


def retyped(test):
    """Models and feeds in which the type parameter of the first input takes each of its types."""
    model = onnx.load_from_string(test.model)
    (node,) = model.graph.node
    schema = onnx.defs.get_schema(test.op_type, model.opset_import[0].version)
    parameter, formals = schema.inputs[0].type_str, [*schema.inputs, *schema.inputs[-1:] * 9]
    names = {
        name
        for name, formal in zip(node.input, formals, strict=False)
        if formal.type_str == parameter
    }
    if any(attribute.HasField("g") for attribute in node.attribute) or test.op_type in FIXED_TYPES:
        return
    for output in model.graph.output:
        output.ClearField("type")
    for dtype in (BY_NAME[name] for name in sorted(schema.inputs[0].types) if name in BY_NAME):
        feeds = {k: converted(v, dtype) if k in names else v for k, v in test.feeds.items()}
        for info in model.graph.input:
            info.type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(
                feeds[info.name].dtype
            )
        yield dtype, model.SerializeToString(), feeds


def converted(array, dtype):
    if dtype.kind == "O":
        return np.array([str(item) for item in array.flat], object).reshape(array.shape)
    with np.errstate(all="ignore"):
        return array.astype(np.float64).astype(dtype) if array.dtype.kind != "O" else array


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_every_element_type(samples):
    failures = []
    for test in samples:
        for dtype, source, feeds in retyped(test):
            try:
                check_types(source, feeds)
                if dtype == np.float64 and not test.op_type.startswith(RANDOM):
                    results = session(source, ARRAY_TIER).run(None, feeds)
                    for got, want in zip(results, test.expected, strict=True):
                        if want.dtype == np.float32:
                            assert_same(got.astype(np.float32), want, rtol=1e-3, atol=1e-4)
            except Exception as error:
                failures.append(f"{test.name} in {dtype}: {error!r:.200}")
    assert not failures, "\n".join(failures)


def test_every_older_opset(samples):
    versions = defaultdict(set)
    for schema in onnx.defs.get_all_schemas_with_history():
        versions[schema.name].add(schema.since_version)
    failures, compared = [], 0
    for test in samples:
        model = onnx.load_from_string(test.model)
        model.ir_version = 10
        for opset in () if test.op_type.startswith(RANDOM) else sorted(versions[test.op_type]):
            model.opset_import[0].version = opset
            source = model.SerializeToString()
            try:
                onnx.checker.check_model(model, full_check=True)
                assert_same(oracle(source, test.feeds), test.expected, 2e-3, 1e-4)
            except Exception:
                continue  # the node is not valid in this opset, or means something else
            compared += 1
            try:
                assert_same(
                    session(source, ARRAY_TIER).run(None, test.feeds), test.expected, 2e-3, 1e-4
                )
            except Exception as error:
                failures.append(f"{test.name} in opset {opset}: {error!r:.200}")
    assert compared > 600
    assert not failures, "\n".join(failures)

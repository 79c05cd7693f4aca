"""A file that cannot be used gets an error that names the cause."""

import gzip
import pickle

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from ort_core.errors import InvalidGraph, InvalidProtobuf, NoSuchFile
from ort_core.loading.limits import MAX_NESTING
from tests.models import assert_same, graph, model, node, one_op, random, session

X = random(2, 100)
GOOD, FEEDS = one_op("MatMul", X, random(100, 100), constant=[1])


def refused(source, cause, kind=InvalidGraph):
    with pytest.raises(kind, match=cause):
        session(source.SerializeToString() if isinstance(source, onnx.ModelProto) else source)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (GOOD[:20_000], "truncated.*20,000 bytes"),
        (GOOD[:3], "truncated"),
        (bytes(1000), "corrupt"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:5e\nsize 90405\n", "Git LFS"),
        (b"\xef\xbb\xbf\n\n<!DOCTYPE html><html><body>Not found</body></html>", "web page"),
        (b'{"error": "Invalid credentials"}', "JSON"),
        (str(onnx.load_from_string(one_op("Relu", X)[0])).encode(), "text form"),
        (b"PK\x03\x04" + bytes(30), "ZIP"),
        (gzip.compress(GOOD, mtime=0), "gzip"),
        (pickle.dumps({"weights": 1}, 2), "pickle"),
        (b"\x14\0\0\0ORTM" + bytes(30), r"\.ort format"),
        (b'\x08\0\0\0\0\0\0\0{"a": 1}', "safetensors"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_model(tmp_path, content, cause):
    (tmp_path / "net.onnx").write_bytes(content)
    refused(tmp_path / "net.onnx", rf"net\.onnx.*{cause}", InvalidProtobuf)
    refused(content, cause, InvalidProtobuf)


def test_a_file_that_is_cut_just_after_its_graph():
    proto = onnx.load_from_string(GOOD)
    proto.ClearField("opset_import")
    refused(proto, "no opset.*truncated")


def test_a_path_that_is_no_file(tmp_path):
    refused(tmp_path / "absent.onnx", r"absent\.onnx.*cannot be read", NoSuchFile)
    refused(tmp_path, "cannot be read", NoSuchFile)


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ([node("Add", "x b", "a"), node("Relu", "a", "b"), node("Neg", "b", "y")], "cycle"),
        ([node("Add", "x y", "y")], "cycle"),
        ([node("Add", "x w", "y")], "needs 'w'"),
        ([node("Relu", "x", "z")], "needs 'y'"),
        ([node("Relu", "x", "y"), node("Neg", "x", "y")], "already defined"),
        ([node("Frobnicate", "x", "y")], "Frobnicate"),
        ([node("Add", "x", "y")], "has 1 inputs.*takes 2"),
        ([node("Add", ["x", ""], "y")], "lacks its input B"),
        ([node("Relu", "x", "y z")], "2 outputs"),
        ([node("Concat", "x x", "y")], "lacks the attribute 'axis'"),
        ([node("Concat", "x x", "y", axis="one")], "is STRING, not INT"),
        ([node("QuickGelu", "x", "y", domain="com.microsoft", alpha=[1.0])], "cannot be FLOATS"),
        ([node("ReduceSum", "x", "y", keepdims=2)], "'keepdims'.* is 2, not 0 or 1"),
        ([node("Squeeze", "x", "y", axes=[0])], "'axes', unknown in version"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_graph(nodes, cause):
    refused(model(nodes, {"x": X}, "y"), cause)


def test_a_future_opset_is_refused_only_where_it_is_used():
    refused(one_op("Relu", X, opset=987)[0], "opset 987 of ai.onnx,")
    plain, scaler = (
        onnx.load_from_string(source)
        for source in (GOOD, one_op("Scaler", X, domain="ai.onnx.ml")[0])
    )
    for proto in (plain, scaler):
        next(entry for entry in proto.opset_import if entry.domain == "ai.onnx.ml").version = 99
    refused(scaler, "opset 99 of ai.onnx.ml")
    assert session(plain.SerializeToString()).run(None, FEEDS)[0].shape == X.shape


@pytest.mark.parametrize("size", [3, 10_000])
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda t: t.dims.append(2), "does not fit"),
        (lambda t: t.dims.extend([-1, -1]), "negative"),
        (lambda t: t.dims.extend([2**62, 2**62]), "does not fit"),
        (lambda t: setattr(t, "data_type", 99), "99 is not an ONNX element type"),
        (lambda t: setattr(t, "data_type", TensorProto.STRING), "does not fit"),
    ],
)
def test_a_tensor_that_does_not_fit_its_data(size, change, cause):
    proto = onnx.load_from_string(one_op("Identity", random(size), constant=[0])[0])
    change(proto.graph.initializer[0])
    refused(proto, cause)


def test_a_tensor_cannot_name_other_bytes_of_the_file():
    proto = onnx.load_from_string(one_op("Identity", random(1), constant=[0])[0])
    proto.graph.initializer[0].segment.end = 4
    refused(proto, "segments")


def with_sparse(values, indices, shape):
    proto = onnx.load_from_string(model([node("Identity", "w", "y")], {}, "y"))
    parts = numpy_helper.from_array(values, "w"), numpy_helper.from_array(np.int64(indices))
    proto.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, shape))
    return proto.SerializeToString()


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_a_sparse_tensor(indices):
    outputs = session(with_sparse(np.float32([3, 4]), indices, [2, 3])).run(None, {})
    assert_same(outputs, [np.float32([[0, 3, 0], [0, 0, 4]])])


@pytest.mark.parametrize(
    ("indices", "shape", "cause"),
    [
        ([0], [2**40, 2**40], "limit.*2 GiB"),
        ([0], [2**30], "limit.*2 GiB"),
        ([0], [-2, -2], "negative"),
        ([6], [2, 3], "indices"),
        ([-1], [2, 3], "indices"),
        ([0, 1], [2, 3], "indices"),
    ],
)
def test_a_broken_sparse_tensor(indices, shape, cause):
    refused(with_sparse(np.float32([3]), indices, shape), cause)


def nested_ifs(depth):
    """Built in place, since protobuf copies a message by parsing it, within its own limit."""
    proto = onnx.load_from_string(model([], {"x": X, "flag": np.array(True)}, "y0"))
    body = proto.graph
    for level in range(depth):
        other = graph([node("Abs", "x", f"z{level}")], {}, f"z{level}")
        body.node.append(node("If", "flag", f"y{level}", else_branch=other))
        body = body.node[0].attribute.add(name="then_branch", type=onnx.AttributeProto.GRAPH).g
        body.output.add(name=f"y{level + 1}")
    body.node.append(node("Neg", "x", f"y{depth}"))
    return proto.SerializeToString()


def nested_calls(depth, calls, last="Neg"):
    """Each function calls the next one `calls` times."""
    imports = [helper.make_opsetid("", 21), helper.make_opsetid("local", 1)]

    def function(level):
        callee = {"op_type": f"F{level + 1}", "domain": "local"}
        if level == depth - 1:
            callee = {"op_type": last, "domain": "" if last == "Neg" else "local"}
        body = [node(inputs=f"t{i}", outputs=f"t{i + 1}", **callee) for i in range(calls)]
        return helper.make_function("local", f"F{level}", ["t0"], [f"t{calls}"], body, imports)

    call = node("F0", "x", "y", domain="local")
    return model([call], {"x": X}, "y", functions=[function(level) for level in range(depth)])


def test_nesting_up_to_the_limit_runs():
    assert_same(session(nested_ifs(MAX_NESTING)).run(None, {"x": X, "flag": np.array(True)}), [-X])
    assert_same(session(nested_calls(MAX_NESTING, 1)).run(None, {"x": X}), [-X])


@pytest.mark.parametrize("depth", [MAX_NESTING + 1, 500])
def test_deeper_nesting_is_refused(depth):
    refused(nested_ifs(depth), f"more than {MAX_NESTING} deep")
    refused(nested_calls(depth, 1), f"more than {MAX_NESTING} deep")


def test_a_function_is_given_an_attribute_of_the_wrong_type():
    inner = node("LeakyRelu", "a", "b")
    inner.attribute.add(name="alpha", ref_attr_name="slope", type=onnx.AttributeProto.FLOAT)
    imports = [helper.make_opsetid("", 21)]
    function = helper.make_function("local", "F", ["a"], ["b"], [inner], imports, ["slope"])
    call = node("F", "x", "y", domain="local", slope="steep")
    refused(model([call], {"x": X}, "y", functions=[function]), "'slope' has the wrong type")


def test_a_function_that_calls_itself():
    refused(nested_calls(2, 2, last="F0"), "calls itself")


def test_functions_that_multiply_are_refused_before_they_are_expanded():
    refused(nested_calls(25, 10), "more than 1,000,000 nodes")

"""Files that break the letter of ONNX, as real exporters write them."""

import numpy as np
import onnx

from tests.models import assert_same, check, model, node, one_op, random, session

X = random(2, 4)


def test_layer_normalization_before_its_opset():
    check(*one_op("LayerNormalization", X, random(4), random(4, seed=1), opset=11))


def test_the_default_domain_by_its_long_name_and_imported_twice():
    proto = onnx.load_from_string(one_op("Softmax", X, domain="ai.onnx", axis=0)[0])
    del proto.opset_import[:]
    for domain, version in [("", 17), ("ai.onnx", 17), ("com.example", 7)]:
        proto.opset_import.add(domain=domain, version=version)
    check(proto.SerializeToString(), {"x0": X})


def test_nodes_out_of_order_with_odd_and_repeated_names():
    nodes = [node("Neg", ["/a/b:0"], "y", name="n"), node("Abs", "x", ["/a/b:0"], name="n")]
    assert_same(session(model(nodes, {"x": X}, "y")).run(None, {"x": X}), [-np.abs(X)])


def test_dimensions_of_minus_one_and_of_one_name_that_differ():
    inputs = {"a": (np.float32, ["?", -1]), "b": (np.float32, ["?", "?"])}
    check(model([node("MatMul", "a b", "y")], inputs, "y"), {"a": X, "b": random(4, 3)})


def test_metadata_that_is_not_utf8():
    proto = onnx.load_from_string(one_op("Relu", X)[0])
    proto.doc_string = "caf#"
    ours = session(proto.SerializeToString().replace(b"caf#", b"caf\xe9"))
    assert ours.get_modelmeta().description == r"caf\xe9"

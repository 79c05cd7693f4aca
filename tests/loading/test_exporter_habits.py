"""Files that break the letter of ONNX, as real exporters write them."""

import numpy as np
import onnx
import pytest

from ort_core.errors import InvalidGraph
from tests.cases.text_models import check_text, from_text
from tests.models import assert_same, check, model, node, one_op, random, session

X = random(2, 4)
ML = "ai.onnx.ml"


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


def importing(source, *domains):
    proto = onnx.load_from_string(source)
    kept = [entry for entry in proto.opset_import if entry.domain in domains]
    proto.ClearField("opset_import")
    proto.opset_import.extend(kept)
    return proto.SerializeToString()


@pytest.mark.parametrize(
    ("op_type", "domain", "imported"),
    [("QuickGelu", "com.microsoft", ""), ("Binarizer", "ai.onnx.ml", ""), ("Softmax", "", ML)],
)
def test_a_domain_that_is_not_imported(op_type, domain, imported):
    source, feeds = one_op(op_type, random(2, 3, 4), domain=domain)
    check(importing(source, imported), feeds)


def test_a_constant_may_be_written_twice_if_it_is_the_same():
    text = "w = Constant<value=float {2}>() y = Mul(x, w) w = Constant<value=float {%d}>()"
    check_text(text % 2, {"x": X}, 2 * X)
    with pytest.raises(InvalidGraph, match="'w', which is already defined"):
        session(from_text(text % 3, {"x": X}))


def test_a_stash_type_of_0():
    check(*one_op("LayerNormalization", X, random(4), stash_type=0))


def test_reshape_with_its_shape_as_an_attribute():
    check(*one_op("Reshape", X, shape=[0, 2, -1], opset=4))


def test_initializers_that_nothing_reads_may_lack_their_data():
    source, feeds = one_op("Add", X, X, constant=[1])
    proto = onnx.load_from_string(source)
    proto.graph.initializer.add(name="emptied", data_type=1, dims=[4])
    moved = proto.graph.initializer.add(name="moved", data_type=1, dims=[4], data_location=1)
    moved.external_data.add(key="location", value="absent.bin")
    check(proto.SerializeToString(), feeds)


def test_none_stands_for_a_feed_that_is_not_given():
    inputs = {"x": X, "w": X}
    source = from_text("y = Add(x, w)", inputs, "y", {"w": X})
    for extras in {"w": None}, {"token_type_ids": None}, {"w": None, "token_type_ids": None}:
        check(source, {"x": X, **extras})

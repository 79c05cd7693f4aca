"""A provider that hands ONNX to a compiler of its own, here onnxruntime."""

import numpy as np
import onnx
import pytest

import ort_core
from benchmarks.oracle import plain_session
from ort_core.context import export
from ort_core.provider import Unsupported
from ort_core.provider.export import to_model
from ort_core.provider.per_shape import FixedShapes
from tests.models import assert_same, check, graph, model, node, oracle, random, session
from tests.packages import Plugin, registered

FEEDS = {"x": random(2, 32)}
FREE = {"x": (np.float32, ["n", 32])}
WEIGHTS = {"w": random(32, 32)}
CHAIN = model(
    [node("MatMul", "x w", "a"), node("Sin", "a", "b"), node("Neg", "b", "y")], FREE, "y a", WEIGHTS
)


def program_of(source, proto):
    compiled, names = plain_session(source), [value.name for value in proto.graph.input]
    return lambda *inputs: tuple(compiled.run(None, dict(zip(names, inputs, strict=True))))


def compile_onnx(partition):
    proto = to_model(partition.graph)
    onnx.checker.check_model(proto, full_check=True)
    return program_of(proto.SerializeToString(), proto)


def vendor(*unknown, **hooks):
    def query(graph):
        return {n: "the vendor says no" for n in graph.nodes if n.op_type in unknown}

    hooks = {"ort_query_support": query, "ort_compile": compile_onnx, **hooks}
    return registered(Vendor=Plugin(**hooks))


def takers(ours):
    return [placement.provider == "Vendor" for placement in ours.explain()]


def test_the_query_decides_and_gives_its_reason():
    with vendor("Sin") as providers:
        ours = check(CHAIN, FEEDS, providers)
    assert takers(ours) == [True, False, True]
    assert ours.explain()["b"].refusals == {"Vendor": "the vendor says no"}


@pytest.mark.parametrize(("unknown", "is_taken"), [("Gelu", True), ("Mul", False)])
def test_a_refused_node_is_queried_again_as_its_parts(unknown, is_taken):
    with vendor("HardSwish", unknown) as providers:
        ours = check(model([node("HardSwish", "x", "y")], FREE, "y"), FEEDS, providers)
    assert takers(ours) == [is_taken]


def test_a_query_may_refuse_the_graph_and_its_fault_names_the_provider():
    def refuse(graph):
        raise Unsupported("it cannot be read")

    with vendor(ort_query_support=refuse) as providers:
        assert (
            check(CHAIN, FEEDS, providers).explain()["y"].refusals["Vendor"] == "it cannot be read"
        )
    with vendor(ort_query_support=lambda: 1 / 0), pytest.raises(ort_core.EPFail, match="Vendor"):
        session(CHAIN, ["Vendor"])


def test_a_branch_goes_with_the_values_that_it_captures():
    branches = {
        "then_branch": graph([node("MatMul", "x w", "t")], {}, "t"),
        "else_branch": graph([node("Neg", "x", "e")], {}, "e"),
    }
    source = model([node("If", "on", "y", **branches)], {**FREE, "on": (bool, [])}, "y", WEIGHTS)
    with vendor() as providers:
        for on in True, False:
            assert all(takers(check(source, {**FEEDS, "on": np.array(on)}, providers)))


def test_free_sizes_that_only_share_a_name_are_told_apart():
    models = []
    source = model([node("Add", "x z", "y")], {**FREE, "z": FREE["x"]}, "y")
    with vendor(ort_compile=lambda partition: models.append(to_model(partition.graph)) or tuple):
        session(source, ["Vendor"])
    assert len({i.type.tensor_type.shape.dim[0].dim_param for i in models[0].graph.input}) == 2


def test_weights_too_large_for_a_message_go_in_a_file(tmp_path, monkeypatch):
    def compile_file(partition):
        proto = to_model(partition.graph, tmp_path / "weights")
        assert proto.ByteSize() < 1000
        (tmp_path / "model.onnx").write_bytes(proto.SerializeToString())
        return program_of(str(tmp_path / "model.onnx"), proto)

    monkeypatch.setattr(export, "MAX_MESSAGE", 1000)
    with vendor() as providers:
        assert "weights_file" in check(CHAIN, FEEDS, providers).explain()["a"].refusals["Vendor"]
    with vendor(ort_compile=compile_file) as providers:
        assert all(takers(check(CHAIN, FEEDS, providers)))


def test_with_fixed_shapes_it_sees_neither_free_sizes_nor_shape_arithmetic():
    seen = []

    def compile_fixed(partition):
        nodes = partition.graph.nodes
        seen.append((partition.graph.inputs[0].fixed_shape, [n.op_type for n in nodes]))
        return compile_onnx(partition)

    nodes = [node("Shape", "x", "s"), node("ReduceSum", "x", "r"), node("Expand", "r s", "y")]
    source = model(nodes, FREE, "y")
    with vendor(ort_fixed_shapes=lambda: FixedShapes(compile_fixed)) as providers:
        ours = session(source, providers)
    for rows in 2, 3, 2:
        feeds = {"x": random(rows, 32)}
        assert_same(ours.run(None, feeds), oracle(source, feeds))
    assert seen == [((rows, 32), ["ReduceSum", "Expand"]) for rows in (2, 3)]

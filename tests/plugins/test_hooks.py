"""What each of the session-making hooks does, as a provider's author sees it."""

import gc
import weakref

import numpy as np
import pluggy
import pytest

import ort_core
from ort_core.provider import Node, OpRegistry, Unit, Unsupported
from tests.models import check, graph, model, node, random, session
from tests.packages import Plugin, registered

CPU = "CPUExecutionProvider"
FEEDS = {"x": random(2, 3)}
CHAIN = model([node("Neg", "x", "a"), node("Abs", "a", "b"), node("Sin", "b", "y")], FEEDS, "y")

ops = OpRegistry()
ops.kernel("Neg")(lambda x: -x)
ops.kernel("Abs")(lambda x: abs(x))
ops.kernel("NegAbs", domain="toy")(lambda x: abs(x))


def toy(**hooks):
    return registered(Toy=Plugin(**{"ort_op_builders": lambda: ops, **hooks}))


def places(ours):
    return {placement.name: placement.provider for placement in ours.explain()}


def neg_abs(graph):
    first, second = graph.nodes[:2]
    return [Unit(Node("NegAbs", first.inputs, second.outputs, domain="toy"), (first, second))]


def test_the_created_provider_gets_its_options_and_reaches_the_other_hooks():
    seen = []
    with toy(
        ort_create_provider=lambda options, settings: (options, settings.config["key"]),
        ort_op_builders=lambda provider: seen.append(provider) or ops,
    ):
        check(CHAIN, FEEDS, [("Toy", {"speed": 3})], {"key": "value"})
    assert seen == [({"speed": "3"}, "value")]


def test_a_provider_that_cannot_start_is_an_error():
    with toy(ort_create_provider=lambda: 1 / 0), pytest.raises(ort_core.EPFail, match=r"Toy.*zero"):
        session(CHAIN, ["Toy"])
    with toy(), pytest.raises(ort_core.InvalidArgument, match=r"Toy.*speed"):
        session(CHAIN, [("Toy", {"speed": 3})])


def test_a_node_is_refused_for_its_place_in_the_graph():
    with toy(ort_refuse_nodes=lambda graph: {graph.nodes[0]: "too early"}):
        explanation = check(CHAIN, FEEDS, ["Toy"]).explain()
    assert (explanation["a"].refusals, explanation["b"].provider) == ({"Toy": "too early"}, "Toy")


def test_explain_has_each_nodes_place_and_the_reasons():
    with toy(ort_check_unit=lambda unit: "too negative" if unit.node.is_op("Neg") else None):
        explanation = check(CHAIN, FEEDS, ["Toy"]).explain()
    assert [(p.name, p.op_type, p.provider, p.refusals) for p in explanation] == [
        ("a", "Neg", CPU, {"Toy": "too negative"}),
        ("b", "Abs", "Toy", {}),
        ("y", "Sin", CPU, {"Toy": "no builder for Sin"}),
    ]
    assert len({placement.partition for placement in explanation}) == 3
    assert explanation.counts() == {CPU: 2, "Toy": 1}
    assert explanation.to_dict()["nodes"][0]["refusals"] == {"Toy": "too negative"}
    assert all(text in str(explanation) for text in ("Toy", CPU, "Abs 1", "too negative"))


def test_explain_lists_folded_nodes_and_those_of_bodies():
    branches = {
        "then_branch": graph([node("Neg", "x", "then")], {}, "then"),
        "else_branch": graph([node("Add", "x two", "else")], {}, "else"),
    }
    nodes = [node("Add", "one one", "two"), node("If", "flag", "y", **branches)]
    feeds = {**FEEDS, "flag": np.array(True)}
    with toy():
        ours = check(model(nodes, feeds, "y", {"one": np.float32(1)}), feeds, ["Toy"])
    assert places(ours) == {"two": None, "y": CPU, "then": "Toy", "else": CPU}


def test_a_fused_unit_is_built_whole_or_else_node_by_node():
    built = []

    def refusing(op_type):
        return lambda unit: built.append(unit.node.op_type) or "no" * (built[-1] == op_type) or None

    for refused, offers in (("", ["NegAbs", "Sin"]), ("NegAbs", ["NegAbs", "Neg", "Abs", "Sin"])):
        built.clear()
        with toy(ort_group_nodes=neg_abs, ort_check_unit=refusing(refused)):
            assert places(check(CHAIN, FEEDS, ["Toy"])) == {"a": "Toy", "b": "Toy", "y": CPU}
        assert built == offers


def test_groups_can_be_split_and_dropped():
    with toy(ort_partition=lambda proposed: [[unit] for unit in proposed[0]]):
        explanation = check(CHAIN, FEEDS, ["Toy"]).explain()
    assert explanation["a"].partition != explanation["b"].partition
    with toy(ort_partition=lambda proposed: [proposed[0][1:]]):
        explanation = check(CHAIN, FEEDS, ["Toy"]).explain()
    assert (explanation["a"].provider, explanation["b"].provider) == (CPU, "Toy")
    assert "left it out" in explanation["a"].refusals["Toy"]


def test_a_partition_that_does_not_compile_goes_to_the_next_provider():
    def refuse():
        raise Unsupported("out of tiles")

    with toy(ort_compile=refuse):
        ours = check(CHAIN, FEEDS, ["Toy"])
        assert (ours.explain()["b"].provider, ours.explain()["b"].refusals["Toy"]) == (
            CPU,
            "out of tiles",
        )
        with pytest.raises(ort_core.Fail, match=r"fallback.*disabled.*out of tiles"):
            session(CHAIN, ["Toy"], {"session.disable_cpu_ep_fallback": 1})


@pytest.mark.parametrize(
    "hook", ["ort_group_nodes", "ort_check_unit", "ort_partition", "ort_compile"]
)
def test_a_fault_in_a_hook_is_an_error_that_names_the_provider(hook):
    with toy(**{hook: lambda: {}["tile"]}), pytest.raises(ort_core.EPFail, match=r"Toy.*tile"):
        session(CHAIN, ["Toy"])


def test_a_refused_op_is_offered_again_as_its_definition():
    simple = OpRegistry()
    simple.kernel("Softplus")(lambda x: np.logaddexp(x, 0))
    simple.kernel("Tanh")(lambda x: np.tanh(x))
    simple.kernel("Mul")(lambda a, b: a * b)
    with toy(ort_op_builders=lambda: simple):
        ours = check(model([node("Mish", "x", "y")], FEEDS, "y"), FEEDS, ["Toy"])
    assert places(ours) == {"y": "Toy"}


@pytest.mark.parametrize("codegen", [0, 1])
def test_no_hook_is_called_in_a_run(monkeypatch, codegen):
    """Not for a new shape, a body, or the recompiling that an unexpected broadcast causes."""
    branches = {
        "then_branch": graph([node("Neg", "sum", "then")], {}, "then"),
        "else_branch": graph([node("Cos", "sum", "else")], {}, "else"),
    }
    nodes = [node("Add", "x z", "sum"), node("If", "flag", "y", **branches)]
    free = (np.float32, [None, None])
    source = model(nodes, {"x": free, "z": free, "flag": (bool, [])}, "y")
    with toy():
        ours = session(source, ["Toy", (CPU, {"codegen": codegen})])
    for shape, flag in (((2, 3), True), ((1, 3), False), ((2, 1), True)):
        feeds = {**FEEDS, "z": random(*shape), "flag": np.array(flag)}
        expected = (np.negative if flag else np.cos)(feeds["x"] + feeds["z"])
        with monkeypatch.context() as patch:
            patch.delattr(pluggy.HookCaller, "__call__")
            (result,) = ours.run(None, feeds)
        np.testing.assert_allclose(result, expected, 1e-5, 1e-6)


def test_a_provider_is_let_go_as_soon_as_its_session_is():
    class State:
        pass

    alive = weakref.WeakSet()
    with toy(ort_create_provider=lambda: alive.add(state := State()) or state):
        gc.disable()
        try:
            check(CHAIN, FEEDS, ["Toy"])
            assert not alive
        finally:
            gc.enable()

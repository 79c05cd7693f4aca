"""Generated code beside an extension's kernels, and the reasons for the array tier."""

import os
import sys
import types
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import ort_cpu.plugin
from ort_core.provider import Node, Op, OpRegistry, Unit, hookimpl, match
from ort_core.provider.shapes import TooComplex
from ort_cpu.codegen.loader import Unloadable
from ort_cpu.compiler import Compiler
from tests.models import assert_same, check, model, node, one_op, oracle, random, session
from tests.packages import registered

X = random(3, 4)
FREE = {"x": (np.float32, ["rows", 4])}


def extended(source, ops, group=None, codegen=1):
    extension = types.ModuleType("acme")
    extension.ort_op_builders = hookimpl(specname="ort_op_builders")(lambda: ops)
    if group:
        extension.ort_group_nodes = hookimpl(specname="ort_group_nodes")(group)
    with registered(CPUExecutionProvider=[ort_cpu.plugin, extension]):
        return session(source, [("CPUExecutionProvider", {"codegen": codegen})])


def notes(ours):
    return {placed.name: placed.note for placed in ours.explain()}


@pytest.mark.parametrize("codegen", [0, 1])
@pytest.mark.parametrize("domain", ["", "acme"])
def test_a_fused_unit_is_run(domain, codegen):
    ops = OpRegistry()
    ops.kernel("Both", domain="acme")(lambda x: 100 - np.abs(x))

    def group(graph):
        for last in graph.nodes:
            pattern = Op("Neg", Op("Abs", "x", domain=domain), domain=domain)
            if found := match(graph, pattern, last.output):
                fused = Node("Both", (found["x"],), last.outputs, name=last.name, domain="acme")
                yield Unit(fused, found.nodes)

    nodes = [node("Abs", "x", "a", domain=domain), node("Neg", "a", "b", domain=domain)]
    ours = extended(model([*nodes, node("Sqrt", "b", "y")], FREE, "y"), ops, group, codegen)
    assert_same(ours.run(None, {"x": X}), [np.sqrt(100 - np.abs(X))])
    if codegen and not domain:
        hosted = "array tier, because its kernel comes from an extension"
        assert notes(ours) == {"a": hosted, "b": hosted, "y": "generated"}


@pytest.mark.parametrize("codegen", [0, 1])
def test_no_translation_sees_through_an_overridden_op(codegen):
    ops = OpRegistry()
    ops.elementwise("DequantizeLinear")(lambda x, scale: x.astype("f4") * scale + 100)
    nodes = [
        node("DequantizeLinear", "x s", "a"),
        node("DequantizeLinear", "w s", "b"),
        node("MatMul", "a b", "y"),
    ]
    x, w = random(3, 4, dtype="u1"), random(4, 5, dtype="u1")
    source = model(nodes, {"x": x}, "y", {"w": w, "s": np.float32(0.5)})
    ours = extended(source, ops, codegen=codegen)
    assert_same(ours.run(None, {"x": x}), [((x / 2 + 100) @ (w / 2 + 100)).astype("f4")])
    assert not codegen or set(notes(ours).values()) == {"generated"}


def test_a_custom_op_does_not_demote_its_namesake():
    ops = OpRegistry()
    ops.kernel("MatMul", domain="acme")(lambda x: x)
    nodes = [node("MatMul", "x w", "own"), node("MatMul", "own", "y", domain="acme")]
    assert notes(extended(model(nodes, FREE, "y", {"w": X.T}), ops))["own"] == "generated"


@pytest.mark.parametrize(
    ("op_type", "operands", "options", "reason"),
    [
        ("MatMul", [X.astype("f8"), X.T.astype("f8")], {}, "it multiplies float64"),
        ("Reshape", [X, np.int64([4, 3])], {}, "'x1' is known only in a run"),
        ("NonZero", [X], {}, "generated code has no form of this op"),
        ("Neg", [X[:0]], {}, "it has an empty value"),
        ("Neg", [X], {"codegen": 0}, "the option codegen is 0"),
    ],
)
def test_the_array_tier_has_a_reason(op_type, operands, options, reason):
    (placed,) = check(*one_op(op_type, *operands), [("cpu", options)]).explain()
    assert placed.note.startswith(f"array tier, because {reason}")


@pytest.mark.parametrize("constant", [(), [1, 2]])
@pytest.mark.parametrize("op_type", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize(("channels", "filters"), [(0, 3), (3, 0), (0, 0)])
def test_a_convolution_with_no_terms_gives_its_bias(channels, filters, op_type, constant):
    sizes, side = ((filters, channels), 3) if op_type == "Conv" else ((channels, filters), 7)
    x, w, bias = random(2, channels, 5, 5), random(*sizes, 3, 3), random(filters)
    source, feeds = one_op(op_type, x, w, bias, constant=constant)
    expected = np.broadcast_to(bias[:, None, None], (2, filters, side, side))
    assert_same(session(source).run(None, feeds), [expected])


@pytest.mark.parametrize("error", [TooComplex("too many terms"), Unloadable("no memory")])
def test_a_general_case_that_cannot_be_compiled_takes_the_array_tier(error):
    source, feeds = one_op("Add", X, X, free=True)
    ours, broadcast = session(source), {**feeds, "x1": X[:1]}
    with mock.patch.object(Compiler, "variant", side_effect=error) as variant:
        for feed in (broadcast, feeds, {**feeds, "x0": X[:1]}):
            assert_same(ours.run(None, feed), oracle(source, feed))
    assert variant.call_count == 1


@pytest.mark.skipif(sys.platform != "linux", reason="this machine has no perf")
def test_a_perf_map_is_written_only_on_request():
    file, (source, _) = Path(f"/tmp/perf-{os.getpid()}.map"), one_op("Neg", X)
    session(source)
    assert not file.exists()
    session(source, [("cpu", {"perf_map": 1})])
    entries = [line.split() for line in file.read_text().splitlines()]
    file.unlink()
    assert entries[0][2] == "ort::Loop_0"
    assert all(int(address, 16) and int(size, 16) for address, size, _ in entries)

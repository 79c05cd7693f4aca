"""The toolkit with a back end that is not the cpu provider's, and the verifier."""

import types
from dataclasses import dataclass, replace

import numpy as np
import pytest

from ort_core.loading.model import load_model
from ort_core.loading.overrides import Overrides
from ort_core.passes.builder import Policy
from ort_core.passes.simplify import simplify
from ort_core.provider import Graph, TensorType, Unsupported, Value, loops
from ort_core.provider.expr import variable
from ort_core.provider.loops import Backend, Capabilities, Instruction, InvalidIR, Pass
from tests.models import model, node, one_op, random

F32, I64 = np.dtype("f4"), np.dtype("i8")
OPS = {loops.LoopNest, loops.ReshapeView, loops.PermuteView, loops.Dense, loops.IntegerDense}
SMALL = Capabilities({F32, I64}, OPS, lambda expr: expr.primitive.name not in ("tanh", "erfc"))
CONTEXT = types.SimpleNamespace(fold=lambda _: None, dump=lambda *_: None)
X = random(3, 8)


def fused(source, backend=None):
    graph = load_model(source, Overrides()).graph
    graph = simplify(graph, graph.inputs, Policy(CONTEXT.fold))
    return loops.Pipeline(graph, CONTEXT, backend or Backend(SMALL)).run()


def text(result):
    return loops.LoopPrinter().format(result.graph)


@pytest.mark.parametrize(
    ("op_type", "operands", "reason"),
    [
        ("Tanh", [X], "generated code has no tanh of float32"),
        ("Abs", [X.astype("i4")], "generated code has no int32"),
        ("MatMul", [X, X.T], "the provider has no BatchMatMul"),
        ("Det", [X[:, :3]], "generated code has no form of this op"),
    ],
)
def test_what_a_back_end_lacks_is_left_with_a_reason(op_type, operands, reason):
    result = fused(one_op(op_type, *operands)[0])
    assert [n.op_type for n in result.graph.nodes] == [op_type]
    assert list(result.reasons.values()) == [reason]


def test_without_float64_a_norm_sums_in_float32():
    result = fused(one_op("LayerNormalization", X, X[0])[0])
    assert not result.reasons
    assert "reduce_sum" in text(result) and "float64" not in text(result)


def test_fusion_makes_no_primitive_that_the_back_end_lacks():
    assert "erf(" in text(fused(one_op("Gelu", X)[0]))


def test_loops_merge_only_up_to_the_back_ends_inputs():
    nodes = [node("Add", f"s{n} x{n}", f"s{n + 1}") for n in range(6)]
    source = model(nodes, {"s0": X, **{f"x{n}": X for n in range(6)}}, "s6")
    result = fused(source, Backend(replace(SMALL, max_inputs=4)))
    assert [len(n.inputs) for n in result.graph.nodes] == [4, 4]


def test_a_back_end_adds_ops_and_translations():
    @dataclass(frozen=True)
    class Determinant(loops.LoopOp):
        pivots: bool

    own = loops.Translations()
    own.register("Det")(lambda t, x: t.emit(Determinant(True), [x], x.dtype, t.shape))
    backend = Backend(replace(SMALL, ops={Determinant}), own)
    assert "Determinant(%0, pivots=True)" in text(fused(one_op("Det", X[:, :3])[0], backend))


@pytest.mark.parametrize(
    ("error", "reason"),
    [(Unsupported("too deep"), "too deep"), (ValueError("x"), "compiling it raised ValueError: x")],
)
def test_a_node_that_a_pass_cannot_take_is_left(error, reason):
    def rule(*_):
        raise error

    refusing = Pass("own", lambda graph: loops.rewrite(graph, SMALL, {loops.Dense: rule}))
    nodes = [node("MatMul", "x w", "product"), node("Neg", "product", "y")]
    result = fused(model(nodes, {"x": X}, "y", {"w": X.T}), Backend(SMALL, passes=[refusing]))
    assert [n.op_type for n in result.graph.nodes] == ["MatMul", "LoopNest"]
    assert result.reasons == {"product": reason}


def test_the_verifier_runs_after_each_pass():
    losing = Pass("losing", lambda graph: replace(graph, nodes=()))
    with pytest.raises(InvalidIR, match="after losing, nothing writes the output"):
        fused(one_op("Neg", X)[0], Backend(SMALL, passes=[losing]))


A, X0 = Value("a", TensorType(F32, (3, 8))), variable(0, F32)


@pytest.mark.parametrize(
    ("op", "inputs", "shape", "fault"),
    [
        (loops.ReshapeView(), [A], (5, 5), "cannot give"),
        (loops.ReshapeView(), [A, A], (24,), "cannot take 2 inputs"),
        (loops.ReshapeView(), [Value("b", A.type)], (24,), "reads 'b' too early"),
        (loops.PermuteView((0, 0)), [A], (3, 3), "no permutation"),
        (loops.BroadcastView(), [A], (3, 8), "the provider lacks"),
        (loops.Dense(random(7, 2)), [A], (3, 2), "cannot give"),
        (loops.Dense(random(8, 2), epilogue=loops.reduce_sum(X0)), [A], (3, 2), "element-wise"),
        (loops.LoopNest(variable(1, F32), (3, 8)), [A], (3, 8), "has no input 1"),
        (loops.LoopNest(X0, (3, 4)), [A], (3, 4), "cannot broadcast"),
        (loops.LoopNest(X0.astype(I64), (3, 8)), [A], (3, 8), "computes int64"),
        (loops.LoopNest(loops.erfc(X0), (3, 8)), [A], (3, 8), "has no erfc"),
        (loops.LoopNest(loops.lookup(X0, X0), (3, 8)), [A], (3, 8), "no TableView"),
    ],
)
def test_the_verifier_names_the_fault(op, inputs, shape, fault):
    y = Value("y", TensorType(F32, shape))
    with pytest.raises(InvalidIR, match=f"after this, node 'n' .*{fault}"):
        loops.verify(Graph((A,), (y,), (Instruction.of(op, inputs, y, "n"),)), SMALL, "this")

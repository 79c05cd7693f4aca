"""The NumPy and numexpr evaluator."""

from unittest import mock

import numexpr
import numpy as np
import pytest

import ort_core
from ort_core.expressions import expr as e
from ort_core.expressions.evaluator import NUMEXPR_MIN_SIZE, Evaluator
from ort_core.provider import OpRegistry
from tests.models import assert_same, model, node, one_op, oracle, random, session
from tests.packages import Plugin, registered

X, Y, BYTE = e.variable(0, np.float32), e.variable(1, np.float32), e.variable(2, np.uint8)
CHAINS = {
    "arithmetic": (X * 0.1 + Y) / (abs(X) + 3) - Y,
    "choice": e.where(X < Y, e.maximum(X, 0.5), e.minimum(-Y, X)) * 2,
    "rounding": e.rint(X * 2.5) + e.floor(Y) - e.sqrt(e.ceil(X)),
    "widening": (BYTE.astype(np.float32) - 7) * Y + X,
}


@pytest.fixture
def numexpr_calls():
    with mock.patch.object(numexpr, "evaluate", wraps=numexpr.evaluate) as evaluate:
        yield evaluate


@pytest.mark.parametrize("name", CHAINS)
def test_numexpr_gives_what_numpy_gives(name, numexpr_calls):
    small = [random(1024), random(1024, seed=1), random(1024, dtype=np.uint8)]
    small[0][:5], small[1][3:8] = [np.nan, np.inf, -np.inf, 1, 0.2], [np.nan, np.inf, 0, -0.0, 1]
    evaluate, repeats = Evaluator(CHAINS[name]), NUMEXPR_MIN_SIZE // 1024
    expected = evaluate(*small)
    assert not numexpr_calls.called
    actual = evaluate(*(np.tile(array, repeats) for array in small))
    assert numexpr_calls.call_count == 1
    np.testing.assert_array_equal(actual, np.tile(expected, repeats), strict=True)


def test_the_array_tier_runs_a_large_chain_as_one_numexpr_call(numexpr_calls):
    x = random(NUMEXPR_MIN_SIZE)
    nodes = [
        node("Mul", "x half", "a"),
        node("Add", "a x", "b"),
        node("Relu", "b", "c"),
        node("Mul", "c a", "d"),
        node("Sub", "d half", "y"),
    ]
    source = model(nodes, {"x": x}, "y", {"half": np.float32(0.5)})
    outputs = session(source, [("CPUExecutionProvider", {"codegen": 0})]).run(None, {"x": x})
    assert numexpr_calls.call_count == 1
    assert_same(outputs, oracle(source, {"x": x}))


@pytest.mark.parametrize("provider", [("cpu", {"codegen": 0}), "Toy"], ids=["chain", "kernel"])
def test_numexpr_runs_on_each_sessions_own_threads(numexpr_calls, provider):
    def watch(*_arguments, **_keywords):
        seen.append(numexpr.get_num_threads())
        return mock.DEFAULT

    ops, seen, sessions = OpRegistry(), [], []
    ops.elementwise("Softsign")(lambda x: x / (abs(x) + 1))
    source, feeds = one_op("Softsign", random(NUMEXPR_MIN_SIZE))
    with registered(Toy=Plugin(ort_op_builders=lambda: ops)):
        for threads in 1, 3:
            options = ort_core.SessionOptions(intra_op_num_threads=threads)
            sessions.append(ort_core.InferenceSession(source, options, [provider]))
    numexpr_calls.side_effect = watch
    for ours in sessions * 2:
        ours.run(None, feeds)
    assert seen == [1, 3, 1, 3]


def test_equal_expressions_are_one_object():
    assert e.exp(X) + 1 is e.exp(X) + 1
    assert X + 0.0 is not X + -0.0


def test_operands_of_two_types_are_refused():
    with pytest.raises(TypeError, match=r"float32.*uint8"):
        X + BYTE

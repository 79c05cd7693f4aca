"""Nodes with very many operands or axes, and very long chains."""

from functools import reduce
from unittest import mock

import numpy as np
import pytest

from ort_cpu.codegen.linker import Linker
from tests.cpu.native.harness import check_native, native_session
from tests.models import assert_same, check, model, node, one_op, random, session

MANY = 300
NAMES = [f"y{number}" for number in range(MANY)]
COMBINED = {
    "Sum": sum,
    "Mean": lambda parts: sum(parts) / len(parts),
    "Max": lambda parts: reduce(np.maximum, parts),
    "Min": lambda parts: reduce(np.minimum, parts),
}


def operands(*shape, count=MANY):
    return [random(*shape, seed=seed) for seed in range(count)]


@pytest.mark.parametrize("codegen", [0, 1])
@pytest.mark.parametrize("op_type", COMBINED)
def test_many_inputs(op_type, codegen):
    parts = [random(3), *operands(2, 3), random(2, 1)]
    parts[77][0, 0], parts[200][1, 1] = np.nan, np.inf
    source, feeds = one_op(op_type, *parts)
    (y,) = session(source, [("cpu", {"codegen": codegen})]).run(None, feeds)
    assert_same(y, np.float32(COMBINED[op_type]([np.float64(part) for part in parts])))


def test_many_inputs_that_broadcast_along_free_axes():
    parts = [random(1, 3), *operands(2, 3), random(2, 1)]
    check(*one_op("Sum", *parts, free=True))


@pytest.mark.parametrize("free", [False, True])
@pytest.mark.parametrize("axis", [0, 1])
def test_concat_of_many(axis, free):
    check(*one_op("Concat", *operands(2, 1), axis=axis, free=free))


def test_einsum_of_many():
    parts = [1 + part / 50 for part in operands(2, 3)]
    check(*one_op("Einsum", *parts, equation=",".join(["ab"] * MANY) + "->a"))


def test_split_into_many():
    check_native(*one_op("Split", random(2, MANY), outputs=MANY, axis=1, num_outputs=MANY))


def test_columns_that_differ_in_their_constants_share_code():
    parts = [f"x{number}" for number in range(MANY)]
    nodes = [
        node("Split", "x", parts, axis=1, num_outputs=MANY),
        *(node("Div", [x, f"{x} scale"], y) for x, y in zip(parts, NAMES, strict=True)),
        node("Concat", NAMES, "y", axis=1),
    ]
    scales = {f"{x} scale": np.float32(number) for number, x in enumerate(parts)}
    source = model(nodes, {"x": (np.float32, ["rows", MANY])}, "y", scales)
    check_native(source, {"x": random(5, MANY)})
    with mock.patch.object(Linker, "add", autospec=True, side_effect=Linker.add) as add:
        native_session(source)
    assert len({id(call.args[1]) for call in add.call_args_list}) < 10


@pytest.mark.parametrize(
    ("op_type", "others", "attributes"),
    [
        ("Add", ["x"], {}),
        ("Softmax", [], {}),
        ("Transpose", [], {}),
        ("Concat", ["x"], {"axis": 1}),
    ],
)
def test_long_chain(op_type, others, attributes):
    links = zip(["x", *NAMES], NAMES, strict=False)
    nodes = [node(op_type, [before, *others], after, **attributes) for before, after in links]
    check_native(model(nodes, {"x": (np.float32, ["rows", 3])}, NAMES[-1]), {"x": random(2, 3)})


def test_high_rank():
    a, b = random(*[2, 1] * 6, *[1] * 20), random(*[1, 2] * 6, *[1] * 20)
    nodes = [node("Add", "a b", "c"), node("Transpose", "c", "d"), node("ReduceSum", "d axes", "y")]
    feeds = {"a": a, "b": b}
    check_native(model(nodes, feeds, "y", {"axes": range(0, 32, 2)}), feeds)

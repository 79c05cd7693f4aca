"""What run() accepts, and how it refuses the rest."""

import pickle
from collections import defaultdict

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ort_core as ort
from tests.models import assert_same, model, node, oracle, random, session

A, B = random(2, 3), random(3)
MODEL = model(
    [node("Add", "a b", "sum"), node("Relu", "sum", "positive")],
    {"a": (np.float32, ["batch", 3]), "b": B},
    "sum positive",
)
EXPECTED = [A + B, np.maximum(A + B, 0)]


class OnlyDlpack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.fixture(params=["first run", "after a good run"])
def runner(request):
    made = session(MODEL)
    if request.param != "first run":
        made.run(None, {"a": A, "b": B})
    return made


@pytest.mark.parametrize(
    ("names", "feeds", "kind", "message"),
    [
        (None, {"a": A}, ValueError, r"\['b'\] are missing"),
        (None, {"a": A, "b": B, "c": B}, ort.InvalidArgument, "no input 'c'"),
        (None, {"a": A, "B": B}, ort.InvalidArgument, r"no input 'B'.*\['a', 'b'\]"),
        (None, {"a": A.astype(float), "b": B}, ort.InvalidArgument, "'a'.*double.*float32"),
        (None, {"a": A, "b": B.view(np.int32)}, ort.InvalidArgument, "'b'.*int32"),
        (None, {"a": A[0], "b": B}, ort.InvalidArgument, "'a' has rank 1, not 2"),
        (None, {"a": random(2, 4), "b": B}, ort.InvalidArgument, "'a' has size 4 along axis 1"),
        (None, {"a": None, "b": B}, ort.InvalidArgument, "'a' takes an array, not NoneType"),
        (None, {"a": [[1], [2, 3]], "b": B}, ort.InvalidArgument, "'a' cannot be read"),
        (None, [A, B], TypeError, "the feed is a dict"),
        (None, A, TypeError, "the feed is a dict"),
        (None, None, TypeError, "the feed is a dict"),
        (["total"], {"a": A, "b": B}, ort.InvalidArgument, "no output 'total'"),
        ("sum", {"a": A, "b": B}, TypeError, r"pass \['sum'\]"),
    ],
)
def test_a_wrong_feed_is_named_and_the_session_still_works(runner, names, feeds, kind, message):
    for _ in range(2):
        with pytest.raises(kind, match=message):
            runner.run(names, feeds)
    assert_same(runner.run(None, {"a": A, "b": B}), EXPECTED)


@pytest.mark.parametrize(
    "form",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        lambda a: np.repeat(a, 2, axis=1)[:, ::2],
        lambda a: a.astype(">f4"),
        lambda a: np.frombuffer(a.tobytes(), a.dtype).reshape(a.shape),
        lambda a: np.frombuffer(b"." + a.tobytes(), a.dtype, offset=1).reshape(a.shape),
        lambda a: pickle.loads(pickle.dumps(a)),
        np.ma.array,
        ort.OrtValue.ortvalue_from_numpy,
        OnlyDlpack,
    ],
)
def test_other_forms_of_an_array_give_the_same_result(runner, form):
    assert_same(runner.run(None, {"a": form(A), "b": B}), EXPECTED)


def test_any_mapping_is_a_feed(runner):
    assert_same(runner.run(None, defaultdict(list, a=A, b=B)), EXPECTED)


@given(st.lists(st.lists(st.integers(0, 4), max_size=3), max_size=8))
def test_a_shape_is_judged_alike_whatever_came_before(shapes):
    runner = session(MODEL, [("cpu", {"codegen": 0})])
    for shape in shapes:
        feeds = {"a": random(*shape), "b": B}
        if len(shape) == 2 and shape[1] == 3:
            assert_same(runner.run(["sum"], feeds), [feeds["a"] + B])
        else:
            with pytest.raises(ort.InvalidArgument, match="input 'a'"):
                runner.run(None, feeds)


@pytest.mark.parametrize(
    ("names", "positions"),
    [([], [0, 1]), (["positive", "sum"], [1, 0]), (("sum",), [0]), (["sum", "positive"], [0, 1])],
)
def test_outputs_come_in_the_order_asked(runner, names, positions):
    assert_same(runner.run(names, {"a": A, "b": B}), [EXPECTED[index] for index in positions])


def test_a_scalar_may_have_one_axis_and_text_any_string_type():
    inputs = {"n": np.int64(0), "s": (object, [None])}
    source = model([node("Neg", "n", "m"), node("Identity", "s", "t")], inputs, "m t")
    runner = session(source)
    for text in ["é"], np.array(["é"]), np.array(["é".encode()]), np.array(["é"], "T"):
        outputs = runner.run(None, {"n": np.array([3]), "s": text})
        assert_same(outputs, [np.array(-3), np.array(["é"], object)])


def test_an_initializer_that_is_an_input_can_be_overridden():
    source = model([node("Add", "a b", "c")], {"a": A, "b": B}, "c", {"b": B})
    runner = session(source)
    assert [arg.name for arg in runner.get_inputs()] == ["a"]
    assert [arg.name for arg in runner.get_overridable_initializers()] == ["b"]
    for feeds in {"a": A}, {"a": A, "b": 2 * B}, {"a": A}:
        assert_same(runner.run(None, feeds), oracle(source, feeds))
    with pytest.raises(ValueError, match=r"\['a'\] are missing"):
        runner.run(None, {"b": B})


@pytest.mark.parametrize("as_inputs", [0, 1])
def test_initializers_that_are_inputs_fold_until_one_is_overridden(as_inputs, tmp_path):
    nodes = [node("Neg", "b", "n"), node("Add", "a n", "c")]
    source = model(nodes, {"b": B, "a": A}, "c b", {"b": B})
    (path := tmp_path / "model.onnx").write_bytes(source)
    runner = session(path, config={"session.initializers_as_inputs": as_inputs})
    assert bool(runner.explain()["n"].provider) == as_inputs
    for each in runner, pickle.loads(pickle.dumps(runner)):
        assert [arg.name for arg in each.get_overridable_initializers()] == ["b"]
        for b, feeds in (B, {"a": A}), (2 * B, {"a": A, "b": 2 * B}):
            outputs = each.run(None, feeds)
            assert_same(outputs, [A - b, b])
            assert outputs[1].flags.writeable and not np.shares_memory(outputs[1], b)


def test_a_default_that_cannot_run_may_be_a_placeholder():
    inputs = {"a": A, "shape": (np.int64, [1])}
    source = model([node("Reshape", "a shape", "c")], inputs, "c", {"shape": np.int64([5])})
    assert_same(session(source).run(None, {"a": A, "shape": np.int64([6])}), [A.ravel()])


@pytest.mark.parametrize(
    ("op_type", "good", "bad", "kind"),
    [
        ("Add", random(3), random(2), ort.Fail),
        ("Gather", np.array([1]), np.array([7]), ort.InvalidArgument),
    ],
)
def test_a_failing_node_is_named_and_the_session_still_works(op_type, good, bad, kind):
    inputs = {"a": (np.float32, [None]), "b": (good.dtype, [None])}
    source = model([node(op_type, "a b", "c", name="culprit")], inputs, "c")
    runner = session(source)
    with pytest.raises(kind, match="culprit"):
        runner.run(None, {"a": B, "b": bad})
    assert_same(runner.run(None, {"a": B, "b": good}), oracle(source, {"a": B, "b": good}))


@pytest.mark.parametrize("domain", ["", "com.example"])
def test_an_unsupported_op_is_named_and_other_sessions_still_work(runner, domain):
    source = model([node("Frobnicate", "a", "b", name="odd", domain=domain)], {"a": A}, "b")
    with pytest.raises(ort.InvalidGraph, match=r"'odd' \(.*Frobnicate\)"):
        session(source)
    assert_same(runner.run(None, {"a": A, "b": B}), EXPECTED)
    assert_same(session(MODEL).run(None, {"a": A, "b": B}), EXPECTED)


def test_wrong_arguments_of_the_session_are_named():
    with pytest.raises(TypeError, match="path or bytes, not ModelProto"):
        ort.InferenceSession(onnx.ModelProto.FromString(MODEL))
    with pytest.raises(TypeError, match=r"sess_options is a builtins.list"):
        ort.InferenceSession(MODEL, ["CPUExecutionProvider"])


def test_each_of_several_inputs_of_one_type_is_checked_and_named():
    inputs = dict.fromkeys("abc", (np.float32, ["rows", 3]))
    joined = session(model([node("Concat", "a b c", "y", axis=0)], inputs, "y"))
    feeds = {"a": A, "b": random(5, 3), "c": A}
    assert_same(joined.run(None, feeds), [np.concatenate(list(feeds.values()))])
    for name in inputs:
        for wrong in (random(2, 4), A.astype(float), B):
            with pytest.raises(ort.InvalidArgument, match=f"input '{name}'"):
                joined.run(None, feeds | {name: wrong})

"""If, Loop, Scan, functions and sequences: their results, and what is inferred of them."""

import numpy as np
import onnx
import pytest

from ort_core.errors import Fail, InvalidGraph
from tests.conformance.inferred_types import ARRAY_TIER, check_types, simplified
from tests.models import assert_same, oracle, random, session


def parsed(text, opset=21):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>'
    return onnx.parser.parse_model(header + text).SerializeToString()


def agrees(source, **feeds):
    feeds = {name: np.asarray(value) for name, value in feeds.items()}
    for providers in (ARRAY_TIER, None):
        assert_same(session(source, providers).run(None, feeds), oracle(source, feeds))
    check_types(source, feeds)


def loop(body, declared="float[N, 3]"):
    return parsed(f"""
        main (float[N, 3] x, int64 n) => (y, rows) {{
            y, rows = Loop(n, , x) <body = step (int64 i, bool on, {declared} v)
                                               => (bool more, float[] w, float[] row) {{
                more = Identity(on)
                {body}
            }}>
        }}""")


STEADY = "w = Add(v, x) row = Relu(w)"
GROWING = "w = Concat<axis=0>(v, x) s = Shape(w) row = Cast<to=1>(s)"
DEEPENING = """z = Constant<value_ints=[0]>() w = Unsqueeze(v, z)
               r = Shape(v) k = Size(r) row = Cast<to=1>(k)"""
TURNING = "w = Transpose(v) s = Shape(v) row = Cast<to=1>(s)"


@pytest.mark.parametrize("trips", [1, 2, 5])
@pytest.mark.parametrize("body", [STEADY, GROWING, TURNING])
def test_a_carried_value_may_change_its_shape(body, trips):
    agrees(loop(body, "float[]"), x=random(2, 3), n=trips)


def test_a_carried_value_may_outgrow_its_declared_rank():
    source, feeds = loop(DEEPENING), {"x": random(2, 3), "n": np.array(3)}
    expected = [feeds["x"][None, None, None], np.float32([2, 3, 4])]
    assert_same(session(source).run(None, feeds), expected)
    check_types(source, feeds)


def test_sizes_that_no_iteration_changes_stay_known():
    graph, _ = simplified(loop(STEADY), free=False)
    assert graph.outputs[0].shape == graph.outputs[1].shape[1:] == graph.inputs[0].shape
    graph, _ = simplified(loop(GROWING), free=False)
    assert graph.outputs[0].shape[0] != graph.inputs[0].shape[0]
    assert (graph.outputs[0].shape[1], graph.outputs[1].shape[1]) == (3, 2)


@pytest.mark.parametrize(("body", "shape"), [(STEADY, (0, 2, 3)), (GROWING, (0, 2))])
def test_a_loop_with_no_iteration(body, shape):
    feeds = {"x": random(2, 3), "n": np.array(0)}
    assert_same(session(loop(body)).run(None, feeds), [feeds["x"], np.empty(shape, np.float32)])
    check_types(loop(body), feeds)


def test_a_carried_value_may_not_change_its_type():
    with pytest.raises(InvalidGraph, match=r"float32.*int64"):
        session(loop("w = Cast<to=7>(v) row = Relu(v)"))


def test_a_while_loop():
    source = parsed("""
        main (float x, bool go) => (float y, float[T] seen) {
            y, seen = Loop(, go, x) <body = step (int64 i, bool on, float v)
                => (bool more, float w, float row) <float top = {9}> {
                w = Add(v, v) more = Less(w, top) row = Identity(v)
            }>
        }""")
    for go in (True, False):
        agrees(source, x=np.float32(1), go=go)


def test_deeply_nested_loops_load_and_run():
    text = "w0 = Concat<axis=0>(v0, x)"
    for level in range(24):
        text = f"""w{level + 1} = Loop(n, , v{level + 1}) <body = step
            (int64 i{level}, bool on{level}, float[] v{level}) => (bool on{level}, float[] w{level})
            {{ {text} }}>"""
    source = parsed(f"main (float[2] x, int64 n) => (float[] w24) {{ v24 = Neg(x) {text} }}")
    x = random(2)
    assert_same(session(source).run(None, {"x": x, "n": np.array(1)}), [np.hstack([-x, x])])


def scan(attributes, opset=21):
    batch, lengths = ("B, ", ", ") if opset == 8 else ("", "")
    return parsed(
        f"""main (float[{batch}K] s, float[{batch}P, Q] x) => (float[] last, float[] rows) {{
            last, rows = Scan({lengths}s, x) <num_scan_inputs = 1, {attributes},
                body = step (float[K] total, float[K] item) => (float[K] next, float[K] row) {{
                    next = Add(total, item) row = Mul(next, item)
                }}>
        }}""",
        opset,
    )


@pytest.mark.parametrize("axis", [0, -1])
@pytest.mark.parametrize("output_axis", [0, 1])
@pytest.mark.parametrize("backward", [(0, 1), (1, 0)])
def test_scan_axes_and_directions(axis, output_axis, backward):
    source = scan(
        f"scan_input_axes = [{axis}], scan_output_axes = [{output_axis}], "
        f"scan_input_directions = [{backward[0]}], scan_output_directions = [{backward[1]}]"
    )
    agrees(source, s=random(3), x=random(5, 3) if axis == 0 else random(3, 5))


def test_a_scan_of_nothing():
    source, feeds = scan("scan_output_axes = [1]"), {"s": random(3), "x": random(0, 3)}
    assert_same(session(source).run(None, feeds), [feeds["s"], random(3, 0)])
    check_types(source, feeds)


def test_the_batched_scan_of_opset_8():
    agrees(scan("directions = [1]", opset=8), s=random(2, 3), x=random(2, 4, 3))


@pytest.mark.parametrize("choice", [True, False])
def test_branches_of_different_shapes_in_a_function(choice):
    source = parsed(
        """
        main (float[N, 3] x, bool c) => (int64[] y) {
            p = local.Pick<gain = 2.0>(x, c) y = Shape(p)
        }
        <domain: "local", opset_import: ["": 21]>
        Pick <gain> (x, c) => (y) {
            y = If(c) <then_branch = a () => (float[] t) { t = Concat<axis=0>(x, x) },
                else_branch = b () => (float[] e) { e = LeakyRelu<alpha: float = @gain>(x) }>
        }"""
    )
    agrees(source, x=random(2, 3), c=choice)


def test_a_branch_that_cannot_run_fails_only_when_taken():
    source = parsed("""
        main (float[2, 3] x, bool c) => (float[] y) {
            y = If(c) <then_branch = a () => (float[] t) { t = MatMul(x, x) },
                       else_branch = b () => (float[] e) { e = Neg(x) }>
        }""")
    ours, x = session(source), random(2, 3)
    with pytest.raises(Fail, match="MatMul"):
        ours.run(None, {"x": x, "c": np.array(True)})
    assert_same(ours.run(None, {"x": x, "c": np.array(False)}), [-x])


@pytest.mark.parametrize("index", [0, 1, -1])
@pytest.mark.parametrize(
    "maker",
    [
        "s = SplitToSequence<axis=1>(x)",
        "s = SplitToSequence<axis=0, keepdims=0>(x)",
        "k = Constant<value_int=4>() s = SplitToSequence<axis=-1>(x, k)",
        "k = Constant<value_ints=[1, 0, 5]>() s = SplitToSequence<axis=1>(x, k)",
        "n = Neg(x) s = SequenceConstruct(x, n)",
    ],
)
def test_an_element_of_a_sequence_keeps_its_shape(maker, index):
    source = parsed(f"""main (float[N, 6] x) => (float[] y) {{
        {maker} i = Constant<value_int={index}>() y = SequenceAt(s, i) }}""")
    agrees(source, x=random(3, 6))
    assert simplified(source, free=False)[0].outputs[0].has_shape


@pytest.mark.parametrize("new_axis", [0, 1])
def test_joining_a_constructed_sequence(new_axis):
    source = parsed(f"""main (float[N, 6] x) => (float[] y) {{ n = Neg(x)
        s = SequenceConstruct(x, n) y = ConcatFromSequence<axis=-1, new_axis={new_axis}>(s) }}""")
    agrees(source, x=random(3, 6))
    assert simplified(source)[0].outputs[0].rank == 2 + new_axis


@pytest.mark.parametrize(("peak_axis", "operand"), [(1, "d"), (0, "d"), (1, "x")])
def test_chains_on_and_beside_log_softmax(peak_axis, operand):
    source = parsed(
        f"""main (float[3, 3] x) => (float[] y) {{
            m = ReduceMax<axes=[{peak_axis}]>(x) d = Sub(x, m) e = Exp(d)
            t = ReduceSum<axes=[1]>(e) l = Log(t) y = Sub({operand}, l) }}""",
        opset=11,
    )
    agrees(source, x=random(3, 3))


def test_rows_outgrow_their_first_buffer():
    agrees(loop(STEADY), x=random(100_000, 3), n=15)


def test_rows_of_two_shapes_are_refused():
    source = loop("w = Concat<axis=0>(v, x) row = Relu(v)", "float[]")
    with pytest.raises(Fail, match=r"a row has the shape \(2, 3\), after \(1, 3\)"):
        session(source).run(None, {"x": random(1, 3), "n": np.array(2)})

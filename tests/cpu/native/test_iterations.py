"""Loop and Scan whose iterations run in generated code, against onnxruntime."""

import threading
from unittest import mock

import numpy as np
import pytest

import ort_core
from ort_cpu.runtime.region import Region
from tests.cpu.array.test_against_onnxruntime import Choices
from tests.cpu.native.harness import guard_pages, guarded_copy, native_session
from tests.models import assert_same, graph, model, node, oracle

FLOATS, FLAG, COUNT = (np.float32, None), np.array(True), np.array(0)


@pytest.fixture
def repeats():
    with mock.patch.object(Region, "repeat", autospec=True, side_effect=Region.repeat) as repeat:
        yield repeat


def check(source, feeds, threads=2):
    with guard_pages():
        fenced = {name: guarded_copy(array) for name, array in feeds.items()}
        results = native_session(source, threads=threads).run(None, fenced)
    assert_same(results, oracle(source, feeds), rtol=1e-4, atol=1e-4)
    for name, array in feeds.items():
        np.testing.assert_array_equal(fenced[name], array)


def cell(c, term):
    """A recurrent cell with a second state that sums. Its rows may be the state itself."""
    width = c.choice([1, 5, 48])
    feeds = {"h0": c.array(c.randint(1, 3), width)}
    feeds["s0"] = c.array(*feeds["h0"].shape)
    nodes = [
        node("MatMul", "h w", "p"),
        node("Add", ["p", term], "q"),
        node("Tanh", "q", "next_h"),
        node("Add", "s next_h", "next_s") if c.flag() else node("Identity", "s", "next_s"),
        node(c.choice(["Identity", "Neg"]), "next_h", "row"),
    ]
    outputs = dict.fromkeys(["next_h", "next_s", "row"], FLOATS)
    return nodes, outputs, feeds, {"w": c.array(width, width) / np.float32(3 * width**0.5)}


def declared(c, feeds):
    return {n: (a.dtype, [None] * a.ndim) for n, a in feeds.items()} if c.flag() else feeds


@pytest.mark.parametrize("seed", range(16))
def test_loop(seed, repeats):
    c = Choices(seed)
    nodes, outputs, feeds, constants = cell(c, "time")
    ending = c.choice(["passed on", "constant", "computed", "computed alone"])
    flag = {"passed on": node("Identity", "on", "more")}.get(ending, node("Less", "i last", "more"))
    flag = node("Constant", [], "more", value=FLAG) if ending == "constant" else flag
    nodes = [node("Cast", "i", "float_i", to=1), node("Sin", "float_i", "time"), *nodes, flag]
    inputs = {"i": COUNT, "on": FLAG, "h": FLOATS, "s": FLOATS}
    body = graph(nodes, inputs, {"more": FLAG, **outputs})
    feeds |= {"n": np.array(c.choice([16, 33, 300])), "last": np.array(c.choice([0, 63, 64, 270]))}
    limit = "" if ending == "computed alone" else "n"
    loop = node("Loop", [limit, "go", "h0", "s0"], "h1 s1 rows", body=body)
    source = model([loop], declared(c, feeds), "h1 s1 rows", constants | {"go": FLAG})
    check(source, feeds, c.randint(1, 3))
    assert repeats.called


@pytest.mark.parametrize("seed", range(12))
def test_scan(seed, repeats):
    c = Choices(seed)
    nodes, outputs, feeds, constants = cell(c, "item")
    axis = c.randrange(3)
    feeds["x"] = np.moveaxis(c.array(c.choice([16, 41]), *feeds["h0"].shape), 0, axis).copy()
    scan = node(
        "Scan",
        "h0 s0 x",
        "h1 s1 rows",
        body=graph(nodes, dict.fromkeys(["h", "s", "item"], FLOATS), outputs),
        num_scan_inputs=1,
        scan_input_axes=[axis],
        scan_input_directions=[c.flag()],
        scan_output_axes=[c.randrange(3)],
        scan_output_directions=[c.flag()],
    )
    check(model([scan], declared(c, feeds), "h1 s1 rows", constants), feeds)
    assert repeats.called


def counted(nodes, states, outputs, trips=20):
    """A Loop over `states`. The body's own are named as they are, with a leading underscore."""
    inputs = {"i": COUNT, "on": FLAG} | {f"_{name}": (np.float32, [None]) for name in states}
    nodes = [node("Identity", "on", "more"), *nodes]
    body = graph(nodes, inputs, {"more": FLAG, **dict.fromkeys(outputs, FLOATS)})
    results = [f"last_{name}" for name in outputs]
    loop = node("Loop", ["n", "", *states], results, body=body)
    return model([loop], states, results, {"n": np.array(trips)})


def test_states_that_swap_or_grow_stay_in_python(repeats):
    feeds = {"a": np.float32([1, 2]), "b": np.float32([3, 4])}
    swap = [node("Identity", "_b", "c"), node("Add", "_a _b", "d")]
    grow = [node("Concat", "_a _b", "c", axis=0), node("Neg", "_b", "d")]
    for nodes in (swap, grow):
        check(counted(nodes, feeds, "cd"), feeds)
    assert not repeats.called


def test_a_step_that_fails_names_its_node(repeats):
    feeds = {"a": np.arange(18, dtype=np.float32)}
    nodes = [node("Gather", "_a i", "picked"), node("Add", "_a picked", "b")]
    with pytest.raises(ort_core.InvalidArgument, match=r"picked|'b'"):
        native_session(counted(nodes, feeds, "b")).run(None, feeds)
    assert repeats.called


def test_an_endless_loop_can_be_terminated(repeats):
    feeds, options = {"a": np.float32([1, 2])}, ort_core.RunOptions()
    session = native_session(counted([node("Neg", "_a", "b")], feeds, "b", 2**62))
    threading.Timer(0.2, setattr, (options, "terminate", True)).start()
    with pytest.raises(ort_core.Fail, match="terminate"):
        session.run(None, feeds, options)
    assert repeats.called

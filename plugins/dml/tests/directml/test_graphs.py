"""A partition as one compiled graph: its weights, its memory and its precision."""

import numpy as np
import pytest

from ort_dml.directml import backend, weights
from plugins.dml.tests.cases import NO_FALLBACK
from plugins.dml.tests.stand_in.d3d12 import Resource
from plugins.dml.tests.stand_in.windows import directml
from tests.models import assert_same, check, model, node, oracle, random, session

WIDTH = 64
MATRIX_BYTES = 4 * WIDTH**2


def chain(length, between=None):
    nodes = []
    for n in range(length):
        nodes.append(node("MatMul", f"x{n} w{n}", f"p{n}"))
        nodes.append(node(between or "Neg", f"p{n}", f"x{n + 1}"))
    constants = {f"w{n}": random(WIDTH, WIDTH, seed=n) / 8 for n in range(length)}
    return model(nodes, {"x0": (np.float32, ["rows", WIDTH])}, f"x{length}", constants)


def run_and_compare(ours, source, *row_counts):
    for rows in row_counts:
        feeds = {"x0": random(rows, WIDTH)}
        assert_same(ours.run(None, feeds), oracle(source, feeds), atol=1e-4)


def matrices_held(windows):
    return [r.memory.size // MATRIX_BYTES for r in windows.alive(Resource) if r.memory.size > 1e4]


def owned_counts(windows):
    return [sum(tensor.is_owned for tensor in graph.inputs) for graph in windows.graphs]


def test_one_shape_is_one_graph_that_owns_its_weights(windows):
    ours = session(source := chain(5), directml(), NO_FALLBACK)
    run_and_compare(ours, source, 3, 3)
    assert [len(graph.nodes) for graph in windows.graphs] == [10]
    assert owned_counts(windows) == [5]
    assert matrices_held(windows) == [5]  # the persistent resource alone


@pytest.mark.parametrize(("piece", "pools"), [(8, [5]), (2, [2, 2, 1]), (0.5, [1] * 5)])
def test_more_shapes_share_one_pooled_copy(windows, monkeypatch, piece, pools):
    monkeypatch.setattr(weights, "PIECE_SIZE", piece * MATRIX_BYTES)
    ours = session(source := chain(5), directml(), NO_FALLBACK)
    run_and_compare(ours, source, 3, 4, 3, 1, 4, 3)
    assert owned_counts(windows) == [5, 0, 0, 0]
    assert matrices_held(windows) == pools


def test_weights_past_a_persistent_resource_are_pooled(windows, monkeypatch):
    monkeypatch.setattr(backend, "MAX_BYTES", 3 * MATRIX_BYTES)
    ours = session(source := chain(5), directml(), NO_FALLBACK)
    run_and_compare(ours, source, 3)
    assert owned_counts(windows) == [0]


def test_equal_partitions_are_compiled_once(windows):
    windows.refused = ("ELEMENT_WISE_SIN",)
    ours = session(source := chain(4, between="Sin"), directml())
    run_and_compare(ours, source, 3)
    windows.graphs.clear()
    run_and_compare(ours, source, 5)
    assert len(windows.graphs) == 1


def test_smaller_shapes_take_no_more_working_memory(windows):
    ours = session(source := chain(2), directml(), NO_FALLBACK)
    run_and_compare(ours, source, 30, 29)
    before = len(windows.alive(Resource))
    run_and_compare(ours, source, 7, 1, 12)
    assert len(windows.alive(Resource)) == before


def test_a_result_that_nothing_reads_still_has_an_edge(windows):
    feeds = {"x": random(1, 2, 4, 4)}
    source = model([node("MaxPool", "x", "unused y", kernel_shape=[2, 2])], feeds, "y")
    check(source, feeds, directml(), NO_FALLBACK)
    assert len(windows.graphs[0].outputs) == 2


@pytest.mark.parametrize(
    ("op_type", "dtype", "allows_sums", "flags"),
    [
        ("Mul", np.float16, 0, 1),
        ("Mul", np.float32, 1, 0),
        ("MatMul", np.float16, 0, 0),
        ("MatMul", np.float16, 1, 1),
        ("Pow", np.float16, 1, 0),  # which is widened
    ],
)
def test_when_half_precision_is_allowed(windows, op_type, dtype, allows_sums, flags):
    feeds = {name: random(4, 4, dtype=dtype) for name in "ab"}
    options = directml(allow_half_precision_sums=str(allows_sums))
    session(model([node(op_type, "a b", "y")], feeds, "y"), options, NO_FALLBACK)
    assert [graph.flags for graph in windows.graphs] == [flags]


def test_a_norm_of_large_halves_does_not_overflow(windows):
    x, nodes = 3000 * random(2, 64), [node("LayerNormalization", "x s", "y")]
    halves = {"x": x.astype(np.float16), "s": np.ones(64, np.float16)}
    floats = {name: array.astype(np.float32) for name, array in halves.items()}
    (y,) = session(model(nodes, halves, "y"), directml(), NO_FALLBACK).run(None, halves)
    assert_same([y.astype(np.float32)], oracle(model(nodes, floats, "y"), floats), 2e-3, 1e-3)

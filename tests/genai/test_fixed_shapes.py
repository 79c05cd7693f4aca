"""Decoders on a provider that needs fixed shapes, here one that hands its graphs to onnxruntime."""

import json
import sys

import numpy as np
import onnx
import pytest

import ort_core
from benchmarks.oracle import plain_session
from ort_core import genai
from ort_core.provider import hookimpl
from ort_core.provider.export import to_model
from ort_core.provider.per_shape import FixedShapes
from tests.genai import tiny
from tests.genai.test_engine import changed
from tests.genai.tiny import tokens

FIXED, CAPACITY = "FixedExecutionProvider", 24


@pytest.fixture
def compiled():
    """The graphs that the provider has compiled."""
    graphs, plugin = [], type(sys)("fixed")

    def compile_fixed(partition):
        graphs.append(partition.graph)
        session = plain_session(to_model(partition.graph).SerializeToString())
        names = [arg.name for arg in session.get_inputs()]
        return lambda *inputs: tuple(session.run(None, dict(zip(names, inputs, strict=True))))

    plugin.ort_fixed_shapes = hookimpl(lambda: FixedShapes(compile_fixed))
    plugin.ort_query_support = hookimpl(
        lambda graph: {node: "it is not ONNX's own" for node in graph.nodes if node.domain}
    )
    ort_core.register_provider(FIXED, plugin)
    yield graphs
    ort_core.unregister_provider(FIXED)


def load(folder, **sizes):
    config, sizes = genai.Config(folder), {"capacity": CAPACITY, "chunk_size": 5, **sizes}
    config.append_provider(FIXED)
    config.overlay(json.dumps({"model": {"decoder": {"fixed_shapes": sizes}}}))
    return genai.Model(config)


def check_steps(loaded, logits, changes, tolerance=1e-4):
    generator, sequence = genai.Generator(loaded, genai.GeneratorParams(loaded)), []
    for seed, change in enumerate(changes):
        if change > 0:
            sequence += tokens(change, seed).tolist()
            generator.append_tokens(sequence[-change:])
        else:
            del sequence[change:]
            generator.rewind_to(len(sequence))
        np.testing.assert_allclose(generator.get_logits()[0, 0], logits(sequence)[-1], 0, tolerance)
    return generator


@pytest.mark.parametrize("style", tiny.STYLES)
def test_two_graphs_serve_every_length_up_to_the_capacity(folders, compiled, style):
    loaded = load(folders(style))
    assert len(compiled) == 2
    steps = [1, 2, 4, 1, -6, 11, 1, 10, -3, 3, -23, 23]
    generator = check_steps(loaded, tiny.reference(folders(style)), steps)
    assert len(compiled) == 2 and generator.token_count() == CAPACITY
    products = [n for n in loaded.explain() if "Attention" in n.op_type or n.op_type == "MatMul"]
    assert {node.provider for node in products if node.provider} == {FIXED}
    with pytest.raises(genai.ContextFull):
        generator.append_tokens([1])


@pytest.mark.parametrize(
    "form", [{"local_window_size": 3}, {"softcap": 1.5, "rotary_interleaved": 1}]
)
def test_forms_of_grouped_attention(folders, tmp_path, compiled, form):
    def change(proto):
        for node in (n for n in proto.graph.node if n.op_type == "GroupQueryAttention"):
            node.attribute.extend(onnx.helper.make_attribute(*item) for item in form.items())

    folder = changed(folders, tmp_path, "grouped", change)
    check_steps(load(folder), tiny.reference(folder), [2, 9, 1, -5, 17])


def test_a_mask_that_compares_positions_with_columns(folders, tmp_path, compiled):
    def change(proto):
        queries = next(node for node in proto.graph.node if node.output[0] == "queries")
        queries.input[:] = ["position_ids", "around"]
        proto.graph.initializer.append(onnx.numpy_helper.from_array(np.array([1, 3]), "around"))

    folder = changed(folders, tmp_path, "concat", change)
    check_steps(load(folder), tiny.reference(folder), [2, 9, 1, -5, 17])


def test_rows_of_unequal_length(folders, compiled):
    loaded, logits = load(folders("concat")), tiny.reference(folders("concat"))
    params, rows = genai.GeneratorParams(loaded), [tokens(9).tolist(), tokens(2, 1).tolist()]
    params.set_search_options(batch_size=2, min_length=CAPACITY)
    generator = genai.Generator(loaded, params)
    generator.append_tokens([rows[0], [tiny.END] * 7 + rows[1]])
    generator.generate_next_token()
    for row, token, found in zip(
        rows, generator.get_next_tokens(), generator.get_logits(), strict=True
    ):
        np.testing.assert_allclose(found[0], logits([*row, token])[-1], 0, 1e-4)


def test_positions_from_the_length_of_the_cache_are_not_padded(folders, tmp_path, compiled):
    def change(proto):
        nodes = [*proto.graph.node]
        first = [node for node in nodes if node.output[0] not in ("where", "x0")]
        at = 1 + next(i for i, node in enumerate(first) if node.output[0] == "rows")
        last = [tiny.node("Gather", "places rows", "where"), tiny.node("Add", "words where", "x0")]
        del proto.graph.node[:]
        proto.graph.node.extend([*first[:at], *last, *first[at:]])
        proto.graph.input.pop()

    folder = changed(folders, tmp_path, "concat", change)
    with pytest.warns(UserWarning, match="it takes no positions"):
        loaded = load(folder)
    check_steps(loaded, tiny.reference(folder), [3, 1])


def test_a_wrong_size_is_named(folders, compiled):
    with pytest.raises(RuntimeError, match=r"fixed_shapes\.chunk_size is 0"):
        load(folders("grouped"), chunk_size=0)

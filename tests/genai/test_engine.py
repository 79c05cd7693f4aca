"""What is made of a decoder's graph, and the exports of which nothing can be made."""

import json
import shutil

import numpy as np
import onnx
import pytest

from ort_core import genai
from ort_core.graph.nodes import Value
from ort_core.loading.model import load_model
from ort_core.passes.builder import Policy
from ort_core.passes.last_position import at_last_position
from ort_core.passes.simplify import simplify
from ort_core.session.settings import DECODER_LOGITS
from tests.genai import tiny
from tests.genai.tiny import tokens
from tests.models import assert_same, model, node, oracle, random, session


@pytest.mark.parametrize("style", tiny.STYLES)
def test_a_token_is_written_into_the_cache_and_nothing_else_is(models, style):
    generator = genai.Generator(models(style), genai.GeneratorParams(models(style)))
    generator.append_tokens(tokens(5))
    buffers = [value.numpy() for value in generator._decoder._cache._values.values()]
    for buffer in buffers:
        buffer[:, :, 5:] = np.nan
    generator.append_tokens([7])
    assert len(models(style).engine._session._description.in_place) == len(buffers)
    assert np.isfinite(generator.get_logits()).all() and len(buffers) == len(tiny.CACHES)
    assert all(np.isfinite(x[:, :, :6]).all() and np.isnan(x[:, :, 6:]).all() for x in buffers)


TAILS = {  # each makes `t` of `h`, and then how many products are left with all positions
    "a gated layer": (
        [
            node("Split", "h", "a b", axis=-1, num_outputs=2),
            node("Mul", "a b", "c"),
            node("ReduceMean", "c last", "m"),
            node("Add", "h m", "t"),
        ],
        0,
    ),
    "a running sum": ([node("CumSum", "h one", "t")], 1),
    "a mean of the positions": ([node("ReduceMean", "h second", "m"), node("Sub", "h m", "t")], 1),
    "a norm of the positions": ([node("LayerNormalization", "h gain", "t", axis=1)], 1),
    "a constant for each position": ([node("Mul", "h gain", "t")], 0),
}


@pytest.mark.parametrize("tail", TAILS)
def test_only_the_last_position_is_computed_where_that_is_the_same(tail):
    nodes, whole = TAILS[tail]
    nodes = [node("MatMul", "x w", "h"), *nodes, node("MatMul", "t w", "logits")]
    constants = {"w": random(8, 8), "gain": random(5, 8), "last": [-1], "one": 1, "second": [1]}
    source = model(nodes, feeds := {"x": random(2, 5, 8)}, "logits", constants)
    found = session(source, config={DECODER_LOGITS: "logits"}).run(None, feeds)
    assert_same(found, [oracle(source, feeds)[0][:, -1:]], atol=1e-4)
    graph, policy = load_model(source).graph, Policy(lambda _: None)
    graph = simplify(graph, [Value(v.name, v.type) for v in graph.inputs], policy)
    narrowed = at_last_position(graph, graph.outputs[0], policy)
    assert sum(n.is_op("MatMul") and n.output.shape[1] == 5 for n in narrowed.nodes) == whole


def changed(folders, tmp_path, style, change):
    folder = shutil.copytree(folders(style), tmp_path / "model")
    change(proto := onnx.load(folder / "model.onnx"))
    onnx.save(proto, folder / "model.onnx")
    return folder


def check_steps(folder, logits, changes, tolerance=1e-4):
    loaded, sequence = genai.Model(folder), []
    params = genai.GeneratorParams(loaded)
    params.set_search_options(chunk_size=4)
    generator = genai.Generator(loaded, params)
    for seed, change in enumerate(changes):
        if change > 0:
            sequence += tokens(change, seed).tolist()
            generator.append_tokens(sequence[-change:])
        else:
            del sequence[change:]
            generator.rewind_to(len(sequence))
        np.testing.assert_allclose(generator.get_logits()[0, 0], logits(sequence)[-1], 0, tolerance)


def test_a_merged_export_keeps_its_caches_in_branches(folders, tmp_path):
    def merge(proto):
        graph = proto.graph
        branch = onnx.helper.make_graph(graph.node, "branch", [], graph.output)
        for output in graph.output:
            for part in branch.node:
                for names in part.input, part.output:
                    names[:] = [f"{name}." if name == output.name else name for name in names]
        for output in branch.output:
            output.name += "."
        outputs = [output.name for output in graph.output]
        del graph.node[:]
        graph.node.append(
            node("If", "use_cache_branch", outputs, then_branch=branch, else_branch=branch)
        )
        graph.input.append(onnx.helper.make_tensor_value_info("use_cache_branch", 9, [1]))

    folder = changed(folders, tmp_path, "concat", merge)
    check_steps(folder, tiny.reference(folders("concat")), [9, 1, -4, 2])


@pytest.mark.parametrize("style", ["grouped", "concat"])
def test_float16(folders, tmp_path, style):
    def halve(proto):
        for tensor in (t for t in proto.graph.initializer if t.data_type == t.FLOAT):
            values = np.clip(onnx.numpy_helper.to_array(tensor), -6e4, 6e4).astype(np.float16)
            tensor.CopyFrom(onnx.numpy_helper.from_array(np.asarray(values), tensor.name))
        for kind in (info.type.tensor_type for info in (*proto.graph.input, *proto.graph.output)):
            kind.elem_type = {1: 10}.get(kind.elem_type, kind.elem_type)

    folder = changed(folders, tmp_path, style, halve)
    check_steps(folder, tiny.reference(folders(style)), [9, 1, -4, 2], tolerance=0.05)


def test_a_cache_of_a_sliding_window_can_be_rewound(folders, tmp_path):
    def windowed(name, **attributes):
        def change(proto):
            first = next(n for n in proto.graph.node if n.op_type == "GroupQueryAttention")
            first.attribute.extend(onnx.helper.make_attribute(*item) for item in attributes.items())

        return changed(folders, tmp_path / name, "grouped", change)

    whole = tiny.reference(windowed("whole", local_window_size=6))
    check_steps(
        windowed("ring", local_window_size=6, sliding_window_cache=1), whole, [30, 1, -20, 2]
    )


def test_positions_that_change_with_the_length_are_encoded_anew(folders, tmp_path):
    """As with LongRoPE, the table of angles depends on the length of the whole sequence."""

    def stretch(proto):
        nodes = [*proto.graph.node]
        for part in nodes:
            part.input[:] = ["chosen" if name == "sin" else name for name in part.input]
        choice = [
            node("Constant", [], "short", value=np.array(10)),
            node("Greater", "columns short", "is_long"),
            node("Where", "is_long cos sin", "chosen"),
        ]
        del proto.graph.node[:]
        proto.graph.node.extend([*nodes[:2], *choice, *nodes[2:]])

    folder = changed(folders, tmp_path, "grouped", stretch)
    config = json.loads((folder / "genai_config.json").read_text())
    config["model"]["short_context_length"] = 10
    (folder / "genai_config.json").write_text(json.dumps(config))
    check_steps(folder, tiny.reference(folder), [9, 1, 1, 1, -1, -1, 15, -20, 1])

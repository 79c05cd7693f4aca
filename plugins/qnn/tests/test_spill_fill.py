"""Contexts that share one buffer for what does not fit the HTP's own memory."""

import onnx
from onnx import compose

from ort_qnn.binding import abi
from ort_qnn.binding.graphs import SpillFill
from plugins.qnn.tests.sessions import check, qnn_session
from tests.models import model, node, one_op, oracle, random


def written(source, path):
    """A context model, and its attribute max_size."""
    config = {"ep.context_enable": 1, "ep.context_embed_mode": 1, "ep.context_file_path": path}
    qnn_session(source, config, vtcm_mb="2", enable_htp_spill_fill_buffer="1")
    proto = onnx.load(path)
    return proto, next(a for a in proto.graph.node[0].attribute if a.name == "max_size")


def test_a_context_says_how_much_it_spills(tmp_path):
    nodes = [node("MatMul", "x y", "a"), node("Softmax", "a", "b"), node("MatMul", "b b", "z")]
    source = model(nodes, {"x": random(1280, 8), "y": random(8, 1280)}, "z")
    assert 1e6 < written(source, tmp_path / "large.onnx")[1].i < 1e8


def test_the_contexts_of_a_model_share_a_buffer_that_is_large_enough(tmp_path, monkeypatch):
    parts, feeds, expected, groups = [], {}, [], []
    for prefix, size in {"a": 8192, "b": 4096, "c": 65536}.items():
        source, given = one_op("Relu", random(2, 3))
        proto, max_size = written(source, tmp_path / f"{prefix}.onnx")
        max_size.i = size
        parts.append(compose.add_prefix(proto, prefix, rename_nodes=False))
        feeds |= {prefix + name: array for name, array in given.items()}
        expected += oracle(source, given)
    config_for = SpillFill.config_for

    def recording(self, context):
        group = config_for(self, context).inner.payload.group
        groups.append((bool(group.first), group.spill_fill_size))
        return abi.config(1, 100)  # the usual priority, since the emulator refuses a group

    for part in parts[1:]:
        parts[0].graph.MergeFrom(part.graph)
    check(parts[0].SerializeToString(), feeds, expected=expected)
    monkeypatch.setattr(SpillFill, "config_for", recording)
    check(parts[0].SerializeToString(), feeds, expected=expected)
    assert groups == [(False, 8192), (True, 8192), (False, 65536)]

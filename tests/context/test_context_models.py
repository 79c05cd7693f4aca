import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import helper

import ort_core
from ort_core.provider import Unsupported
from tests.context import device
from tests.models import assert_same, check, graph, model, node, oracle, random, session
from tests.packages import Plugin, registered

DEVICE = "DeviceExecutionProvider"
WEIGHTS = {"w": random(32, 32)}
FEEDS = {"x": random(3, 32)}
FREE = {"x": (np.float32, ["batch", 32])}
NODES = [node("Neg", "x", "a"), node("MatMul", "a w", "b"), node("Abs", "b", "y")]
MODEL = model(NODES, FREE, "y", WEIGHTS)
SHARED = {"ep.share_ep_contexts": 1}
LAST = {**SHARED, "ep.stop_share_ep_contexts": 1}


@pytest.fixture(autouse=True)
def _device():
    with registered(**{DEVICE: device.plugin}):
        yield


def compiled(path, source=MODEL, providers=None, config=None):
    session(
        source, providers, {"ep.context_enable": 1, "ep.context_file_path": path, **(config or {})}
    )
    return path


def contexts(path):
    nodes = onnx.load(path, load_external_data=False).graph.node
    found = (each for each in nodes if each.op_type == "EPContext")
    return [{a.name: helper.get_attribute_value(a) for a in each.attribute} for each in found]


def edited(path, **attributes):
    proto = onnx.load(path)
    for attribute in proto.graph.node[0].attribute:
        if attribute.name in attributes:
            attribute.CopyFrom(helper.make_attribute(attribute.name, attributes[attribute.name]))
    onnx.save(proto, path)
    return path


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def assert_runs_like(path, source, feeds, providers=None):
    ours = session(path, providers)
    assert_same(ours.run(None, feeds), oracle(source, feeds))
    return ours


@pytest.mark.parametrize("embed", [0, 1])
@pytest.mark.parametrize("providers", [["cpu"], ["device"]])
def test_a_context_model_gives_what_its_source_gives(tmp_path, providers, embed):
    path = compiled(tmp_path / "m.onnx", MODEL, providers, {"ep.context_embed_mode": embed})
    assert names(tmp_path) == ["m.onnx", f"m_{providers[0]}.bin"][: 2 - embed]
    ours = assert_runs_like(path, MODEL, FEEDS, providers)
    assert ours.get_inputs()[0].shape == ["batch", 32]
    assert "MatMul" in {placement.op_type for placement in ours.explain()}


def test_the_default_path_is_beside_the_model(tmp_path):
    (source := tmp_path / "net.onnx").write_bytes(MODEL)
    session(source, config={"ep.context_enable": 1})
    assert names(tmp_path) == ["net.onnx", "net_ctx.onnx", "net_ctx_cpu.bin"]
    with pytest.raises(ort_core.InvalidArgument, match=r"ep\.context_file_path"):
        session(MODEL, config={"ep.context_enable": 1})


def test_several_partitions_share_one_binary_and_the_cpus_nodes_stay_plain(tmp_path):
    path = compiled(tmp_path / "m.onnx", MODEL, ["device"], {"ep.context_node_name_prefix": "p_"})
    first, second = contexts(path)
    assert (first["main_context"], first["ep_cache_context"]) == (1, b"m_device.bin")
    assert (second["main_context"], "ep_cache_context" in second) == (0, False)
    assert (first["source"], first["partition_name"][:2]) == (DEVICE.encode(), b"p_")
    assert [each.op_type for each in onnx.load(path).graph.node] == [
        "EPContext",
        "MatMul",
        "EPContext",
    ]


def test_a_scalar_keeps_its_shape(tmp_path):
    feeds = {"x": np.array(2, np.float32)}
    source = model([node("Neg", "x", "a"), node("Sin", "a", "y")], feeds, {"y": feeds["x"]})
    for providers in (["cpu"], ["device"]):
        path = compiled(tmp_path / f"{providers[0]}.onnx", source, providers)
        ours = assert_runs_like(path, source, feeds, providers)
        assert ours.get_inputs()[0].shape == ours.get_outputs()[0].shape == []
    assert onnx.load(path).graph.value_info[0].type.tensor_type.HasField("shape")


def awkward_model():
    """Outputs that are inputs, constants or each other; a default; a function; nested bodies."""
    double = helper.make_function(
        "local",
        "Double",
        ["v"],
        ["twice"],
        [node("Add", "v v", "twice")],
        [helper.make_opsetid("", 13)],
    )
    inner = {
        "then_branch": graph([node("Double", "sum", "t", domain="local")], {}, "t"),
        "else_branch": graph([node("Identity", "x", "e")], {}, "e"),
    }
    step = [node("If", "flag", "next", **inner), node("Identity", "go", "on")]
    carried = {"i": (np.int64, []), "go": (bool, []), "sum": (np.float32, [None, 32])}
    nodes = [
        node("Loop", ["count", "", "x"], "looped", body=graph(step, carried, "on next")),
        node("Double", "bias", "doubled", domain="local"),
        node("Split", "looped", "left right", axis=1),
        node("Identity", "left", "again"),
        node("Identity", "x", "same"),
        node("Relu", "w", "folded"),
        node("Softmax", "x", "soft", axis=0),
    ]
    inputs = {**FREE, "flag": (bool, []), "bias": (np.float32, [2])}
    constants = {**WEIGHTS, "count": np.array(3), "bias": random(2)}
    outputs = "left right again same folded soft doubled"
    return model(nodes, inputs, outputs, constants, opset=13, functions=[double])


def test_everything_that_a_graph_can_hold_survives(tmp_path):
    source = awkward_model()
    path = compiled(tmp_path / "m.onnx", source)
    for more in ({"flag": np.array(True)}, {"flag": np.array(False), "bias": random(2, seed=1)}):
        assert_runs_like(path, source, FEEDS | more)


def test_nodes_that_stay_plain_run_in_onnxruntime(tmp_path, monkeypatch):
    from ort_cpu import plugin

    monkeypatch.delattr(plugin, "ort_save_context")
    source, feeds = awkward_model(), {**FEEDS, "flag": np.array(True)}
    config = {"ep.context_model_external_initializers_file_name": "weights.bin"}
    path = compiled(tmp_path / "m.onnx", source, config=config)
    assert (names(tmp_path), contexts(path)) == (["m.onnx", "weights.bin"], [])
    assert_same(oracle(str(path), feeds), oracle(source, feeds))
    assert_runs_like(path, source, feeds)


def test_a_node_with_no_form_in_the_files_opset_goes_into_a_cpu_context(tmp_path):
    feeds = {"x": random(1, 1, 4, 4), "rois": np.float32([[0, 0, 3, 3]]), "which": np.array([0])}
    nodes = [node("Neg", "x", "a"), node("RoiAlign", "a rois which", "y", output_height=2)]
    source = model(nodes, feeds, "y", opset=10)
    path = compiled(tmp_path / "m.onnx", source, ["device"])
    assert names(tmp_path) == ["m.onnx", "m_cpu.bin", "m_device.bin"]
    assert_runs_like(path, source, feeds, ["device"])


def test_metadata_and_fixed_dimensions_are_kept(tmp_path):
    proto = onnx.load_from_string(MODEL)
    helper.set_model_props(proto, {"alphabet": "abc"})
    options = ort_core.SessionOptions()
    options.add_free_dimension_override_by_name("batch", 3)
    options.add_session_config_entry("ep.context_enable", "1")
    options.add_session_config_entry("ep.context_file_path", str(tmp_path / "m.onnx"))
    ort_core.InferenceSession(proto.SerializeToString(), options)
    ours = assert_runs_like(tmp_path / "m.onnx", MODEL, FEEDS)
    assert ours.get_modelmeta().custom_metadata_map == {"alphabet": "abc"}
    assert ours.get_inputs()[0].shape == [3, 32]


@pytest.mark.parametrize("providers", [["cpu"], ["device"]])
def test_models_share_one_binary(tmp_path, providers):
    other = model([node("Abs", "x", "a"), node("MatMul", "a w", "y")], FREE, "y", WEIGHTS)
    first = compiled(tmp_path / "a.onnx", MODEL, providers, SHARED)
    second = compiled(tmp_path / "b.onnx", other, providers, LAST)
    assert names(tmp_path) == ["a.onnx", f"a_{providers[0]}.bin", "b.onnx"]
    assert (tmp_path / names(tmp_path)[1]).stat().st_size < 1.5 * WEIGHTS["w"].nbytes
    assert_runs_like(first, MODEL, FEEDS, providers)
    assert_runs_like(second, other, FEEDS, providers)


def test_a_group_needs_side_files_in_one_folder(tmp_path):
    with pytest.raises(ort_core.InvalidArgument, match="embed_mode must be 0"):
        compiled(tmp_path / "a.onnx", config={**LAST, "ep.context_embed_mode": 1})
    (tmp_path / "other").mkdir()
    compiled(tmp_path / "a.onnx", config=SHARED)
    with pytest.raises(ort_core.InvalidArgument, match="in one folder"):
        compiled(tmp_path / "other/b.onnx", config=LAST)
    compiled(tmp_path / "c.onnx", config=LAST)
    assert names(tmp_path) == ["c.onnx", "c_cpu.bin", "other"]


def test_a_group_that_is_never_ended_is_reported(tmp_path):
    (tmp_path / "m.onnx").write_bytes(MODEL)
    script = """import ort_core
options = ort_core.SessionOptions()
options.config_entries |= {"ep.context_enable": "1", "ep.share_ep_contexts": "1"}
ort_core.InferenceSession("m.onnx", options)"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert b"m_ctx.onnx was not written" in done.stderr


@pytest.mark.parametrize("existing", ["m.onnx", "m_cpu.bin"])
def test_a_file_is_overwritten_only_when_asked(tmp_path, existing):
    (tmp_path / existing).write_text("precious")
    with pytest.raises(ort_core.Fail, match=rf"{existing}' exists.*ep\.context_overwrite"):
        compiled(tmp_path / "m.onnx")
    assert (names(tmp_path), (tmp_path / existing).read_text()) == ([existing], "precious")
    assert_runs_like(
        compiled(tmp_path / "m.onnx", config={"ep.context_overwrite": 1}), MODEL, FEEDS
    )


def test_the_source_is_never_overwritten(tmp_path):
    (source := tmp_path / "m.onnx").write_bytes(MODEL)
    with pytest.raises(ort_core.Fail, match="being compiled"):
        compiled(source, source, config={"ep.context_overwrite": 1})
    assert source.read_bytes() == MODEL


def test_a_failed_write_leaves_nothing(tmp_path, monkeypatch):
    synced = []

    def fill_up(descriptor):
        if synced:
            raise OSError(28, "No space left on device")
        synced.append(descriptor)

    monkeypatch.setattr(os, "fsync", fill_up)
    with pytest.raises(ort_core.Fail, match="No space left"):
        compiled(tmp_path / "m.onnx")
    assert not names(tmp_path)


def test_a_provider_can_refuse_to_save(tmp_path):
    def refuse():
        raise Unsupported("its shapes are free")

    with (
        registered(Shy=[device.plugin, Plugin(ort_save_context=refuse)]),
        pytest.raises(ort_core.Fail, match="its shapes are free"),
    ):
        compiled(tmp_path / "m.onnx", MODEL, ["Shy"])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-1], "damaged or truncated"),
        (lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:], "damaged or truncated"),
        (lambda data: data[:5], "damaged, or was not written by this provider"),
        (lambda data: b"\x7fELF" + data, "damaged, or was not written by this provider"),
        (lambda data: data[:8] + b"\x09" + data[9:], "format version 9.*upgrade"),
        (lambda data: b"", "is empty"),
    ],
)
def test_a_damaged_foreign_or_newer_context_is_an_error(tmp_path, damage, message):
    path, side = compiled(tmp_path / "m.onnx"), tmp_path / "m_cpu.bin"
    side.write_bytes(damage(side.read_bytes()))
    with pytest.raises(ort_core.InvalidGraph, match=message):
        session(path)


@pytest.mark.parametrize(
    ("attributes", "error", "message"),
    [
        ({"ep_cache_context": "../m_cpu.bin"}, ort_core.InvalidGraph, "outside the model's folder"),
        ({"ep_cache_context": "/m_cpu.bin"}, ort_core.InvalidGraph, "outside the model's folder"),
        ({"ep_cache_context": "gone.bin"}, ort_core.NoSuchFile, "gone.bin"),
        ({"ep_cache_context": ""}, ort_core.InvalidGraph, "neither a context nor"),
        ({"source": "OpenVINOExecutionProvider"}, ort_core.InvalidGraph, "compiled by OpenVINO"),
        ({"source": 3}, ort_core.InvalidGraph, "'source'.*not of type str"),
        ({"partition_name": "another"}, ort_core.InvalidGraph, "holds the partition 'another'"),
        ({"main_context": 0}, ort_core.InvalidGraph, "holds the partition"),
    ],
)
def test_a_wrong_node_is_an_error(tmp_path, attributes, error, message):
    with pytest.raises(error, match=message):
        session(edited(compiled(tmp_path / "m.onnx"), **attributes))


def test_what_a_provider_raises_for_a_bad_context_is_explained(tmp_path):
    path = compiled(tmp_path / "m.onnx", MODEL, ["device"])
    with pytest.raises(ort_core.InvalidArgument, match="context model already"):
        compiled(tmp_path / "twice.onnx", path, ["device"])
    (tmp_path / "m_device.bin").write_text("junk")
    with pytest.raises(ort_core.InvalidGraph, match=f"{DEVICE} cannot read its context"):
        session(path, ["device"])


def test_bytes_find_their_side_file_by_the_config_entry(tmp_path):
    path = compiled(tmp_path / "m.onnx")
    with pytest.raises(ort_core.InvalidGraph, match=r"ep\.context_file_path"):
        session(path.read_bytes())
    ours = session(path.read_bytes(), config={"ep.context_file_path": path})
    (tmp_path / "m_cpu.bin").write_bytes(b"changed under a live session")
    assert_same(ours.run(None, FEEDS), check(MODEL, FEEDS).run(None, FEEDS))


def test_declared_types_are_not_believed(tmp_path):
    """Generated code would read past the end of its input, or of the weights."""
    proto = onnx.load(path := compiled(tmp_path / "cpu.onnx"))
    proto.graph.input[0].type.tensor_type.shape.dim[1].dim_value = 4096
    onnx.save(proto, path)
    with pytest.raises(ort_core.InvalidGraph, match=r"MatMul.*4096"):
        session(path)

    proto = onnx.load(path := compiled(tmp_path / "device.onnx", MODEL, ["device"]))
    proto.graph.value_info[0].type.tensor_type.shape.dim[0].dim_value = 4096
    onnx.save(proto, path)
    with pytest.raises(ort_core.EPFail, match="another type or shape than the model declares"):
        session(path, ["device"]).run(None, FEEDS)

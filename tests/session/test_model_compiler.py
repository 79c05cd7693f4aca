"""Context models through onnxruntime's compile API."""

import onnx
import pytest

import ort_core as ort
from ort_core.errors import ModelRequiresCompilation
from tests.context import device
from tests.context.test_context_models import DEVICE, FEEDS, MODEL, assert_runs_like, names
from tests.models import assert_same, oracle, session
from tests.packages import registered

Flags = ort.OrtCompileApiFlags


@pytest.fixture(autouse=True)
def _in_a_folder_with_the_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.onnx").write_bytes(MODEL)
    with registered(**{DEVICE: device.plugin}):
        yield


def compiler(source="m.onnx", provider=DEVICE, **keywords):
    (options := ort.SessionOptions()).add_provider(provider, {})
    return ort.ModelCompiler(options, source, **keywords)


@pytest.mark.parametrize(
    ("keywords", "side_files"),
    [
        ({}, ["m_ctx_device.bin"]),
        ({"embed_compiled_data_into_model": True}, []),
        ({"external_initializers_file_path": "w.bin"}, ["m_ctx_device.bin", "w.bin"]),
        (
            {
                "external_initializers_file_path": "w.bin",
                "external_initializers_size_threshold": 5000,
            },
            ["m_ctx_device.bin"],
        ),
    ],
)
def test_a_file_is_written_and_may_be_written_again(tmp_path, keywords, side_files):
    for _ in range(2):
        compiler(**keywords).compile_to_file()
    assert names(tmp_path) == ["m.onnx", "m_ctx.onnx", *side_files]
    assert_runs_like("m_ctx.onnx", MODEL, FEEDS, [DEVICE])
    with pytest.raises(ort.Fail, match="exists"):
        compiler(flags=Flags.ERROR_IF_OUTPUT_FILE_EXISTS, **keywords).compile_to_file("m_ctx.onnx")


@pytest.mark.parametrize("provider", [DEVICE, "cpu"])
def test_bytes_and_streams_are_whole_and_leave_nothing_on_disk(tmp_path, provider):
    compiler(MODEL, provider).compile_to_stream((chunks := []).append)
    for content in compiler(provider=provider).compile_to_bytes(), b"".join(chunks):
        assert "EPContext" in {node.op_type for node in onnx.load_from_string(content).graph.node}
        assert_runs_like(content, MODEL, FEEDS, [provider])
    assert names(tmp_path) == ["m.onnx"]


def test_the_binary_of_bytes_can_be_a_file_and_come_back_in_memory(tmp_path):
    (compiling := compiler()).set_ep_context_binary_information(tmp_path, "m.onnx")
    content = compiling.compile_to_bytes()
    assert names(tmp_path) == ["m.onnx", "m_device.bin"]
    options, binary = ort.SessionOptions(), (tmp_path / "m_device.bin").read_bytes()
    options.add_external_initializers_from_files_in_memory(
        ["m_device.bin"], [binary], [len(binary)]
    )
    runner = ort.InferenceSession(content, options, [DEVICE])
    assert_same(runner.run(None, FEEDS), oracle(MODEL, FEEDS))


@pytest.mark.parametrize(
    ("keywords", "target", "message"),
    [
        ({"provider": "cpu", "flags": Flags.ERROR_IF_NO_NODES_COMPILED}, None, "no node was"),
        ({"provider": "CUDAExecutionProvider"}, None, "no provider"),
        ({"external_initializers_file_path": "other/w.bin"}, None, "beside the model"),
        ({"get_initializer_location_func": print}, None, "external_initializers_file_path"),
        ({}, "m.onnx", "belongs to the model"),
    ],
)
def test_a_failure_writes_nothing(tmp_path, keywords, target, message):
    with pytest.raises((ort.Fail, ort.InvalidArgument, NotImplementedError), match=message):
        compiler(**keywords).compile_to_file(target)
    assert names(tmp_path) == ["m.onnx"]


def test_an_error_names_the_model_or_the_missing_path():
    with pytest.raises(ort.NoSuchFile, match=r"cannot compile the model 'gone\.onnx'"):
        compiler("gone.onnx").compile_to_bytes()
    with pytest.raises(ort.InvalidArgument, match="needs an output_model_path"):
        compiler(MODEL).compile_to_file()


def test_a_session_can_insist_on_a_compiled_model():
    config = {"session.disable_model_compile": 1}
    content = compiler(flags=Flags.ERROR_IF_NO_NODES_COMPILED).compile_to_bytes()
    assert session(content, [DEVICE], config).explain().counts()[DEVICE] == 2
    session(MODEL, config=config)
    with pytest.raises(ModelRequiresCompilation, match="has no context"):
        session(MODEL, [DEVICE], config)

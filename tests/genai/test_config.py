"""Finding a model and reading its config."""

import json
import shutil
from dataclasses import replace

import huggingface_hub
import pytest

from ort_core import genai
from ort_core.errors import NoSuchFile
from ort_core.genai.folders import wanted_files
from tests.genai import tiny


def edit(folder, place, value):
    whole = part = json.loads((folder / "genai_config.json").read_text())
    *outer, name = place.split(".")
    for key in outer:
        part = part.setdefault(key, {})
    part[name] = value
    (folder / "genai_config.json").write_text(json.dumps(whole))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_that_were_saved_on_windows(folder, encoding):
    def read():
        messages = [{"role": "user", "content": "x"}]
        return genai.Config(folder).spec(), genai.Tokenizer(folder).apply_chat_template(messages)

    (folder / "chat_template.jinja").write_text("é\n{{ eos_token }}\n", "utf-8")
    clean = read()
    edit(folder, "model.decoder.filename", ".\\model.onnx")
    for name in "genai_config.json", "tokenizer_config.json", "chat_template.jinja":
        text = (folder / name).read_text("utf-8")
        (folder / name).write_text(text, encoding, newline="\r\n")
    assert read() == clean


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        ("model.context_length", None, "lacks the field model.context_length"),
        ("model.decoder", None, "lacks the field model.decoder"),
        ("model.vocab_size", "258", "model.vocab_size is '258', and must be a whole number"),
        ("model.context_length", 0, "model.context_length is 0, and must be at least 1"),
        ("model.eos_token_id", [1, "2"], "model.eos_token_id is"),
        ("model.decoder.filename", "../model.onnx", "within the model's folder"),
        ("model.decoder.filename", "C:\\model.onnx", "within the model's folder"),
        ("model.decoder.session_options.provider_options", ["qnn"], "provider_options is"),
        ("model.vision", {}, "only text models"),
        ("search.top_p", 2, "search.top_p is 2, and must be from 0 to 1"),
        ("search.topk", 2, "search.topk is unknown"),
    ],
)
def test_a_missing_or_wrong_field_is_named(folder, place, value, message):
    edit(folder, place, value)
    with pytest.raises(RuntimeError, match=rf"genai_config\.json.*{message}"):
        genai.Model(folder)


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        ("inputs.input_ids", "ids", "has no 'ids'"),
        ("inputs.past_key_names", "k%d", "the input 'past_key_values.0.key', which is neither"),
        ("outputs.present_key_names", "k%d", "has no 'k0'"),
    ],
)
def test_a_config_that_does_not_fit_its_model(folder, place, value, message):
    edit(folder, f"model.decoder.{place}", value)
    with pytest.raises(RuntimeError, match=message):
        genai.Model(folder)


def test_a_broken_or_missing_file_is_named(folder):
    (folder / "genai_config.json").write_text('{\n"model": {},}')
    with pytest.raises(RuntimeError, match=r"genai_config\.json is not valid JSON.*line 2"):
        genai.Model(folder)
    (folder / "genai_config.json").unlink()
    with pytest.raises(NoSuchFile, match=r"neither genai_config\.json nor config\.json"):
        genai.Model(folder)
    with pytest.raises(NoSuchFile, match="no model folder"):
        genai.Model(str(folder / "absent"))


def test_only_the_caller_can_name_a_library_or_a_file_to_write(folder):
    qnn = {"backend_path": "other.dll", "htp_performance_mode": "burst"}
    session = {
        "enable_profiling": "x",
        "ep.context_enable": "1",
        "provider_options": [{"qnn": qnn}],
    }
    edit(folder, "model.decoder.session_options", session)
    spec = (config := genai.Config(folder)).spec()
    assert spec.providers == {"qnn": {"htp_performance_mode": "burst"}}
    assert not spec.session.enable_profiling and not spec.session.config_entries
    config.overlay(json.dumps({"model": {"decoder": {"session_options": session}}}))
    config.append_provider("dml")
    config.set_provider_option("dml", "device_id", "1")
    assert config.spec().providers == {"qnn": qnn, "dml": {"device_id": "1"}}
    assert config.spec().session.config_entries == {"ep.context_enable": "1"}
    config.clear_providers()
    assert not config.spec().providers


def test_an_export_with_its_models_in_a_folder_of_their_own(folders, tmp_path):
    folder = shutil.copytree(folders("concat"), tmp_path / "export")
    (folder / "generation_config.json").write_text('{"eos_token_id": [3, 4], "top_k": 7}')
    (folder / "onnx").mkdir()
    for name in "model.onnx", "model_q4.onnx":
        shutil.copy(folder / "model.onnx", folder / "onnx" / name)
    (folder / "model.onnx").unlink()
    spec = genai.Config(folder).spec()
    assert (spec.file, spec.eos_tokens, spec.search.top_k) == (
        folder / "onnx/model.onnx",
        (3, 4),
        7,
    )
    assert (spec.context_length, spec.key_heads, spec.head_size) == (tiny.CONTEXT, 2, 16)
    other = folder / "onnx/model_q4.onnx"
    assert genai.Config(other).spec() == replace(spec, file=other)


EXPORT = [
    "config.json",
    "model.safetensors",
    "onnx/model.onnx",
    "onnx/model.onnx_data",
    "onnx/q.onnx",
]
BUILDS = ["README.md", "cpu/genai_config.json", "cpu/m.onnx", "gpu/genai_config.json", "gpu/m.onnx"]


def test_only_one_model_of_a_repository_is_downloaded():
    assert wanted_files(EXPORT, "a/b", "") == [EXPORT[0], *EXPORT[2:4]]
    assert wanted_files(EXPORT, "a/b", "onnx/q.onnx") == [EXPORT[0], EXPORT[4]]
    assert wanted_files(BUILDS, "a/b", "cpu") == BUILDS[1:3]
    with pytest.raises(NoSuchFile, match="Name one of these:\n  a/b/cpu\n  a/b/gpu"):
        wanted_files(BUILDS, "a/b", "")


@pytest.mark.parametrize("is_online", [True, False])
def test_a_model_from_the_hub(folder, monkeypatch, is_online):
    def files(repository):
        if not is_online:
            raise ConnectionError("no network")
        return ["model/genai_config.json"]

    def download(repository, allow_patterns=None, local_files_only=False):
        assert local_files_only != is_online
        if repository != "owner/name":
            raise FileNotFoundError
        return str(folder.parent)

    monkeypatch.setattr(huggingface_hub, "list_repo_files", files)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    assert genai.Config("owner/name/model").spec() == genai.Config(folder).spec()
    with pytest.raises(NoSuchFile, match=r"no network|no ONNX model"):
        genai.Config("owner/other")

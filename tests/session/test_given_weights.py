"""Weights that the options give: by folder, as files in memory and as values."""

import pickle
import shutil
import tempfile
from contextlib import suppress

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest

import ort_core
from tests.models import assert_same, graph, model, node, random, session

FOLDER = "session.model_external_initializers_file_folder_path"
X, W, TUNED = random(2, 8), random(8, 8), random(8, 8, seed=1)
MODEL = model([node("MatMul", "x w", "y")], {"x": X}, "y", {"w": W})


def saved_apart(folder):
    folder.mkdir(parents=True, exist_ok=True)
    keywords = {"save_as_external_data": True, "location": "w.bin", "size_threshold": 0}
    onnx.save(onnx.load_from_string(MODEL), folder / "model.onnx", **keywords)
    return folder / "model.onnx"


def by_folder(ort, options, weights, folder):
    folder.mkdir(exist_ok=True)
    weights.tofile(folder / "w.bin")
    options.add_session_config_entry(FOLDER, str(folder))


def from_memory(ort, options, weights, folder):
    buffer = weights.reshape(-1).view(np.uint8)
    options.add_external_initializers_from_files_in_memory(["w.bin"], [buffer], [len(buffer)])


def as_value(ort, options, weights, folder):
    value = ort.OrtValue.ortvalue_from_numpy(weights)
    options.add_external_initializers(["w"], [value])
    return value  # onnxruntime needs it kept


each_way = pytest.mark.parametrize("give", [by_folder, from_memory, as_value])
each_form = pytest.mark.parametrize("form", [str, lambda p: p.read_bytes()], ids=["path", "bytes"])


def uses(runner, weights):
    assert_same(runner.run(None, {"x": X}), [X @ weights])


@each_way
@each_form
@pytest.mark.parametrize("ort", [ort_core, onnxruntime], ids=["ours", "onnxruntime"])
def test_given_weights_win_over_those_beside_the_model(tmp_path, ort, give, form):
    options = ort.SessionOptions()
    _kept = give(ort, options, TUNED, tmp_path / "tuned")
    uses(ort.InferenceSession(form(saved_apart(tmp_path)), options), TUNED)


@each_way
@each_form
def test_they_survive_new_providers_and_pickling(tmp_path, give, form):
    options, weights = ort_core.SessionOptions(), TUNED.copy()
    path = saved_apart(tmp_path / "all")
    give(ort_core, options, weights, tmp_path / "all/tuned")
    runner = ort_core.InferenceSession(form(path), options)
    weights[...] = 0
    runner.set_providers([("cpu", {"codegen": 0})])
    uses(runner, TUNED)
    content = pickle.dumps(runner)
    shutil.rmtree(tmp_path / "all")
    copy = pickle.loads(pickle.dumps(pickle.loads(content)))
    copy.set_providers(["cpu"])
    uses(copy, TUNED)


@each_way
def test_unpickling_a_model_that_was_bytes_writes_nothing(tmp_path, monkeypatch, give):
    give(ort_core, options := ort_core.SessionOptions(), TUNED, tmp_path / "tuned")
    runner = ort_core.InferenceSession(saved_apart(tmp_path).read_bytes(), options)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    uses(pickle.loads(pickle.dumps(runner)), TUNED)


def test_a_context_model_that_was_bytes_takes_its_side_file_along(tmp_path):
    (folder := tmp_path / "compiled").mkdir()
    config = {"ep.context_file_path": folder / "ctx.onnx"}
    session(MODEL, config={"ep.context_enable": 1, **config})
    content = pickle.dumps(session((folder / "ctx.onnx").read_bytes(), config=config))
    shutil.rmtree(folder)
    uses(pickle.loads(content), W)


def test_a_relative_folder_survives_a_change_of_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner = session(saved_apart(tmp_path / "a").read_bytes(), config={FOLDER: "a"})
    monkeypatch.chdir(tmp_path / "a")
    runner.set_providers([("cpu", {"codegen": 0})])
    uses(runner, W)


def test_links_may_leave_the_folder_only_for_a_download_caches_blobs(tmp_path):
    source = saved_apart(tmp_path / "blobs").read_bytes()
    for name in "snapshots/1f/onnx", "other":
        (tmp_path / name).mkdir(parents=True)
        with suppress(OSError):  # Windows may refuse, and wine does nothing
            (tmp_path / name / "w.bin").symlink_to(tmp_path / "blobs/w.bin")
    if not (tmp_path / "other/w.bin").is_symlink():
        pytest.skip("this machine makes no symbolic links")
    uses(session(source, config={FOLDER: tmp_path / "snapshots/1f/onnx"}), W)
    with pytest.raises(ort_core.InvalidGraph, match=r"'w.bin' lies outside the folder .*other"):
        session(source, config={FOLDER: tmp_path / "other"})


def test_a_file_in_memory_may_be_spelt_otherwise_and_have_spare_room(tmp_path):
    options, content = ort_core.SessionOptions(), bytearray(TUNED.tobytes() + b"spare")
    options.add_external_initializers_from_files_in_memory([".\\w.bin"], [content], [TUNED.nbytes])
    uses(ort_core.InferenceSession(saved_apart(tmp_path), options), TUNED)


def test_a_shared_initializer_reaches_bodies_and_may_be_unused():
    half = random(4).astype(ml_dtypes.bfloat16)
    named_alike = onnx.numpy_helper.from_array(half, "w")
    branches = {
        "then_branch": graph([node("Identity", "w", "a")], {}, {"a": half}, {"w": half}),
        "else_branch": graph([node("Constant", "", "b", value=named_alike)], {}, {"b": half}),
    }
    source = model([node("If", "c", "y", **branches)], {"c": np.array(True)}, "y")
    options = ort_core.SessionOptions()
    options.add_initializer("w", ort_core.OrtValue.ortvalue_from_numpy(-half))
    options.add_initializer("of_another_model", ort_core.OrtValue.ortvalue_from_numpy(W))
    runner = ort_core.InferenceSession(source, options)
    assert_same([runner.run(None, {"c": c})[0] for c in (True, False)], [-half, half])


IN_MEMORY = "add_external_initializers_from_files_in_memory"


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("add_external_initializers", (["v"], [W]), "no initializer 'v'"),
        ("add_external_initializers", (["w"], []), "1 names and 0 values"),
        ("add_initializer", ("w", W[:4]), r"\[8, 8\], and the value .* \[4, 8\]"),
        ("add_initializer", ("w", W.astype("f8")), "float32 in .* is float64"),
        (IN_MEMORY, (["v.bin"], [W], [256]), r"'w.bin' is not among .*v.bin"),
        (IN_MEMORY, (["w.bin"], [W], [257]), "has 256 bytes, not 257"),
        (IN_MEMORY, (["w.bin"], [W], [255]), "truncated"),
        ("add_session_config_entry", (FOLDER, "absent"), "does not exist in the folder .*absent"),
    ],
)
def test_weights_that_do_not_fit_are_an_error(tmp_path, method, arguments, message):
    options = ort_core.SessionOptions()
    errors = ort_core.InvalidArgument, ort_core.InvalidGraph, ort_core.NoSuchFile
    with pytest.raises(errors, match=message):
        getattr(options, method)(*arguments)
        ort_core.InferenceSession(saved_apart(tmp_path), options)

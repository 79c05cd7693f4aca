"""Sessions in other processes."""

import multiprocessing
import os
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import joblib
import numpy as np
import onnx
import pandas as pd
import pytest

import ort_core as ort
from tests.models import assert_same, model, node, random, session

W = random(3, 2)
MODEL = model([node("MatMul", "x w", "y")], {"x": (np.float32, [None, 3])}, "y", {"w": W})
BATCHES = [random(rows, 3) for rows in (1, 2, 5)]
FEEDS, EXPECTED = [{"x": x} for x in BATCHES], [[x @ W] for x in BATCHES]


class Labelled(ort.InferenceSession):
    def __init__(self, source, label):
        super().__init__(source)
        self.label = label


class ByPath(ort.InferenceSession):
    """As insightface does it."""

    def __getstate__(self):
        return self._model_path

    def __setstate__(self, path):
        self.__init__(path)


def saved(folder, external=False):
    folder.mkdir()
    keywords = {"save_as_external_data": external, "location": "weights", "size_threshold": 0}
    onnx.save(onnx.ModelProto.FromString(MODEL), folder / "model.onnx", **keywords)
    return folder / "model.onnx"


@pytest.mark.parametrize("external", [False, True])
def test_a_pickle_needs_no_file(tmp_path, external):
    path = saved(tmp_path / "first", external)
    content = pickle.dumps(ort.InferenceSession(path))
    shutil.rmtree(path.parent)
    twice = pickle.loads(pickle.dumps(pickle.loads(content)))
    assert_same(twice.run(None, FEEDS[1]), EXPECTED[1])


def test_options_and_a_subclass_survive(tmp_path):
    options = ort.SessionOptions(intra_op_num_threads=1)
    copy = pickle.loads(
        pickle.dumps(ort.InferenceSession(MODEL, options, [("cpu", {"codegen": 0})]))
    )
    assert copy.get_session_options() == options
    assert copy.get_provider_options() == {"CPUExecutionProvider": {"codegen": "0"}}
    assert pickle.loads(pickle.dumps(Labelled(MODEL, "mine"))).label == "mine"
    by_path = pickle.loads(pickle.dumps(ByPath(saved(tmp_path / "first"))))
    assert_same(by_path.run(None, FEEDS[0]), EXPECTED[0])


def test_a_file_that_has_changed_is_never_taken_for_the_sessions_model(tmp_path):
    runner = ort.InferenceSession(path := saved(tmp_path / "first"))
    path.write_bytes(model([node("Neg", "x", "y")], {"x": BATCHES[0]}, "y"))
    with pytest.raises(pickle.PicklingError, match=r"model.onnx' has changed"):
        pickle.dumps(runner)
    assert_same(runner.run(None, FEEDS[0]), EXPECTED[0])


def test_a_relative_path_survives_a_change_of_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(saved(tmp_path / "first").parent)
    runner = ort.InferenceSession("model.onnx")
    os.chdir(tmp_path)
    assert_same(pickle.loads(pickle.dumps(runner)).run(None, FEEDS[0]), EXPECTED[0])


def test_multiprocessing():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert_same(list(pool.map(partial(session(MODEL).run, None), FEEDS)), EXPECTED)


def test_joblib():
    run = joblib.delayed(session(MODEL).run)
    assert_same(joblib.Parallel(2)(run(None, feeds) for feeds in FEEDS), EXPECTED)


def test_the_dask_example_scores_a_data_set_on_a_local_cluster(tmp_path):
    rows = pd.DataFrame(random(90, 3), columns=list("abc")).assign(
        key=[f"{i:02}" for i in range(90)]
    )
    (source := tmp_path / "rows").mkdir()
    for part, (start, stop) in enumerate([(0, 40), (40, 40), (40, 41), (41, 90)]):
        rows[start:stop].to_parquet(source / f"part.{part}.parquet", index=False)
    example = Path(__file__).parents[2] / "examples" / "dask_scoring.py"
    arguments = [saved(tmp_path / "model"), source, tmp_path / "scores", "--workers", "2"]
    subprocess.run([sys.executable, example, *arguments], check=True, timeout=300)
    scores = pd.read_parquet(tmp_path / "scores").sort_values("key")
    assert list(scores["key"]) == list(rows["key"])
    assert_same(scores[["y_0", "y_1"]].to_numpy(), rows[list("abc")].to_numpy() @ W)

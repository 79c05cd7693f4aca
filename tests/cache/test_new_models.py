"""A large model that the cache cannot know is hashed while it compiles."""

import shutil

import numpy as np
import pytest

from ort_core.cache import new_models
from ort_core.session import compilation
from tests.cache.test_start_up import FEEDS, dense, entry_files, settle
from tests.models import assert_same, session


@pytest.fixture
def path(cache, tmp_path, monkeypatch):
    monkeypatch.setattr(new_models, "_LARGE", 1000)
    monkeypatch.setattr(new_models, "shows_every_change", lambda *_: True)
    (path := tmp_path / "m.onnx").write_bytes(dense())
    settle()
    return path


@pytest.fixture
def hashes(monkeypatch):
    """Those that have been left for later."""
    waiting = []
    monkeypatch.setattr(new_models, "start_thread", lambda work: not waiting.append(work))
    return waiting


@pytest.mark.parametrize("first", ["path", "bytes"])
def test_its_entry_is_found_wherever_the_model_lies(path, compilations, first):
    expected = session(path if first == "path" else dense()).run(None, FEEDS)
    copy = path.with_name("copy.onnx")
    shutil.copy(path, copy)
    settle()
    for source in copy, path, dense():
        assert_same(session(source).run(None, FEEDS), expected)
    assert len(compilations) == 1


def test_a_change_between_loading_and_hashing_stores_nothing(path, cache, hashes, monkeypatch):
    load = compilation.load_model

    def load_change_and_hash(*arguments):
        model = load(*arguments)
        np.memmap(path, np.uint8, "r+")[-9999] ^= 1
        path.touch()
        hashes.pop()()
        return model

    monkeypatch.setattr(compilation, "load_model", load_change_and_hash)
    session(path)
    assert not entry_files(cache)


def test_a_file_whose_changes_may_not_show_is_hashed_first(path, cache, hashes, monkeypatch):
    monkeypatch.setattr(new_models, "shows_every_change", lambda *_: False)
    session(path)
    assert (len(hashes), len(entry_files(cache))) == (0, 1)

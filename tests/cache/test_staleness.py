"""However a model's files are written to, and wherever they lie, no old weights are served."""

import os
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest

from ort_core.cache import changes, digests
from ort_core.session import compilation
from tests.cache.test_start_up import FEEDS, dense, entry_files, settle
from tests.models import assert_same, session

pytestmark = pytest.mark.usefixtures("cache")


@pytest.fixture(params=["disk", "tmpfs", "no time of change"])
def path(request, tmp_path, monkeypatch):
    """A model with the side file w.bin."""
    if request.param == "tmpfs" and not os.path.isdir("/dev/shm"):
        pytest.skip("this machine has no tmpfs")
    if request.param == "no time of change":
        times, of = {"modified_ns": 10**9, "changed_ns": 10**9}, changes.Signature.of
        monkeypatch.setattr(changes.Signature, "of", lambda file: of(file)._replace(**times))
    place = "/dev/shm" if request.param == "tmpfs" else tmp_path
    with tempfile.TemporaryDirectory(dir=place, ignore_cleanup_errors=True) as folder:
        path = Path(folder, "m.onnx")
        proto = onnx.load_from_string(dense())
        onnx.save(proto, path, save_as_external_data=True, location="w.bin")
        settle()
        yield path


def mapped(path):
    return np.memmap(path.with_name("w.bin"), np.float32, "r+", shape=(512, 512))


def check(path):
    weights = np.fromfile(path.with_name("w.bin"), np.float32).reshape(512, 512)
    assert_same(session(path).run(None, FEEDS), [np.maximum(FEEDS["x"] @ weights, 0)], atol=1e-3)


@pytest.mark.parametrize("stays_open", [False, True])
def test_writes_through_a_mapping_are_noticed(path, compilations, stays_open):
    weights = mapped(path)
    for count in (1, 2, 3):
        weights *= -1.5
        if not stays_open:
            del weights
        settle()
        check(path)
        check(path)
        assert len(compilations) == count
        weights = weights if stays_open else mapped(path)


def test_weights_that_change_once_they_are_loaded_are_not_stored(path, cache, monkeypatch):
    weights, load = mapped(path), compilation.load_model
    weights *= 2
    settle()

    def load_and_change(*arguments):
        model = load(*arguments)
        weights[...] *= -1
        return model

    with monkeypatch.context() as patch:
        patch.setattr(compilation, "load_model", load_and_change)
        session(path)
    assert not entry_files(cache)
    check(path)


def test_a_known_file_is_never_hashed_the_slow_way_again(path, monkeypatch):
    check(path)
    sizes, hashed = [], digests.secure_digest

    def spy(stream, *hashes, **options):
        sizes.append(stream.seek(0, os.SEEK_END))
        return hashed(stream, *hashes, **options)

    monkeypatch.setattr(digests, "secure_digest", spy)
    check(path)
    assert sizes == [path.stat().st_size]

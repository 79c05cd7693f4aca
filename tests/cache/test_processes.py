"""What the cache leaves on the disk and in the process, and how its writers end."""

import gc
import os
import pickle
import subprocess
import sys
import textwrap

import numpy as np
import psutil
import pytest

from ort_core.cache import files, start_up, writer
from ort_core.cache.folder import CacheFolder
from ort_core.cache.mapping import map_file
from ort_core.cache.start_up import _may_leave_traces
from tests.cache.test_start_up import FEEDS, dense, entry_files, needs_posix
from tests.models import check, session

pytestmark = pytest.mark.usefixtures("cache")
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="this machine has no /proc")
WRITER = """
import faulthandler, os, sys, time
from ort_core.cache.folder import CacheFolder
from ort_core.cache.writer import write_later
faulthandler.dump_traceback_later(60, exit=True)

def write(digit, pause=time.sleep):
    def slowly():
        pause(0.1)
        CacheFolder.from_environment().write_entry(digit * 32, [bytes(100)])
    write_later(slowly)
"""


def listing(cache):
    return {path: path.stat().st_mtime_ns for path in cache.path.glob("*")}


def test_bytes_leave_nothing_unless_a_config_entry_asks(tmp_path, cache, monkeypatch, compilations):
    monkeypatch.setattr(start_up, "_may_leave_traces", _may_leave_traces)
    check(dense(), FEEDS)
    assert not cache.path.exists()
    check(dense(), FEEDS, config={"session.cache_model_bytes": 1})
    (path := tmp_path / "m.onnx").write_bytes(dense(1))
    session(path)
    before = listing(cache)
    for seed in 0, 1, 2:
        check(dense(seed), FEEDS)
    assert (listing(cache), len(entry_files(cache)), len(compilations)) == (before, 2, 4)


@pytest.mark.parametrize("was_a_file", [False, True])
def test_an_unpickled_session_is_stored_if_it_was_a_file(tmp_path, cache, monkeypatch, was_a_file):
    monkeypatch.setattr(start_up, "_may_leave_traces", _may_leave_traces)
    (path := tmp_path / "m.onnx").write_bytes(dense())
    sent = pickle.dumps(session(path if was_a_file else dense()))
    cache.clear()
    pickle.loads(sent)
    assert len(entry_files(cache)) == was_a_file


def test_an_entry_is_read_only_as_a_file_and_as_a_mapping(cache):
    session(dense())
    (file,) = entry_files(cache)
    assert not file.stat().st_mode & 0o222
    with file.open("rb") as stream:
        content = np.asarray(map_file(stream))
    assert content.tobytes() == file.read_bytes()
    with pytest.raises(ValueError, match="WRITEABLE"):
        content.flags.writeable = True


@needs_linux
def test_sessions_share_one_mapping_hold_no_descriptor_and_free_it(cache):
    def mappings():
        found = psutil.Process().memory_maps(grouped=False)
        return [each.perms for each in found if each.path.startswith(str(cache.path))]

    session(source := dense())
    before = psutil.Process().num_fds()
    sessions = [session(source) for _ in range(5)]
    assert psutil.Process().num_fds() <= before
    assert mappings() == ["r--p"]
    sessions.clear()
    gc.collect()
    assert not mappings()


def test_a_killed_writers_file_goes_and_a_live_ones_counts(cache):
    folder = CacheFolder(cache.path, limit=1000)
    folder.write_entry("a" * 32, [bytes(300)])
    (abandoned := cache.path / f"{'b' * 32}.{600:032x}.partial").write_bytes(bytes(500))
    folder.write_entry("c" * 32, [bytes(300)])
    assert (abandoned.exists(), len(entry_files(cache))) == (False, 2)
    with files.Draft(cache.path, 800):
        with pytest.raises(OSError, match="no room"):
            folder.write_entry("d" * 32, [bytes(300)])
        assert len(entry_files(cache)) == 2
        folder.write_entry("e" * 32, [bytes(100)])
        assert [file.name[0] for file in entry_files(cache)] == ["e"]


def test_an_entry_that_cannot_be_removed_still_takes_room(cache, monkeypatch):
    """Windows keeps a file that is mapped."""

    def unlink_unless_mapped(path):
        if path.name.startswith("a" * 32):
            raise PermissionError(path)
        unlink(path)

    folder, unlink = CacheFolder(cache.path, limit=1000), files._unlink
    folder.write_entry("a" * 32, [bytes(400)])
    folder.write_entry("b" * 32, [bytes(400)])
    if os.name == "nt":
        with (cache.path / f"{'a' * 32}.entry").open("rb") as stream:
            _in_use = map_file(stream)
    else:
        monkeypatch.setattr(files, "_unlink", unlink_unless_mapped)
    folder.write_entry("c" * 32, [bytes(400)])
    assert sorted(file.name[0] for file in entry_files(cache)) == ["a", "c"]
    assert folder.clear() == 400
    with pytest.raises(OSError, match="no room"):
        folder.write_entry("d" * 32, [bytes(700)])


def test_an_entry_is_written_when_no_thread_can_start(cache, monkeypatch):
    monkeypatch.setattr(start_up, "_WRITTEN_AT_ONCE", 0)
    monkeypatch.setattr(writer, "start_thread", lambda _: False)
    check(dense(), FEEDS)
    assert len(entry_files(cache)) == 1


@pytest.mark.parametrize(
    "script",
    [
        """
        write("a")
        from gevent import monkey
        monkey.patch_all()
        write("b")
        """,
        """
        import threading
        write("a")
        threading.Timer(0.3, write, "b").start()  # once Python is exiting
        """,
        pytest.param(
            """
            import multiprocessing
            write("a")
            (child := multiprocessing.get_context("fork").Process(target=write, args="b")).start()
            child.join()
            """,
            marks=needs_posix,
        ),
    ],
    ids=["gevent", "exit", "fork"],
)
def test_writes_finish(cache, script):
    subprocess.run([sys.executable, "-c", WRITER + textwrap.dedent(script)], check=True)
    assert sorted(path.name[0] for path in cache.path.iterdir()) == ["a", "b"]

import json
import os
import shutil
import subprocess
import sys
import threading
import time
import warnings

import numpy as np
import onnx
import pytest

import ort_core
from ort_core.cache import changes, digests, entry, software, start_up, store
from ort_core.plugins.discovery import CPU, installed_plugins
from ort_cpu import context as cpu_context
from tests.cache.processes import overwrite
from tests.models import assert_same, check, graph, model, node, oracle, random, session

pytestmark = pytest.mark.usefixtures("cache")
needs_posix = pytest.mark.skipif(os.name != "posix", reason="this machine is not POSIX")
FEEDS = {"x": random(3, 512)}
FREE = {"x": (np.float32, ["batch", 512])}
SCRIPT = """
import sys, numpy as np, ort_core
from ort_core.cache import changes, software
software._STARTED = 2**40  # the checkout may be edited while the tests run
session = ort_core.InferenceSession(sys.argv[1])
(y,) = session.run(None, {"x": np.ones((1, 512), np.float32)})
print(y.sum(), *sorted({"onnx", "ml_dtypes"} & set(sys.modules)))
"""


def dense(seed=0):
    """Its weights are large enough for the cache to keep a note of the file's digest."""
    nodes = [node("MatMul", "x w", "m"), node("Relu", "m", "y")]
    return model(nodes, FREE, "y", {"w": random(512, 512, seed=seed) / 16})


def settle():
    """Until the clock of file times has moved on."""
    time.sleep(0.03)


def entry_files(cache):
    return list(cache.path.glob("*.entry"))


def replace_in_place(path, content):
    """Another file of the same size and time, under the same inode."""
    before = path.stat()
    assert len(content) == before.st_size
    with path.open("r+b") as stream:
        stream.write(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("codegen", [0, 1])
def test_a_second_session_compiles_nothing_and_is_the_same(compilations, codegen):
    cold, warm = (check(dense(), FEEDS, [("cpu", {"codegen": codegen})]) for _ in range(2))
    assert len(compilations) == 1
    assert warm.explain() == cold.explain()
    assert repr(warm.get_inputs()) == repr(cold.get_inputs())
    assert warm.get_modelmeta() == cold.get_modelmeta()
    feeds = {"x": random(7, 512)}
    np.testing.assert_array_equal(warm.run(None, feeds), cold.run(None, feeds))


def test_a_cached_model_with_bodies_can_still_compile_its_general_case(compilations):
    branches = {
        "then_branch": graph([node("Mul", "sum z", "then")], {}, "then"),
        "else_branch": graph([node("Identity", "w", "else")], {}, "else"),
    }
    nodes = [node("Add", "x z", "sum"), node("If", "flag", "y", **branches)]
    free = (np.float32, [None, None])
    source = model(nodes, {"x": free, "z": free, "flag": (bool, [])}, "y", {"w": random(2, 3)})
    session(source)
    warm = session(source)
    for shape, flag in (((2, 3), True), ((1, 3), True), ((1, 3), False), ((2, 3), False)):
        feeds = {"x": random(2, 3), "z": random(*shape), "flag": np.array(flag)}
        (result,) = warm.run(None, feeds)
        assert_same([result], oracle(source, feeds))
        result[...] = 0  # the caller's own
    assert len(compilations) == 1


@pytest.mark.parametrize("codegen", [0, 1])
def test_cached_sessions_repeat_random_numbers_only_if_the_model_has_a_seed(compilations, codegen):
    for seed, distinct in (({}, 3), ({"seed": 5.0}, 1)):
        source = model([node("RandomNormalLike", "x", "y", **seed)], FREE, "y")
        sessions = [session(source, [("cpu", {"codegen": codegen})]) for _ in range(3)]
        assert len({ours.run(None, FEEDS)[0].tobytes() for ours in sessions}) == distinct
    assert len(compilations) == 2


def test_a_warm_start_imports_neither_onnx_nor_ml_dtypes(tmp_path):
    (path := tmp_path / "m.onnx").write_bytes(dense())
    cold, warm = (subprocess.check_output([sys.executable, "-c", SCRIPT, path]) for _ in range(2))
    assert cold.split() == [*warm.split(), b"ml_dtypes", b"onnx"]


def test_a_large_entry_is_written_while_the_session_is_in_use(cache, monkeypatch, compilations):
    may_write, encode = threading.Event(), entry.encode
    monkeypatch.setattr(start_up, "_WRITTEN_AT_ONCE", 0)
    monkeypatch.setattr(entry, "encode", lambda *a: may_write.wait(60) and encode(*a))
    check(dense(), FEEDS)
    assert not entry_files(cache)
    threading.Timer(0.1, may_write.set).start()
    check(dense(), FEEDS)  # waits for the entry
    assert len(compilations) == 1


def test_many_processes_may_fill_it_at_once(tmp_path, cache, compilations):
    (path := tmp_path / "m.onnx").write_bytes(dense())
    command = [sys.executable, "-c", SCRIPT, path]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(3)]
    assert len({process.communicate()[0].split()[0] for process in processes}) == 1
    check(path, FEEDS)
    assert (len(entry_files(cache)), compilations, list(cache.path.glob("*.partial"))) == (
        1,
        [],
        [],
    )


def test_a_model_replaced_by_one_of_the_same_size_and_time_is_noticed(tmp_path, compilations):
    (path := tmp_path / "m.onnx").write_bytes(dense())
    settle()
    check(path, FEEDS)
    replace_in_place(path, dense(seed=1))
    check(path, FEEDS)
    assert len(compilations) == 2
    check(shutil.copyfile(path, tmp_path / "copy.onnx"), FEEDS)
    assert len(compilations) == 2


def test_an_unchanged_file_is_not_read_again(tmp_path, monkeypatch, compilations):
    (path := tmp_path / "m.onnx").write_bytes(dense())
    settle()
    with path.open("rb") as stream:
        if not changes.shows_every_change(stream, changes.Signature.of(stream)):
            pytest.skip("this machine's temporary folder does not time every write")
    session(path)
    monkeypatch.delattr(digests, "fingerprint")
    monkeypatch.delattr(digests, "secure_digest")
    monkeypatch.delattr(entry, "is_whole")
    check(path, FEEDS)
    assert len(compilations) == 1


def test_an_entry_is_checked_once_after_a_restart(monkeypatch, compilations):
    session(dense())
    checks, is_whole = [], entry.is_whole
    monkeypatch.setattr(entry, "is_whole", lambda file: checks.append(1) or is_whole(file))
    for boot in (1, 2):
        monkeypatch.setattr(store, "_this_boot", lambda boot=boot: boot)
        check(dense(), FEEDS)
    assert (len(checks), len(compilations)) == (1, 1)


def test_external_weights_are_part_of_the_key(tmp_path, compilations):
    path, weights = tmp_path / "m.onnx", tmp_path / "w.bin"
    onnx.save(onnx.load_from_string(dense()), path, save_as_external_data=True, location="w.bin")
    settle()
    check(path, FEEDS)
    assert check(path, FEEDS).model_files.packed().side_files.keys() == {"w.bin"}
    assert len(compilations) == 1
    replace_in_place(weights, random(512, 512, seed=2).tobytes())
    check(path, FEEDS, atol=1e-3)
    weights.unlink()
    with pytest.raises(ort_core.NoSuchFile, match=r"w\.bin"):
        session(path)


def test_a_model_that_changes_while_it_compiles_is_not_stored(tmp_path, cache, monkeypatch):
    from ort_core.session import compilation

    (path := tmp_path / "m.onnx").write_bytes(dense())
    load = compilation.load_model
    monkeypatch.setattr(compilation, "load_model", lambda p, _: p.write_bytes(dense(1)) and load(p))
    check(path, FEEDS)
    assert not entry_files(cache)


def test_options_and_the_cpus_features_are_part_of_the_key(compilations, monkeypatch):
    def start(threads=1, batch=None, config=None, providers=None):
        options = ort_core.SessionOptions()
        options.intra_op_num_threads, options.config_entries = threads, config or {}
        if batch:
            options.add_free_dimension_override_by_name("batch", batch)
        before = len(compilations)
        ort_core.InferenceSession(dense(), options, providers)
        return "cold" if len(compilations) > before else "warm"

    assert [start(), start()] == ["cold", "warm"]
    assert start(threads=2) == start(config={"session.profile": "client"}) == "warm"
    assert start(batch=3) == start(config={"any.key": "1"}) == "cold"
    assert start(providers=[("cpu", {"target": "plain"})]) == "cold"
    monkeypatch.setattr(cpu_context, "obstacle", lambda: "it is forbidden")
    assert start() == "cold"


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[: len(data) // 2],
        lambda data: b"",
        lambda data: data[:-5] + bytes([data[-5] ^ 64]) + data[-4:],
        lambda data: data[:4200] + bytes(64) + data[4264:],
        lambda data: bytes(len(data)),
    ],
    ids=["truncated", "empty", "one bit", "program", "zeros"],
)
def test_a_damaged_entry_is_rebuilt(cache, compilations, damage):
    session(dense())
    (file,) = entry_files(cache)
    overwrite(file, damage(file.read_bytes()))
    assert len(cache.entries()) == 1
    check(dense(), FEEDS)
    check(dense(), FEEDS)
    assert len(compilations) == 2


def test_damaged_notes_and_swapped_entries_give_no_wrong_result(tmp_path, cache):
    paths = [tmp_path / "a.onnx", tmp_path / "b.onnx"]
    for seed, path in enumerate(paths):
        path.write_bytes(dense(seed))
        settle()
        session(path)
    for suffix in ("entry", "note"):
        files = list(cache.path.glob(f"*.{suffix}"))
        contents = [file.read_bytes() for file in files]
        for file, content in zip(files, contents[1:] + contents[:1], strict=True):
            overwrite(file, content)
        for path in paths:
            check(path, FEEDS)


def test_a_session_works_when_nothing_can_be_written(tmp_path, cache, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "utime", full)
    check(dense(), FEEDS)
    assert not list(cache.path.iterdir())
    (tmp_path / "file").touch()
    monkeypatch.setenv("ORT_CORE_CACHE_DIR", str(tmp_path / "file" / "cache"))
    check(dense(), FEEDS)


@needs_posix
def test_its_size_is_bounded_and_eviction_harms_no_session(cache, monkeypatch, compilations):
    session(dense(0))
    size = cache.entries()[0].size
    monkeypatch.setenv("ORT_CORE_CACHE_MAX_MB", str((2 * size >> 20) + 1))
    session(dense(1))
    in_use = session(dense(1))
    settle()
    session(dense(0))
    session(dense(2))  # evicts the one that was used longest ago
    assert (len(entry_files(cache)), len(compilations)) == (2, 3)
    session(dense(0))
    assert len(compilations) == 3
    assert_same(in_use.run(None, FEEDS), oracle(dense(1), FEEDS))
    monkeypatch.setenv("ORT_CORE_CACHE_MAX_MB", "0")
    check(dense(3), FEEDS)
    assert len(entry_files(cache)) == 2


def test_clearing_removes_the_caches_own_files_only(cache):
    session(dense())
    (cache.path / "thesis.entry").write_text("precious")
    (info,) = cache.entries()
    assert (info.model, info.providers) == ("(bytes)", ("CPUExecutionProvider",))
    assert cache.clear() == info.size
    assert [path.name for path in cache.path.iterdir()] == ["thesis.entry"]


@needs_posix
def test_nothing_is_loaded_that_another_user_could_have_written(cache, compilations, monkeypatch):
    session(dense())
    (file,) = entry_files(cache)
    assert (cache.path.stat().st_mode & 0o777, file.stat().st_mode & 0o777) == (0o700, 0o400)
    file.chmod(0o660)
    check(dense(), FEEDS)
    assert len(compilations) == 2
    cache.path.chmod(0o1777)
    with pytest.warns(UserWarning, match="another user"):
        check(dense(), FEEDS)
    cache.path.chmod(0o755)
    if os.geteuid():
        monkeypatch.setattr(os, "geteuid", lambda: file.stat().st_uid + 1)
    else:
        os.chown(cache.path, 54321, -1)
    with pytest.warns(UserWarning, match="another user"):
        check(dense(), FEEDS)
    assert len(compilations) == 4


def test_nothing_is_stored_when_it_is_off_or_would_not_pay(cache, monkeypatch):
    for change in (
        lambda patch: patch.setenv("ORT_CORE_CACHE", "0"),
        lambda patch: patch.setattr(start_up, "WORTH_CACHING", 3600),
        lambda patch: patch.setattr(software, "_STARTED", 0),  # as if the source had been edited
    ):
        with monkeypatch.context() as patch, warnings.catch_warnings(action="error"):
            change(patch)
            check(dense(), FEEDS)
        assert not cache.path.exists()


@pytest.mark.parametrize("name", ["ORT_CORE_CACHE", "ORT_CORE_CACHE_MAX_MB"])
def test_a_wrong_setting_is_an_error(monkeypatch, name):
    monkeypatch.setenv(name, "off")
    with pytest.raises(ort_core.InvalidArgument, match=f"{name} is 'off'"):
        session(dense())


def test_a_frozen_app_has_the_key_that_was_recorded_for_it(
    tmp_path, cache, monkeypatch, compilations
):
    session(dense())
    record = {
        p.module: software.plugin_digest(p, cache) for p in installed_plugins().select(name=CPU)
    }
    (tmp_path / "frozen.json").write_text(json.dumps(record))
    monkeypatch.setattr(software, "FROZEN", tmp_path / "frozen.json")
    monkeypatch.delattr(software, "_files")
    for seed in 0, 1, 1:
        check(dense(seed), FEEDS)
    assert len(compilations) == 2

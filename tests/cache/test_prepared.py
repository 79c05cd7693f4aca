"""`ort cache prepare`, and what its cache serves."""

import os
import shutil
from pathlib import Path

import onnx
import pytest

import ort_core
from ort_core.cache import digests, entry, folder, software
from ort_cpu import context as cpu_context
from ort_cpu.codegen import target as targets
from ort_cpu.codegen.host import host_architecture
from tests.cache.processes import overwrite
from tests.cache.test_start_up import FEEDS, dense, entry_files, needs_posix, replace_in_place
from tests.cli.conftest import ort  # noqa: F401
from tests.models import check, session

pytestmark = pytest.mark.usefixtures("cache")
BEST = next(iter(targets.host_targets()))


@pytest.fixture
def prepare(ort):  # noqa: F811
    Path("m.onnx").write_bytes(dense())
    return lambda flags="", **more: ort(f"cache prepare m.onnx {flags}", **more)


@pytest.fixture
def deploy(tmp_path, cache, monkeypatch):
    """Gives every file another place, inode and time, and makes the cache read-only."""

    def deploy():
        image = tmp_path / "image"
        shutil.copytree(cache.path, image / "cache", copy_function=shutil.copyfile)
        for file in [*tmp_path.glob("*.onnx"), *tmp_path.glob("*.bin")]:
            shutil.copyfile(file, image / file.name)
        monkeypatch.setenv("ORT_CORE_CACHE_DIR", str(image / "cache"))
        monkeypatch.setattr(folder, "is_read_only", lambda _: True)
        return image

    return deploy


def test_it_serves_any_threads_from_an_image_with_no_slow_check(
    prepare, deploy, compilations, monkeypatch
):
    prepare("--threads 2")
    image = deploy()
    before = {path: path.stat().st_mtime_ns for path in image.rglob("*")}
    monkeypatch.delattr(entry, "is_whole")
    monkeypatch.delattr(digests, "secure_digest")
    for threads, source in (1, image / "m.onnx"), (3, dense()):
        options = ort_core.SessionOptions(threads, enable_cpu_mem_arena=False)
        ort_core.InferenceSession(source, options)
        check(source, FEEDS, config={"session.profile": "client"})
    assert len(compilations) == 1
    assert before == {path: path.stat().st_mtime_ns for path in image.rglob("*")}


def test_a_user_who_can_write_the_image_does_not_check_all_weights_either(
    prepare, deploy, compilations, monkeypatch
):
    prepare()
    image = deploy()
    monkeypatch.setattr(folder, "is_read_only", lambda _: False)
    monkeypatch.delattr(entry, "is_whole")
    check(image / "m.onnx", FEEDS)
    assert len(compilations) == 1


def test_clearing_tells_what_it_could_not_remove(prepare, ort, monkeypatch):  # noqa: F811
    prepare()
    monkeypatch.setattr(folder.Group, "remove", lambda _: 0)
    assert "remain in" in ort("cache clear")


def test_it_outlives_a_patch_of_python_and_a_miss_is_told_once(
    prepare, deploy, compilations, monkeypatch, capsys
):
    prepare()
    image, options = deploy(), ort_core.SessionOptions(log_severity_level=1)
    monkeypatch.setattr("sys.version", "another build")
    ort_core.InferenceSession(image / "m.onnx", options)
    assert (len(compilations), capsys.readouterr().err) == (1, "")
    monkeypatch.setattr(software, "EXTENSION_SUFFIXES", [".another-abi.so"])
    ort_core.InferenceSession(image / "m.onnx", options)
    (told,) = capsys.readouterr().err.splitlines()
    assert len(compilations) == 2 and "has nothing for this model" in told and "CPUExec" in told


@pytest.mark.parametrize("name", ["m.onnx", "w.bin"])
def test_other_weights_in_a_later_layer_are_noticed(prepare, deploy, compilations, name):
    def save(seed):
        Path("w.bin").unlink(missing_ok=True)
        external = {"save_as_external_data": name == "w.bin", "location": "w.bin"}
        onnx.save(onnx.load_from_string(dense(seed)), "m.onnx", **external)

    save(0)
    prepare()
    image = deploy()
    check(image / "m.onnx", FEEDS)
    assert len(compilations) == 1
    save(1)
    replace_in_place(image / name, Path(name).read_bytes())
    check(image / "m.onnx", FEEDS)
    assert len(compilations) == 2


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-1], lambda data: data[:5000] + data[5000:][::-1]]
)
def test_a_damaged_entry_in_an_image_is_passed_over(prepare, deploy, compilations, damage):
    prepare()
    (file,) = (image := deploy()).glob("cache/*.entry")
    overwrite(file, damage(file.read_bytes()))
    check(image / "m.onnx", FEEDS)
    assert len(compilations) == 2


def test_a_cpu_takes_the_best_target_that_it_runs(prepare, cache, compilations, monkeypatch):
    """The building CPU has none of them but the last."""
    names = [t.name for t in targets.TARGETS if t.architecture == host_architecture()][:2]
    with monkeypatch.context() as patch:
        plain = {"plain": targets.host_targets()["plain"]}
        patch.setattr(targets, "host_targets", lambda: plain)
        listed = prepare(f"--target {','.join(names)} -t plain --json")["entries"]
    assert sorted(entry["target"] for entry in listed) == sorted([*names, "plain"])
    mapped, map_blocks = [], entry.map_blocks

    def spy(stream, key):
        mapped.append(entry.read_index(stream).target)
        return map_blocks(stream, key)

    monkeypatch.setattr(entry, "map_blocks", spy)
    check("m.onnx", FEEDS, [("cpu", {"target": "plain"})])
    for runnable in ["new", *names, "plain"], [names[1], "plain"], ["new", "plain"]:
        monkeypatch.setattr(
            cpu_context, "host_targets", lambda r=runnable: dict.fromkeys(r, plain["plain"])
        )
        session("m.onnx")
    assert (mapped, len(compilations)) == (["plain", *names, "plain"], 3)


@pytest.mark.skipif(BEST == "plain", reason="this machine has only one target")
def test_a_lesser_target_is_not_taken_unless_it_was_prepared(prepare, compilations):
    prepare()
    session(dense(1), [("cpu", {"target": "plain"})])
    session(dense(1))
    assert len(compilations) == 3


@needs_posix
def test_what_root_prepared_is_open_to_all_and_trusted(prepare, cache, compilations, monkeypatch):
    session(dense(1))
    (private,) = entry_files(cache)
    mask = os.umask(0o077)
    try:
        prepare()
    finally:
        os.umask(mask)
    closed = [p for p in (cache.path, *cache.path.iterdir()) if p.stat().st_mode & 0o066 != 0o044]
    assert closed == [private]
    if os.geteuid() == 0:
        monkeypatch.setattr(os, "geteuid", lambda: 1000)
    check("m.onnx", FEEDS)
    assert len(compilations) == 2


@pytest.mark.parametrize(
    ("flags", "variable", "status", "message"),
    [
        ("--target z80", {}, 2, "the target is 'z80', and those for"),
        ("--config ep.context_enable=1", {}, 2, "no cache is prepared"),
        ("", {"ORT_CORE_CACHE": "0"}, 5, "turned off"),
        ("", {"ORT_CORE_CACHE_MAX_MB": "1"}, 5, "ORT_CORE_CACHE_MAX_MB leaves no room"),
        ("", {"ORT_CORE_CACHE_DIR": "m.onnx/cache"}, 5, "is not used"),
    ],
)
def test_it_fails_aloud(prepare, monkeypatch, flags, variable, status, message):
    for name, value in variable.items():
        monkeypatch.setenv(name, value)
    assert message in prepare(flags, status=status)


def test_a_session_that_prepares_does_not_run():
    with pytest.raises(ort_core.Fail, match="another CPU"):
        session(dense(), config={"session.prepare_cache": 1}).run(None, FEEDS)

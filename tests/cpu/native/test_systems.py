"""Generated code on other systems, and on those that cannot run it."""

import ctypes
import gc
import os
import platform
import re
import subprocess
import sys
import sysconfig
import weakref
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

from ort_cpu import compiler
from ort_cpu.codegen import host, jit, llvm, loader
from ort_cpu.codegen.target import TARGETS, choose_target, host_targets
from tests.cpu.native.harness import SYSTEM_FUNCTIONS, check_native, native_session
from tests.models import model, node, random

FEEDS = {"x": random(300, 70)}
SOURCE = model(
    [node("MatMul", "x w", "p"), node("Sin", "p", "s"), node("Softmax", "s", "y")],
    FEEDS,
    "y",
    {"w": random(70, 90) / 8},
)
NEON_DOT = next(target for target in TARGETS if target.name == "neon-dot")
not_on_windows = pytest.mark.skipif(os.name == "nt", reason="this machine has no mmap flags")


@pytest.fixture
def fresh_targets():
    host_targets.cache_clear()
    yield
    host_targets.cache_clear()


def libraries_for(target):
    """SOURCE's code, linked and put in this system's executable memory."""
    libraries, load = [], loader.Library.load
    with (
        mock.patch.object(compiler, "choose_target", lambda *_: target),
        mock.patch.object(loader.Library, "load", lambda it: libraries.append(it) or load(it)),
    ):
        native_session(SOURCE)
    return [library for library in libraries if library.image]


def test_arm64_code_links_alike_for_every_system_and_loads():
    (windows,), (others,) = (libraries_for(replace(NEON_DOT, on_windows=w)) for w in (True, False))
    assert (windows.image, windows.imports) == (others.image, others.imports)
    loaded = bytearray(ctypes.string_at(windows.address, len(windows.image)))
    assert loader.YIELD in windows.imports
    for offset in windows.imports.values():
        assert any(loaded[offset : offset + 8])
        loaded[offset : offset + 8] = bytes(8)
    assert loaded == windows.image


def test_arm64_code_spares_the_register_of_windows_and_macos():
    listings, emitted = [], llvm.emitted

    def listed(source, target):
        listings.append(emitted(source, target, as_object=False).decode())
        return emitted(source, target)

    jit.machine_code.cache_clear()
    with mock.patch.object(llvm, "emitted", listed):
        libraries_for(NEON_DOT)
    registers = {*map(int, re.findall(r"\b[xw](\d+)\b", "".join(listings)))}
    assert registers & {17, 18, 19} == {17, 19}


def test_this_system_has_every_function_that_code_may_call():
    names = SYSTEM_FUNCTIONS - (set() if os.name == "nt" else {"__chkstk"})
    assert all(map(loader._address_of, names))


@not_on_windows
def test_the_loader_of_macos_unprotects_its_pages_only_to_write_them(monkeypatch):
    """Linux ignores the bit of MAP_JIT, so the code also runs."""
    libc = mock.Mock(wraps=loader._libc if sys.platform == "darwin" else None)
    host.obstacle()
    monkeypatch.setattr(loader, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(loader, "_libc", libc)
    check_native(SOURCE, FEEDS)
    protect = mock.call.pthread_jit_write_protect_np
    invalidate = mock.call.sys_icache_invalidate(mock.ANY, mock.ANY)
    assert libc.mock_calls == [protect(False), protect(True), invalidate]


def test_code_is_freed_with_its_session():
    (library,) = libraries_for(choose_target(""))
    gone = weakref.ref(vars(library).get("pages", library))
    del library
    gc.collect()
    assert gone() is None


def test_an_emulated_python_compiles_for_itself(monkeypatch, fresh_targets):
    """On an ARM PC, x64 Python names the hardware as its machine."""
    is_x64 = sysconfig.get_platform().endswith(("amd64", "x86_64"))
    monkeypatch.setattr(platform, "machine", lambda: "ARM64" if is_x64 else "AMD64")
    assert choose_target("").architecture == ("x86_64" if is_x64 else "aarch64")
    check_native(SOURCE, FEEDS)


@pytest.mark.parametrize(
    "system, features, target",
    [
        ("win32", {43, 66}, "neon-i8mm"),
        ("win32", {43}, "neon-dot"),
        ("win32", {34, 44}, "neon"),
        ("darwin", set(), "neon-dot"),
    ],
)
def test_dotprod_is_detected(monkeypatch, fresh_targets, system, features, target):
    """43 and 66 are PF_ARM_V82_DP_ and PF_ARM_V82_I8MM_INSTRUCTIONS_AVAILABLE in winnt.h."""
    triple = {"win32": "aarch64-pc-windows-msvc", "darwin": "arm64-apple-darwin23.0.0"}[system]
    kernel = SimpleNamespace(IsProcessorFeaturePresent=features.__contains__)
    monkeypatch.setattr(host, "sys", SimpleNamespace(platform=system))
    monkeypatch.setattr(host, "ctypes", SimpleNamespace(WinDLL={"kernel32": kernel}.get))
    monkeypatch.setattr(host._llvm(), "get_process_triple", lambda: triple)
    assert choose_target("").name == target


OBSTACLES = {
    "llvmlite cannot be imported": "sys.modules['llvmlite'] = None",
    "no executable memory": """
import ctypes
PR_SET_MDWE, REFUSE_EXEC_GAIN = 65, 1
if sys.platform != "linux" or ctypes.CDLL(None).prctl(PR_SET_MDWE, REFUSE_EXEC_GAIN, 0, 0, 0):
    from unittest import mock
    mock.patch("ort_cpu.codegen.loader._executable", side_effect=PermissionError).start()
""",
}
TWO_SESSIONS = """
import numpy as np, ort_core
for options in {}, {"target": "avx2"}:
    session = ort_core.InferenceSession("model.onnx", providers=[("cpu", options)])
    np.save("y.npy", session.run(None, {"x": np.load("x.npy")})[0])
    print(*{node.note for node in session.explain()})
"""


@pytest.mark.parametrize("reason", OBSTACLES)
def test_a_system_that_cannot_run_code_uses_the_array_tier_and_says_so_once(reason, tmp_path):
    (tmp_path / "model.onnx").write_bytes(SOURCE)
    np.save(tmp_path / "x.npy", FEEDS["x"])
    script = "\n".join(["import sys", OBSTACLES[reason], TWO_SESSIONS])
    command = [sys.executable, "-W", "always::RuntimeWarning", "-c", script]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, input="")
    assert done.stderr.count(reason) == 1, done.stderr
    assert len(re.findall(f"^array tier, because .*{reason}", done.stdout, re.MULTILINE)) == 2
    check_native(SOURCE, FEEDS, expected=lambda *_: [np.load(tmp_path / "y.npy")])

"""The tests run on the real HTP library, and skip where it cannot be loaded."""

import contextlib
import os
import subprocess
import sys
import tempfile
import zipfile

import platformdirs
import pytest

from ort_core.provider import EPFail
from ort_qnn.binding.library import find_library, library_name, system_library

OLD_WHEEL = "onnxruntime-qnn==2.3.0"  # the only one that has QNN's CPU back end


@pytest.fixture(scope="session", autouse=True)
def htp_library():
    try:
        path = find_library(library_name("QnnHtp")).resolve()
        system_library(path.parent)
    except EPFail as error:
        pytest.skip(f"QNN's libraries, or the libatomic that they need, are absent: {error}")
    return path


@pytest.fixture(autouse=True)
def no_start_up_cache(monkeypatch):
    monkeypatch.setenv("ORT_CORE_CACHE", "0")


@pytest.fixture(scope="session")
def old_sdk(tmp_path_factory):
    """The folder of SDK 2.47's libraries. They are downloaded once."""
    cache = platformdirs.user_cache_path("ort-qnn-tests", ensure_exists=True) / "2.3.0"
    if not cache.exists():
        scratch = tmp_path_factory.mktemp("wheel")
        download = [sys.executable, "-m", "pip", "download", "--no-deps", "-d", scratch, OLD_WHEEL]
        if (done := subprocess.run(download, capture_output=True, text=True)).returncode:
            pytest.skip(f"cannot download {OLD_WHEEL}: {done.stderr.strip()[-200:]}")
        with tempfile.TemporaryDirectory(dir=cache.parent) as unpacked:
            with zipfile.ZipFile(next(scratch.glob("*.whl"))) as wheel:
                wheel.extractall(f"{unpacked}/wheel")
            with contextlib.suppress(OSError):  # another test process was first
                os.rename(f"{unpacked}/wheel", cache)
    return cache / "onnxruntime_qnn"

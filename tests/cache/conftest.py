import time

import pytest

from ort_core.cache import software, start_up
from ort_core.cache.folder import CacheFolder
from ort_core.session import compilation


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty cache that is turned on, and stores even a tiny model that is given as bytes."""
    monkeypatch.setenv("ORT_CORE_CACHE", "1")
    monkeypatch.setenv("ORT_CORE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(start_up, "WORTH_CACHING", 0)
    monkeypatch.setattr(start_up, "_may_leave_traces", lambda *_: True)
    monkeypatch.setattr(software, "_STARTED", time.time() + 3600)
    return CacheFolder.from_environment()


@pytest.fixture
def compilations(monkeypatch):
    """It grows by one for each model that is compiled."""
    calls, compile_model = [], compilation.compile_model
    monkeypatch.setattr(
        compilation, "compile_model", lambda *args: calls.append(None) or compile_model(*args)
    )
    return calls

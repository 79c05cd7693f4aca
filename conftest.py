"""Set-up for every test, the plugins' included."""

import os
import tempfile

from hypothesis import HealthCheck, settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

# Tests never touch the user's own start-up cache.
_cache_folder = tempfile.TemporaryDirectory(prefix="ort-cache-", ignore_cleanup_errors=True)
os.environ["ORT_CORE_CACHE_DIR"] = _cache_folder.name

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_unconfigure():
    _cache_folder.cleanup()

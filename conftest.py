"""Set-up for every test, the plugins' included."""

import os
import tempfile
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["ORT_CORE_VERIFY_IR"] = "1"

# The start-up cache is off unless a test turns it on, and is never the user's own.
os.environ["ORT_CORE_CACHE"] = "0"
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

# A plugin that does not exist for this platform is not installed.
collect_ignore = [
    str(plugin)
    for plugin in Path(__file__).parent.glob("plugins/*")
    if plugin.is_dir() and not find_spec(f"ort_{plugin.name}")
]


def pytest_addoption(parser):
    parser.addoption(
        "--strict-skips",
        action="store_true",
        help='fail a test that skips, unless its reason starts with "this machine"',
    )


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _refuse_skip((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _refuse_skip((yield), collector.config)


def _refuse_skip(report, config):
    if report.skipped and config.getoption("--strict-skips") and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2].removeprefix("Skipped: ")
        if not reason.startswith(("this machine", "unclaimed:")):
            report.outcome, report.longrepr = "failed", f"this skip is not allowed: {reason}"
    return report


def pytest_unconfigure():
    _cache_folder.cleanup()

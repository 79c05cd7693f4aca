"""The kit's pytest options. pytest imports this in every project, so it imports nothing more."""

from __future__ import annotations

from pathlib import Path

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("ort", "the ort-core provider test kit").addoption
    add("--ort-provider", metavar="NAME", help="also run the provider test kit on this provider")
    for flag, what in ("--ort-option", "a provider option"), ("--ort-config", "a config entry"):
        add(flag, metavar="KEY=VALUE", action="append", default=[], type=key_value, help=what)
    for flag, what in ("--ort-rtol", "relative"), ("--ort-atol", "absolute"):
        add(flag, type=float, default=0.0, help=f"the least {what} tolerance for floats")
    add(
        "--ort-xfail",
        metavar="FILE",
        type=Path,
        help="node tests that are known to fail, one 'PATTERN reason' on each line",
    )
    add("--ort-report", metavar="FILE", type=Path, help="write each test's outcome as JSON")
    add("--ort-only", action="store_true", help="run the kit alone, and no test files")


def key_value(text: str) -> tuple[str, str]:
    key, value = text.split("=", 1)
    return key, value


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("ort_provider"):
        from ort_core.testing.collection import KitPlugin
        from ort_core.testing.coverage import Coverage

        config.pluginmanager.register(KitPlugin(config))
        config.pluginmanager.register(Coverage(config))

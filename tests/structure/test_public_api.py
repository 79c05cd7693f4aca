"""A change to the public API must be made on purpose: `public_api.txt` pins it."""

import difflib
import importlib
import inspect
import pkgutil
import re
from pathlib import Path

import pytest

import ort_core.provider
from ort_core.plugins import hookspecs

TESTS = Path(__file__).parents[1]
PINNED = Path(__file__).with_name("public_api.txt")
HOOKS = {name: hook for name, hook in vars(hookspecs).items() if name.startswith("ort_")}


def signature(name):
    return f"{name}({', '.join(inspect.signature(HOOKS[name]).parameters)})"


def public_api():
    inner = pkgutil.iter_modules(ort_core.provider.__path__, "ort_core.provider.")
    for name in ("ort_core", "ort_core.provider", *(module.name for module in inner)):
        module = importlib.import_module(name)
        yield from (f"{name}.{item}" for item in sorted(module.__all__) if hasattr(module, item))
    yield from map(signature, HOOKS)


def test_the_public_api_is_the_pinned_one():
    changes = difflib.unified_diff(PINNED.read_text().splitlines(), list(public_api()), n=0)
    assert not list(changes), "if that is meant: python -m tests.structure.test_public_api"


@pytest.mark.parametrize("name", HOOKS)
def test_a_hook_has_docs_and_a_test(name):
    assert HOOKS[name].__doc__
    assert f"### `{signature(name)}`" in (TESTS.parent / "docs/hooks.md").read_text("utf-8")
    implementation = re.compile(rf"\b{name}=|def {name}\(")
    assert any(implementation.search(file.read_text("utf-8")) for file in TESTS.rglob("test_*.py"))


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in public_api()))

"""The cache serves any installed provider: by its context hooks, or by hooks of its own."""

import shutil
import sys

import numpy as np
import pytest

import ort_core
from ort_core.cache import software
from tests.context import device
from tests.models import check, graph, model, node, random, session
from tests.packages import registered, write_package

pytestmark = pytest.mark.usefixtures("cache")
FEEDS = {"x": random(3), "flag": np.array(True)}
BRANCHES = {
    "then_branch": graph([node("Abs", "b", "then")], {}, "then"),
    "else_branch": graph([node("Cos", "b", "else")], {}, "else"),
}
MODEL = model(
    [node("Neg", "x", "a"), node("Sin", "a", "b"), node("If", "flag", "y", **BRANCHES)], FEEDS, "y"
)
BASE = """
from ort_core.provider import Context, hookimpl
from tests.context.device import Chain, plugin
ort_op_builders, ort_compile = plugin.ort_op_builders, plugin.ort_compile
"""
BY_CONTEXT = f"""{BASE}
ort_save_context, ort_load_context = plugin.ort_save_context, plugin.ort_load_context
"""
BY_GRAPH = f"""{BASE}
from ort_core.provider.contexts import load_graphs, save_graphs

@hookimpl
def ort_compile(partition):
    program = plugin.ort_compile(partition)
    program.graph = partition.graph
    return program

@hookimpl
def ort_save_context(programs):
    return Context(save_graphs({{name: program.graph for name, program in programs.items()}}))

@hookimpl
def ort_load_context(context):
    return load_graphs(context.data)
"""
BY_OWN_HOOKS = f"""{BASE}
DRIVER = "1.0"

@hookimpl
def ort_cache_key():
    return DRIVER

@hookimpl
def ort_save_cached(programs):
    return [(name, program.op_types) for name, program in programs.items()]

@hookimpl
def ort_load_cached(cached):
    return {{name: Chain(op_types) for name, op_types in cached}}
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Each call stands for a new process."""
    site = tmp_path / "site"

    def forget():
        sys.modules.pop("cached_device", None)
        software._source_digest.cache_clear()
        software._libraries.cache_clear()

    def install(source, version="1.0"):
        shutil.rmtree(site, ignore_errors=True)
        write_package(site, "cached_device", source, "DeviceExecutionProvider", version=version)
        monkeypatch.syspath_prepend(site)
        forget()

    yield install
    forget()


def start():
    counts = check(MODEL, FEEDS, ["device"]).explain().counts()
    assert counts["DeviceExecutionProvider"] == 2


@pytest.mark.parametrize(
    ("source", "count"),
    [(BY_CONTEXT, 1), (BY_GRAPH, 1), (BY_OWN_HOOKS, 1), (BASE, 2)],
    ids=["context", "graph", "own hooks", "no hooks"],
)
def test_a_providers_programs_are_cached_even_within_bodies(install, compilations, source, count):
    install(source)
    start()
    start()
    assert len(compilations) == count


def test_a_plugins_source_version_and_key_all_count(install, compilations):
    for count, (source, version) in enumerate(
        [(BY_OWN_HOOKS, "1.0"), (BY_OWN_HOOKS + "# edited", "1.0"), (BY_OWN_HOOKS, "1.1")], 1
    ):
        for _ in range(2):
            install(source, version)
            start()
        assert len(compilations) == count
    sys.modules["cached_device"].DRIVER = "2.0"
    start()
    assert len(compilations) == 4


IGNORING = "@hookimpl\ndef ort_cache_ignores_resources():\n    return True\n"


@pytest.mark.parametrize(
    ("source", "extension", "count"),
    [("", None, 3), (IGNORING, None, 1), (IGNORING, "", 3), (IGNORING, IGNORING, 1)],
)
def test_threads_count_unless_every_plugin_says_otherwise(
    install, compilations, tmp_path, source, extension, count
):
    install(BY_OWN_HOOKS + source)
    if extension is not None:
        name, text = f"extra{count}", f"from ort_core.provider import hookimpl\n{extension}"
        write_package(tmp_path / "site", name, text, name, "ort.extensions.device")
    for threads, profile in (1, "server"), (2, "server"), (2, "client"):
        options = ort_core.SessionOptions(threads, config_entries={"session.profile": profile})
        ort_core.InferenceSession(MODEL, options, ["device"])
    assert len(compilations) == count


def test_a_provider_takes_what_was_prepared_for_a_lesser_target(install, compilations):
    install(f"""{BY_OWN_HOOKS}
ort_create_provider = hookimpl(lambda options: options.get("target", ""))

@hookimpl
def ort_cache_targets(provider):
    return [provider] if provider else ["new", "old"]
""")
    session(MODEL, [("device", {"target": "old"})], {"session.prepare_cache": 1})
    start()
    assert len(compilations) == 1


def test_an_entry_that_its_provider_rejects_is_rebuilt(install, compilations):
    install(BY_OWN_HOOKS.replace("Chain(op_types)", "1 / 0"))
    start()
    start()
    assert len(compilations) == 2


def test_a_provider_that_is_no_package_is_not_cached(cache):
    with registered(DeviceExecutionProvider=device.plugin):
        start()
    assert not cache.path.exists()

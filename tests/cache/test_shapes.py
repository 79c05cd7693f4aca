"""What a third party's per-shape provider gains: its shapes are cached, or else fall back."""

import os
import sys
import threading

import numpy as np
import pytest

import ort_core
from ort_core.cache import entry, folder, shapes, software, start_up
from tests.cache.processes import in_new_process, overwrite, wait_for_writes
from tests.models import assert_same, graph, model, node, oracle, random, session
from tests.packages import write_package

pytestmark = pytest.mark.usefixtures("cache")
PLUGIN = """
from dataclasses import dataclass
from types import SimpleNamespace
import numpy as np
from ort_core.provider import Call, KernelSequence, OpRegistry, Unsupported, hookimpl
from ort_core.provider import per_shape

DRIVER, PADDING, REFUSED, compiled = "1.0", 0, {13, 14}, []
ops = OpRegistry()
ops.builder("MatMul")(lambda node: np.matmul)

@dataclass
class Binary:
    run: KernelSequence
    rows: int
    padding: np.ndarray

    def __call__(self, x):
        assert len(x) == self.rows
        if x.max() > 1000:
            raise Unsupported("x is too large")
        return self.run(x)

def compile_fixed(partition):
    graph = partition.graph
    rows = graph.inputs[0].fixed_shape[0]
    if rows in REFUSED:
        raise Unsupported("the rows are unlucky")
    compiled.append(rows)
    calls = [Call.of(unit.node, built) for unit, built in zip(partition.units, partition.built)]
    run = KernelSequence(graph.inputs, graph.outputs, calls)
    return Binary(run, rows, np.ones(PADDING, np.uint8))

ort_op_builders = hookimpl(lambda: ops)
ort_cache_key = hookimpl(lambda: DRIVER)
"""
DECLARATION = """
@hookimpl
def ort_fixed_shapes():
    return per_shape.FixedShapes(compile_fixed, pickles=True, undecided=lambda *_: np.negative)
"""
PARTS = """
ops = per_shape.PerShapeRegistry()
ops.builder("MatMul")(lambda node: np.matmul)
ort_group_nodes = hookimpl(lambda graph: per_shape.shape_arithmetic_units(graph))
ort_create_provider = hookimpl(lambda settings: SimpleNamespace(settings=settings))
ort_partition = hookimpl(
    lambda provider, proposed: per_shape.per_shape_groups(proposed, provider.settings)
)
ort_compile = hookimpl(lambda partition: per_shape.PerShapeProgram.of(partition, compile_fixed))
ort_save_cached = hookimpl(lambda programs: programs)
"""
FREE = {"x": (np.float32, ["rows", 256])}
NO_FALLBACK = {"session.disable_cpu_ep_fallback": 1}


def product(seed=0):
    return model([node("MatMul", "x w", "y")], FREE, "y", {"w": random(256, 256, seed=seed) / 16})


def feed(rows):
    return {"x": random(rows, 256)}


def run(*rows, source=None, providers=("fixed",), config=None):
    """A new session's results for inputs with these numbers of rows are right."""
    source = source or product()
    ours = session(source, list(providers), config)
    for count in rows:
        assert_same(ours.run(None, feed(count)), oracle(source, feed(count)))
        wait_for_writes()
    return ours


def shape_files(cache):
    return sorted(cache.path.glob("*.*.entry"))


@pytest.fixture(autouse=True)
def plugin(tmp_path, monkeypatch, request):
    source = PLUGIN + getattr(request, "param", DECLARATION)
    for name in ("Fixed", "Spare"):
        write_package(tmp_path / "site", f"{name}_device", source, f"{name}ExecutionProvider")
    monkeypatch.syspath_prepend(tmp_path / "site")
    yield __import__("Fixed_device")
    for name in ("Fixed", "Spare"):
        sys.modules.pop(f"{name}_device", None)


def test_later_processes_find_each_shape_and_add_their_own(tmp_path, cache):
    for rows, compiles in ([1, 2], True), ([2, 1], False), ([1, 3], True), ([3, 2, 1], False):
        feeds = list(map(feed, rows))
        outputs, has_compiled = in_new_process(product(), ["fixed"], feeds, tmp_path)
        assert_same(outputs, [oracle(product(), each) for each in feeds])
        assert has_compiled == compiles
    assert [info.shapes for info in cache.entries()] == [3]


def test_shapes_hold_no_copy_of_the_weights_and_are_listed_and_cleared(cache, monkeypatch):
    monkeypatch.setattr(start_up, "WORTH_CACHING", 3600)  # its shapes may take longer
    run(1, 2, 3)
    assert [file.stat().st_size < 10_000 for file in shape_files(cache)] == [True] * 3
    (info,) = cache.entries()
    assert (info.model, info.shapes) == ("(bytes)", 3)
    assert cache.clear() == info.size
    assert not list(cache.path.iterdir())


def test_other_weights_or_another_driver_find_nothing(plugin, monkeypatch):
    run(2)
    run(2)
    run(2, source=product(seed=1))
    monkeypatch.setattr(plugin, "DRIVER", "2.0")
    run(2)
    assert plugin.compiled == [2, 2, 2]


@pytest.mark.parametrize("plugin", [DECLARATION.replace("True", "False")], ids=[""], indirect=True)
def test_programs_are_not_stored_unless_they_are_said_to_pickle(cache, plugin):
    run(2)
    run(2)
    assert (plugin.compiled, shape_files(cache)) == ([2, 2], [])


def test_partitions_and_bodies_keep_their_shapes_apart(plugin, compilations):
    branches = {
        "then_branch": graph([node("MatMul", "r v", "then")], {}, "then"),
        "else_branch": graph([node("MatMul", "r w", "else")], {}, "else"),
    }
    nodes = [node("MatMul", "x w", "m"), node("Relu", "m", "r"), node("If", "on", "y", **branches)]
    weights = {"w": random(256, 256) / 16, "v": random(256, 256, seed=1) / 16}
    source = model(nodes, {**FREE, "on": (bool, [])}, "y", weights)
    for _ in range(2):
        ours = session(source, ["fixed"])
        for rows, on in (2, True), (2, False), (13, True):
            feeds = {**feed(rows), "on": np.array(on)}
            assert_same(ours.run(None, feeds), oracle(source, feeds))
        wait_for_writes()
    assert (len(compilations), plugin.compiled) == (1, [2, 2, 2])


@pytest.mark.parametrize("damage", ["truncated", "one bit", "swapped", "shared"])
def test_a_shape_that_cannot_be_trusted_is_rebuilt(cache, plugin, damage):
    run(1, 2)
    files = shape_files(cache)
    contents = [file.read_bytes() for file in files]
    for file, data, other in zip(files, contents, contents[::-1], strict=True):
        flipped = data[:-5] + bytes([data[-5] ^ 64]) + data[-4:]
        overwrite(
            file, {"truncated": data[:-9], "one bit": flipped, "swapped": other}.get(damage, data)
        )
        if damage == "shared":
            if os.name != "posix":
                pytest.skip("this machine is not POSIX")
            file.chmod(0o666)
    run(1, 2)
    run(1, 2)
    assert plugin.compiled == [1, 2, 1, 2]


def test_a_run_does_not_wait_for_the_disk(cache, monkeypatch):
    ours, may_write, encode = run(), threading.Event(), entry.encode
    monkeypatch.setattr(entry, "encode", lambda *a: may_write.wait(60) and encode(*a))
    ours.run(None, feed(1))
    assert not shape_files(cache)
    may_write.set()
    wait_for_writes()
    assert len(shape_files(cache)) == 1


@pytest.mark.parametrize("cause", ["full disk", "cleared", "edited", "does not pickle"])
def test_a_shape_that_cannot_be_stored_still_runs(cache, plugin, monkeypatch, cause):
    def full(*_):
        raise OSError(28, "No space left on device")

    ours = run()
    {
        "full disk": lambda: monkeypatch.setattr(os, "utime", full),
        "cleared": cache.clear,
        "edited": lambda: monkeypatch.setattr(software, "_STARTED", 0),
        "does not pickle": lambda: setattr(plugin.Binary, "__reduce__", None),
    }[cause]()
    assert_same(ours.run(None, feed(2)), oracle(product(), feed(2)))
    wait_for_writes()
    assert not shape_files(cache) and not list(cache.path.glob("*.partial"))


def test_large_shapes_displace_only_their_own_models(cache, plugin, monkeypatch, compilations):
    monkeypatch.setenv("ORT_CORE_CACHE_MAX_MB", "4")
    monkeypatch.setattr(plugin, "PADDING", 300_000)
    run(source=product(seed=1))
    for first in (1, 5, 21, 25):
        run(*range(first, first + 4))
    assert [info.shapes for info in cache.entries()] == [3, 0]
    plugin.compiled.clear()
    run(26, 27, 28)
    run(source=product(seed=1))
    assert (len(compilations), plugin.compiled) == (2, [])


def test_a_model_keeps_and_a_session_writes_only_so_many_shapes(cache, plugin, monkeypatch):
    for module in folder, shapes:
        monkeypatch.setattr(module, "MAX_SHAPES", 2)
    run(1, 2, 3)
    run(1, 2, 3)
    assert (plugin.compiled, len(shape_files(cache))) == ([1, 2, 3, 3], 2)


@pytest.mark.parametrize("plugin", [DECLARATION, PARTS], ids=["declared", "parts"], indirect=True)
def test_a_refused_shape_runs_on_the_next_provider(plugin, capfd, compilations):
    for _ in ("cold", "warm"):
        run(13, 2, 14, 13)
        assert capfd.readouterr().err == (
            "ort-core: FixedExecutionProvider cannot run with the shapes 'x' [13, 256]: "
            "the rows are unlucky. CPUExecutionProvider took over\n"
        )
    assert (len(compilations), plugin.compiled) == (1, [2])


def test_without_cpu_fallback_only_another_device_may_take_it(monkeypatch):
    spare = __import__("Spare_device")
    monkeypatch.setattr(spare, "REFUSED", {14})
    run(13, 14, providers=["fixed", "spare"])
    ours = run(13, providers=["fixed", "spare"], config=NO_FALLBACK)
    assert spare.compiled == [13, 13]
    for refusing in ours, run(config=NO_FALLBACK):
        with pytest.raises(ort_core.Fail, match=r"shapes 'x' \[14, 256\]: the rows are unlucky"):
            refusing.run(None, feed(14))


def test_a_run_whose_values_are_refused_goes_to_the_next_provider(capsys):
    feeds = {"x": abs(random(2, 256)) + 1000}
    assert_same(run(2).run(None, feeds), oracle(product(), feeds), atol=0.1)
    assert "cannot run with these values: x is too large" in capsys.readouterr().err
    with pytest.raises(ort_core.Fail, match="x is too large"):
        run(2, config=NO_FALLBACK).run(None, feeds)


def test_if_no_provider_can_take_it_both_reasons_are_told(plugin):
    plugin.ops.builder("Twice", domain="vendor")(lambda node: np.negative)
    source = model([node("Twice", "x", "y", domain="vendor")], FREE, {"y": FREE["x"]})
    with pytest.raises(ort_core.Fail, match=r"unlucky\. Nor can the next providers.*Twice"):
        session(source, ["fixed"]).run(None, feed(13))


def test_a_builder_that_sample_sizes_do_not_fit_leaves_its_node_to_the_next_provider(plugin):
    plugin.ops.builder("Abs")(lambda node: np.broadcast_shapes(node.output.shape, (5, 256)))
    ours = run(5, source=model([node("Abs", "x", "y")], FREE, "y"))
    assert "sample sizes" in ours.explain()["y"].refusals["FixedExecutionProvider"]

"""Calibration data as users give it, and the command."""

import json
import tracemalloc

import numpy as np
import pytest
from click.testing import CliRunner

import ort_core
from ort_core.cli.main import main
from ort_core.quantize import quantize
from tests.models import model, node, random
from tests.quantize.networks import bottleneck, perceptron

SOURCE, FEED = perceptron(batch="batch")
X = FEED(0)["x"]


@pytest.fixture
def folder(toy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "net.onnx").write_bytes(SOURCE)
    (data := tmp_path / "data").mkdir()
    for seed in range(8):
        np.savez(data / f"{seed}.npz", **FEED(seed))
    return data


def ort(line, status=0):
    arguments = ["quantize", "net.onnx", "--provider", "Toy", "--data", "data", *line.split()]
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty, damaged or not a .npz"),
        (b"PK\3\4 and no more", "empty, damaged or not a .npz"),
        ({}, r"inputs \['x'\] are missing"),
        ({"x": X[:0]}, "arrays are empty"),
        ({"X": X}, "no input 'X'"),
        ({"x": X[:, :3]}, "size 3 along axis 1"),
        ({"x": X.astype(np.int64)}, r"type tensor\(int64\)"),
        ({"x": X * np.nan}, "'x' holds NaN or an infinity"),
        ({"x": X * np.inf}, "'x' holds NaN or an infinity"),
        ({"x": np.full_like(X, 3e38)}, "gives NaN or an infinity"),
    ],
)
def test_a_bad_file_is_named(folder, content, cause):
    if isinstance(content, bytes):
        (folder / "bad.npz").write_bytes(content)
    else:
        np.savez(folder / "bad.npz", **content)
    with pytest.raises(ort_core.InvalidArgument, match=rf"bad\.npz.*{cause}"):
        quantize("net.onnx", "out.onnx", folder, provider="Toy")
    assert not (folder.parent / "out.onnx").exists()


@pytest.mark.parametrize(
    ("data", "options", "cause"),
    [
        ("absent", {}, "'absent' does not exist"),
        (".", {}, "has no .npz file"),
        ([], {}, "has no feeds"),
        (FEED(0), {}, "give a list of feeds"),
        ([FEED(0), X], {}, "calibration feed 2"),
        ([FEED(0)], {"max_error": 0.1}, "2 feeds or more"),
        ("data", {"max_error": 0}, "must be above 0"),
        ("data", {"dims": {"batch": 2}}, r"0\.npz.*size 32 along axis 0, not 2"),
        ("data", {"dims": {"rows": 2}}, r"no input has a free dimension 'rows'.*\['batch'\]"),
    ],
)
def test_bad_arguments(folder, data, options, cause):
    with pytest.raises(ort_core.InvalidArgument, match=cause):
        quantize("net.onnx", "out.onnx", data, provider="Toy", **options)


def test_files_as_people_save_them_equal_a_generator(folder):
    np.savez(folder / "0.npz", FEED(0)["x"])
    np.savez_compressed(folder / "1.npz", x=np.asfortranarray(FEED(1)["x"]))
    (folder / "2.npz").rename(folder / "2.NPZ")
    (folder / "._2.npz").write_bytes(b"Finder's")
    (folder / "notes.txt").write_text("feeds")
    ort("--output files.onnx")
    quantize("net.onnx", "generator.onnx", map(FEED, range(8)), provider="Toy")
    assert len({(folder.parent / f"{n}.onnx").read_bytes() for n in ("files", "generator")}) == 1


def test_memory_does_not_grow_with_the_feeds(folder):
    nodes = [node("MatMul", "x w", "h"), node("Tanh", "h", "t"), node("MatMul", "t w", "y")]
    x = random(1024, 64)
    source = model(nodes, {"x": x}, "y", {"w": random(64, 64) / 8})

    def peak(count):
        tracemalloc.start()
        try:
            feeds = ({"x": x + np.float32(seed / 100)} for seed in range(count))
            quantize(source, "out.onnx", feeds, provider="Toy", overwrite=True)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    few = peak(4)
    assert peak(24) < few + 4 * x.nbytes


def test_the_command_reports_and_overwrites_only_when_forced(folder):
    done = ort("--dim batch=32 --activations 16 --weights 4")
    assert "Wrote net_qdq.onnx" in done.stdout
    assert "Rounding weights" in done.stderr
    assert "--force" in ort("", status=2).stderr
    assert "belongs to the float model" in ort("--output net.onnx --force", status=2).stderr
    report = json.loads(ort("--force --json").stdout)
    assert report["quantized_bytes"] == (folder.parent / report["path"]).stat().st_size
    assert report["float_bytes"] == len(SOURCE)


def test_the_command_lists_the_widened_nodes(folder):
    (folder.parent / "net.onnx").write_bytes(bottleneck()[0])
    lines = ort("--max-error 0.2").stdout.splitlines()
    assert [line.split() for line in lines[1:3]] == [[name, "16", "bits"] for name in "cd"]
    assert "2 feeds that calibration did not use" in lines[-1]

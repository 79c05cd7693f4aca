"""The examples in the docs work."""

import os
import sys
import tomllib

import numpy as np
import pytest

from tests.docs.examples import follow
from tests.models import model, node, random

PROGRAMS = {
    "python": [sys.executable],
    "ort": [sys.executable, "-m", "ort_core"],
    "pytest": [sys.executable, "-m", "pytest", "-k", "provider.py or hard or not test_"],
}


def test_the_tutorial(tmp_path):
    """benchmarks/packaging_check.py follows it with the real pip, and with the whole kit."""
    (site := tmp_path / "site").mkdir()

    def pip(folder, *_):
        project = tomllib.loads((folder / "pyproject.toml").read_text())["project"]
        (info := site / "plugin-0.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: {project['name']}\nVersion: {project['version']}\n")
        ((name, module),) = project["entry-points"]["ort.providers"].items()
        (info / "entry_points.txt").write_text(f"[ort.providers]\n{name} = {module}\n")
        return ""

    path = os.pathsep.join(map(str, (site, tmp_path / "ort-acme-plugin")))
    follow("tutorial.md", tmp_path, {**PROGRAMS, "pip": pip}, {"PYTHONPATH": path})


@pytest.mark.parametrize("page", ["migrating.md", "cli.md"])
def test_a_page(tmp_path, page):
    nodes = [node("MatMul", "x w", "h"), node("Relu", "h", "y")]
    source = model(nodes, {"x": (np.float32, ["batch", 4])}, "y", {"w": random(4, 4)})
    for name in "model", "encoder", "decoder":
        (tmp_path / f"{name}.onnx").write_bytes(source)
    np.save(tmp_path / "x.npy", random(2, 4))
    (tmp_path / "app.py").write_text("import onnxruntime\nassert onnxruntime.Explanation")
    cache = {"ORT_CORE_CACHE": "1", "ORT_CORE_CACHE_DIR": str(tmp_path / "cache")}
    follow(page, tmp_path, PROGRAMS, cache)

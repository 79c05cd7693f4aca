"""A model of 2.2 GB with external weights: its start-up, and the memory that two processes share.

It needs 8 GB of disk. The last figure is for Linux only.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx

from benchmarks.agreement import relative_error
from benchmarks.engines import ORACLE
from benchmarks.startup import cells, measure
from tests.models import model, node, oracle, random

WIDTH, LAYERS = 4096, 33
FEEDS = {"x": random(1, WIDTH)}
HOLDER = """
import sys, numpy as np, ort_core
session = ort_core.InferenceSession(sys.argv[1])
print(*session.run(None, {"x": np.load(sys.argv[2])})[0].ravel(), flush=True)
sys.stdin.read()
"""


def write_model(folder: Path) -> Path:
    names = ["x", *(f"h{layer}" for layer in range(LAYERS))]
    nodes = [node("MatMul", [x, f"w{i}"], names[i + 1]) for i, x in enumerate(names[:-1])]
    proto = onnx.load_from_string(model(nodes, FEEDS, names[-1]))
    weights = random(WIDTH, WIDTH) / WIDTH**0.5
    with (folder / "weights").open("wb") as stream:
        for layer in range(LAYERS):
            tensor = proto.graph.initializer.add(name=f"w{layer}", dims=weights.shape)
            tensor.data_type, tensor.data_location = tensor.FLOAT, tensor.EXTERNAL
            for key, value in {"location": "weights", "offset": stream.tell()}.items():
                tensor.external_data.add(key=key, value=str(value))
            np.roll(weights, layer, axis=0).tofile(stream)
    (folder / "model.onnx").write_bytes(proto.SerializeToString())
    return folder / "model.onnx"


def shared_megabytes(path: Path) -> float:
    """What two warm processes hold together, with each shared page counted once."""
    np.save(feed := path.with_name("x.npy"), FEEDS["x"])
    command = [sys.executable, "-c", HOLDER, path, feed]
    environment = os.environ | {"ORT_CORE_CACHE_DIR": str(path.with_name("cache"))}
    subprocess.run(command, env=environment, input=b"", capture_output=True, check=True)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": environment}
    with subprocess.Popen(command, **pipes) as first, subprocess.Popen(command, **pipes) as second:
        (expected,) = oracle(str(path), FEEDS)
        for process in (first, second):
            assert relative_error(np.float32([process.stdout.readline().split()]), expected) < 1e-4
        totals = (Path(f"/proc/{p.pid}/smaps_rollup").read_text() for p in (first, second))
        return sum(int(text.split("Pss:")[1].split()[0]) for text in totals) / 1024


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = write_model(Path(folder))
        print("| Start | Time, s | Peak MB |\n|---|---|---|")
        for label, start in zip((ORACLE, "Cold", "Warm"), measure(path, FEEDS, 1), strict=True):
            print(f"| {label} | {cells([start], [start])} |", flush=True)
        print(f"| Two warm processes together | | {shared_megabytes(path):.0f} |")


if __name__ == "__main__":
    main()

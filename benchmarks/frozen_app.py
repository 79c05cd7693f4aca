"""Freeze an app with `pyinstaller app.py`, and check that each provider runs and starts warm in it.

    python dev.py bench frozen_app [PYINSTALLER FLAGS]

The app also has a third party's provider, and must be served by a cache that was prepared outside.
"""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from ort_core.plugins.discovery import installed_providers, short_name
from tests.models import assert_same, model, node, oracle, random
from tests.packages import write_package

OPTIONS = {"cpu": {}, "qnn": {"soc_model": "60"}, "dml": {"allow_software_adapter": "1"}}
APP = """
import json, sys
import numpy as np
import ort_core

ort_core.replace_onnxruntime()
import onnxruntime

session = onnxruntime.InferenceSession("model.onnx", providers=[tuple(json.loads(sys.argv[1]))])
np.save("y.npy", session.run(None, {"x": np.load("x.npy")})[0])
with open("report.json", "w") as report:
    json.dump([list(session.explain().counts()), "onnx" in sys.modules], report)
"""
THIRD_PARTY = """
import numpy as np
from ort_core.provider import OpRegistry, hookimpl

ops = OpRegistry()
ops.builder("Relu")(lambda node: relu)
ort_op_builders = hookimpl(lambda: ops)
ort_save_cached = hookimpl(lambda programs: programs)

def relu(x):
    return np.maximum(x, 0)
"""


def main() -> None:
    feeds = {"x": random(3, 512)}
    nodes = [node("MatMul", "x w", "m"), node("Relu", "m", "y")]
    source = model(nodes, {"x": (np.float32, ["n", 512])}, "y", {"w": random(512, 512) / 16})
    Path("model.onnx").write_bytes(source)
    np.save("x.npy", feeds["x"])
    Path("app.py").write_text(APP)
    write_package(Path("site"), "acme_device", THIRD_PARTY, "AcmeExecutionProvider")
    os.environ.update(
        ORT_CORE_CACHE="1", ORT_CORE_CACHE_DIR="cache", PYTHONPATH=os.path.abspath("site")
    )
    freeze = [sys.executable, "-m", "PyInstaller", "--log-level", "WARN", *sys.argv[1:], "app.py"]
    subprocess.run(freeze, check=True)
    (app,) = (p for p in Path("dist").rglob("app.exe" if os.name == "nt" else "app") if p.is_file())

    def compiles(name: str) -> bool:
        outside = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
        subprocess.run([app, json.dumps([name, OPTIONS.get(name, {})])], env=outside, check=True)
        takers, has_compiled = json.loads(Path("report.json").read_text())
        assert name in map(short_name, takers), takers
        assert_same([np.load("y.npy")], oracle(source, feeds), atol=0.02)
        return has_compiled

    for name in "acme", *(n for n in map(short_name, installed_providers()) if n in OPTIONS):
        assert [compiles(name), compiles(name)] == [True, False], name
        print(f"{name} runs in the frozen app, and its second start is warm", flush=True)
    os.environ["ORT_CORE_CACHE_DIR"] = "prepared"
    prepare = [sys.executable, "-m", "ort_core", "cache", "prepare", "model.onnx"]
    subprocess.run(prepare, check=True, stdout=subprocess.DEVNULL)
    assert not compiles("cpu")
    print("With a prepared cache, its first start is warm")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        main()

"""A program that follows Qualcomm's quick start for onnxruntime-qnn 2.x runs under `ort exec`."""

import json
import subprocess
import sys

import numpy as np

from tests.models import assert_same, model, node, oracle, random

X = random(2, 16)
NODES = [node("MatMul", "x w", "scores"), node("Softmax", "scores", "y")]
MODEL = model(NODES, {"x": X}, "y", {"w": random(16, 8) / 4})

# The steps: register the library, pick its devices, give the HTP's path, run in burst mode, and
# clean up. The compile API is how Qualcomm's pages go on.
PROGRAM = """
import json
import numpy as np
import onnxruntime
import onnxruntime_qnn

NAME = "QNNExecutionProvider"
onnxruntime.register_execution_provider_library(NAME, onnxruntime_qnn.get_library_path())
options = onnxruntime.SessionOptions()
options.add_provider_for_devices(
    [device for device in onnxruntime.get_ep_devices() if device.ep_name == NAME],
    {"backend_path": onnxruntime_qnn.get_qnn_htp_path()},
)
burst = onnxruntime.RunOptions()
for entry in {"qnn.perf_mode": "burst", "qnn.rpc_control_latency": "100"}.items():
    burst.add_run_config_entry(*entry)

def report(name):
    session = onnxruntime.InferenceSession(name + ".onnx", sess_options=options)
    np.save(name, session.run(None, {"x": np.load("x.npy")}, burst)[0])
    print(json.dumps(session.explain().counts()))

report("net")
onnxruntime.ModelCompiler(options, "net.onnx").compile_to_file()
report("net_ctx")
onnxruntime.unregister_execution_provider_library(NAME)
"""


def test_the_quick_start_runs_on_the_htp(tmp_path):
    (tmp_path / "net.onnx").write_bytes(MODEL)
    (tmp_path / "app.py").write_text(PROGRAM)
    np.save(tmp_path / "x.npy", X)
    command = [sys.executable, "-m", "ort_core", "exec", "app.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    counts = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
    assert counts == [{"QNNExecutionProvider": 2}, {"QNNExecutionProvider": 1}]
    for name in "net", "net_ctx":
        assert_same([np.load(tmp_path / f"{name}.npy")], oracle(MODEL, {"x": X}), 0, 5e-3)

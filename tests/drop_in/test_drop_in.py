"""`import onnxruntime` under `ort exec` and `replace_onnxruntime()`. The real one is installed."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

from ort_core.compat.drop_in import FOLDER
from tests.models import model, node, random

EXEC = ["-m", "ort_core", "exec"]
WHOSE = "import onnxruntime; print(onnxruntime.InferenceSession.__module__.partition('.')[0])"


def python(*arguments, cwd=None):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, cwd=cwd)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_installing_or_importing_us_shadows_nothing():
    assert python("-c", f"from ort_core import *; {WHOSE}") == ["onnxruntime"]


@pytest.mark.parametrize("target", [["program.py"], ["-m", "program"]])
def test_exec_passes_arguments_and_the_exit_code(tmp_path, target):
    program = f"{WHOSE}; import sys; print(__name__, *sys.argv[1:]); sys.exit(7)"
    (tmp_path / "program.py").write_text(program)
    arguments = ["--help", "--profile", "--", "-m"]
    command = [sys.executable, *EXEC, *target, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert (done.returncode, done.stdout.split()) == (7, ["ort_core", "__main__", *arguments])


FAMILY = f"""
import multiprocessing, subprocess, sys

def report():
    exec({WHOSE!r})

if __name__ == "__main__":
    exec(sys.argv[1])
    report()
    sys.stdout.flush()
    subprocess.run([sys.executable, "-c", {WHOSE!r}], check=True, cwd="/")
    child = multiprocessing.get_context("spawn").Process(target=report)
    child.start()
    child.join()
"""
REPLACE = "import ort_core; ort_core.replace_onnxruntime()"


@pytest.mark.parametrize(
    ("launcher", "prelude"),
    [(EXEC, ""), ([], REPLACE), ([], f"import onnxruntime; {REPLACE}; {REPLACE}"), (EXEC, REPLACE)],
)
def test_child_processes_get_the_replacement(tmp_path, launcher, prelude):
    (tmp_path / "family.py").write_text(FAMILY)
    assert python(*launcher, tmp_path / "family.py", prelude) == ["ort_core"] * 3


NAMES = """
import importlib.util, sys, numpy as np, ort_core
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
from onnxruntime.capi.onnxruntime_inference_collection import IOBinding
from onnxruntime import *
import onnxruntime as ort

assert (InvalidArgument, IOBinding) == (ort_core.InvalidArgument, ort_core.IOBinding)
assert OrtValue is ort_core.OrtValue and ort.capi._pybind_state.Fail is ort_core.Fail
assert [int(part) for part in ort.__version__.split(".")] >= [1, 19]
assert importlib.util.find_spec("onnxruntime") and "InferenceSession" in dir(ort)
assert not hasattr(ort, "misspelt") and ort.version == ort.__version__
from onnxruntime.capi.onnxruntime_pybind11_state import EngineError, ModelRequiresCompilation
from onnxruntime.backend.backend import OnnxRuntimeBackend
assert ort.backend.prepare == OnnxRuntimeBackend.prepare == ort_core.backend.prepare
ort.disable_telemetry_events(), ort.preload_dlls(), ort.set_default_logger_severity(3)
assert ort.get_available_providers()[-1] == "CPUExecutionProvider"
assert ort.get_device() in ("CPU", "GPU")
assert "onnxruntime.capi.onnxruntime_validation" not in sys.modules
"""


def test_the_names_that_clients_import_are_ours():
    python(*EXEC, "-c", NAMES)


def test_it_is_a_package_with_the_real_ones_libraries_before_it_is_imported(tmp_path, monkeypatch):
    """Native extensions find their runtime in this way. The user's sitecustomize still runs."""
    (tmp_path / "sitecustomize.py").write_text("whose = 'users'")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    program = f"""
import importlib.util, os, sitecustomize
folder = importlib.util.find_spec("onnxruntime").submodule_search_locations[0]
print(sitecustomize.whose, any("onnxruntime." in name for name in os.listdir(folder + "/capi")))
{WHOSE}
"""
    assert python(*EXEC, "-c", program) == ["users", "True", "ort_core"]


def test_it_works_where_the_real_one_is_not_installed():
    program = f"""
import sys, numpy, ort_core.public, ort_core.compat.io_binding_helper
from importlib.util import find_spec
folder = find_spec("onnxruntime").origin.rpartition("onnxruntime")[0][:-1]
sys.path.remove(folder)
{REPLACE}
from onnxruntime.transformers.io_binding_helper import TypeHelper
print(TypeHelper.__module__, TypeHelper.ort_type_to_numpy_type("tensor(double)").__name__)
print(find_spec("onnxruntime.quantization"))
"""
    assert python("-c", program) == ["ort_core.compat.io_binding_helper", "float64", "None"]


def test_a_child_in_an_environment_without_us_keeps_its_own(tmp_path):
    (tmp_path / "onnxruntime.py").write_text("whose = 'its own'")
    paths = f"import sys; sys.path[:0] = [{FOLDER!r}, {str(tmp_path)!r}]"
    program = f"{paths}; import sitecustomize, onnxruntime; print(onnxruntime.whose)"
    assert python("-I", "-S", "-c", program) == ["its", "own"]


TOOLS = f"""
import sys, numpy as np
from pathlib import Path
exec(sys.argv[2])
from onnxruntime import quantization as q
from onnxruntime.quantization import matmul_bnb4_quantizer  # imports a native helper
from onnxruntime.tools.onnx_model_utils import optimize_model

class Reader(q.CalibrationDataReader):
    batches = iter([{{"x": np.load("x.npy")}}])
    def get_next(self):
        return next(self.batches, None)

name = sys.argv[1]
q.quant_pre_process("model.onnx", name + "-prepared.onnx", skip_symbolic_shape=True)
q.quantize_static(name + "-prepared.onnx", name + "-static.onnx", Reader())
q.quantize_dynamic(name + "-prepared.onnx", name + "-dynamic.onnx")
optimize_model(Path("model.onnx"), Path(name + "-optimized.onnx"))
{WHOSE}
"""


def test_offline_tools_write_what_they_write_without_us(tmp_path):
    x = random(1, 2, 5, 5)
    weights = {"w": random(3, 2, 3, 3), "b": random(3), "v": abs(random(3, seed=1))}
    nodes = [node("Conv", "x w", "c"), node("BatchNormalization", "c v b b v", "y")]
    (tmp_path / "model.onnx").write_bytes(
        model(nodes, {"x": x}, {"y": random(1, 3, 3, 3)}, weights)
    )
    np.save(tmp_path / "x.npy", x)
    assert python("-c", TOOLS, "real", "", cwd=tmp_path)[-1] == "onnxruntime"
    assert python(*EXEC, "-c", TOOLS, "exec", "", cwd=tmp_path)[-1] == "ort_core"
    late = f"import onnxruntime.quantization; {REPLACE}"
    assert python("-c", TOOLS, "late", late, cwd=tmp_path)[-1] == "ort_core"
    for kind in "prepared", "static", "dynamic", "optimized":
        real, *ours = (onnx.load(tmp_path / f"{n}-{kind}.onnx") for n in ("real", "exec", "late"))
        assert ours == [real, real]

"""Session options, thread counts and the names that clients use."""

import os
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest

import ort_core as ort
from tests.models import assert_same, model, node, one_op, oracle, random, session
from tests.toy_provider import relu, toy_provider

MODEL, FEEDS = one_op("Relu", random(3))
SPINNING = "session.intra_op.allow_spinning"


def settings_seen(config=None):
    with toy_provider({}, seen := []) as toy:
        session(MODEL, [toy], config)
    return seen[0]


@pytest.mark.parametrize(
    ("variable", "config", "spinning"),
    [
        ("", {}, None),
        ("", {"session.profile": "client"}, "0"),
        ("client", {}, "0"),
        ("client", {"session.profile": "server"}, None),
        ("client", {SPINNING: "1"}, "1"),
        ("", {SPINNING: "0"}, "0"),
    ],
)
def test_the_client_profile_turns_spinning_off(monkeypatch, variable, config, spinning):
    monkeypatch.setenv("ORT_CORE_PROFILE", variable)
    assert settings_seen(config).config.get(SPINNING) == spinning


@pytest.mark.parametrize("arena", [True, False])
def test_providers_learn_whether_to_keep_memory(arena):
    with toy_provider({}, seen := []) as toy:
        ort.InferenceSession(MODEL, ort.SessionOptions(enable_cpu_mem_arena=arena), [toy])
    assert seen[0].keeps_memory is arena


def test_a_misspelt_profile_is_an_error():
    with pytest.raises(ort.InvalidArgument, match="'laptop', and must be server or client"):
        session(MODEL, config={"session.profile": "laptop"})


IDLE = """
import sys, time, numpy as np, ort_core as ort
options = ort.SessionOptions(intra_op_num_threads=2)
options.add_session_config_entry("session.profile", sys.argv[2])
session = ort.InferenceSession(sys.argv[1], options)
session.run(None, {"x0": np.ones((256, 256), np.float32)})
time.sleep(0.5)
start = time.process_time()
time.sleep(0.5)
print(time.process_time() - start)
"""


@pytest.mark.parametrize("profile", ["server", "client"])
def test_an_idle_session_uses_no_cpu(tmp_path, profile):
    path = tmp_path / "model.onnx"
    path.write_bytes(one_op("MatMul", random(256, 256), random(256, 256), constant=[1])[0])
    cpu_seconds = subprocess.check_output([sys.executable, "-c", IDLE, path, profile])
    assert float(cpu_seconds) < 0.02


@pytest.mark.skipif(sys.platform != "linux", reason="this machine has no affinity masks")
def test_the_default_thread_count_follows_the_affinity():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert settings_seen().threads == 1
    finally:
        os.sched_setaffinity(0, allowed)


def test_the_default_severity_reaches_providers():
    ort.set_default_logger_severity(0)
    try:
        assert settings_seen().log_severity == 0
    finally:
        ort.set_default_logger_severity(2)


@pytest.mark.parametrize("kind", ["SessionOptions", "RunOptions"])
def test_options_have_onnxruntimes_fields_and_no_others_can_be_set(kind):
    ours, theirs = getattr(ort, kind)(), getattr(onnxruntime, kind)()
    fields = [name for name, member in vars(type(theirs)).items() if isinstance(member, property)]
    assert len(fields) > 4
    for name in fields:
        default = getattr(theirs, name)
        assert getattr(ours, name) == getattr(default, "value", default), name
    with pytest.raises(AttributeError):
        ours.misspelt = 1


def test_a_session_describes_its_model_as_onnxruntime_does():
    declared = {"x": (np.float32, ["a + b", None, 3])}
    proto = onnx.ModelProto.FromString(
        model([node("Relu", "x", "y")], declared, {"y": declared["x"]})
    )
    onnx.helper.set_model_props(proto, {"alphabet": "abc"})

    def described(runtime):
        runner = runtime.InferenceSession(proto.SerializeToString(), None, ["CPUExecutionProvider"])
        arguments = [
            (a.name, a.type, a.shape) for a in (*runner.get_inputs(), *runner.get_outputs())
        ]
        metadata = runner.get_modelmeta().custom_metadata_map
        private = runner._providers, runner._provider_options, runner._model_path
        return arguments, metadata, runner.get_providers(), runner.get_provider_options(), private

    assert described(ort) == described(onnxruntime)


def test_set_providers_moves_the_model_and_a_failure_changes_nothing():
    runner = session(MODEL)
    with toy_provider({"Relu": relu}) as toy:
        runner.set_providers([toy], [{"level": 2}])
        with pytest.raises(ort.InvalidArgument, match="codegen"):
            runner.set_providers([("cpu", {"codegen": "maybe"})])
    assert runner.explain().counts() == {toy: 1}
    assert runner.get_provider_options()[toy] == {"level": "2"}
    assert_same(runner.run(None, FEEDS), oracle(MODEL, FEEDS))


def test_the_optimized_model_is_one_that_any_runtime_loads(tmp_path):
    source, feeds = one_op("Add", random(4), random(4, seed=1), constant=[1])
    path, target = tmp_path / "model.onnx", tmp_path / "other" / "optimized.onnx"
    proto = onnx.ModelProto.FromString(source)
    onnx.save(proto, path, save_as_external_data=True, location="weights", size_threshold=0)
    target.parent.mkdir()
    ort.InferenceSession(path, ort.SessionOptions(optimized_model_filepath=str(target)))
    assert_same(oracle(str(target), feeds), oracle(source, feeds))


def test_importing_the_package_loads_nothing_until_a_name_is_used():
    program = """
import sys, ort_core
assert "numpy" not in sys.modules
assert ort_core.capi.onnxruntime_pybind11_state.InvalidArgument is ort_core.InvalidArgument
from ort_core.capi.onnxruntime_inference_collection import InferenceSession
assert set(ort_core.__all__) <= set(dir(ort_core)) and not hasattr(ort_core, "misspelt")
print(*{"onnx", "onnxruntime", "click", "rich", "llvmlite", "ort_core.compat"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", program]).split() == []

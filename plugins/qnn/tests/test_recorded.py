"""What an x86 machine cannot show: power votes, log levels, restarts and other platforms.

The stand-in is the real HTP library with some entries of its function table exchanged.
"""

import ctypes
import gc
import os
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest

import ort_core
from ort_core import errors
from ort_qnn import provider
from ort_qnn.binding import abi, library, shared_memory
from ort_qnn.binding.backend import Backend
from ort_qnn.binding.power import CLOCKS, PERFORMANCE_MODES, POLLING, RPC_LATENCY
from plugins.qnn.tests.sessions import QNN, qnn_session
from tests.models import assert_same, model, node, one_op, oracle, random

RELU, FEEDS = one_op("Relu", random(2, 3))
BACKEND_IDS = {kind: number for number, kind in abi.BACKEND_KINDS.items()}


class StandIn:
    vote_status = 0

    def __init__(self, path, kind="htp", build=None):
        real = library.load_interface(path, "QnnInterface_getProviders", abi.Interface)
        self.interface = abi.Interface.from_buffer_copy(real)
        self.interface.backend_id = BACKEND_IDS[kind]
        self.levels, self.votes, self.released, self.callbacks = [], [], [], []
        types = dict(abi.PowerInterface._fields_)
        self.power = abi.PowerInterface(
            0,
            types["create"](lambda *_: 0),
            types["destroy"](lambda voter: self.released.append(voter) or 0),
            types["vote"](self.vote),
        )
        self.exchange("logSetLogLevel", lambda _, level: self.levels.append(level) or 0)
        self.exchange("deviceGetInfrastructure", lambda at: self.write(at, self.power))
        if build:
            self.build = ctypes.create_string_buffer(build)
            self.exchange("backendGetBuildId", lambda at: self.write(at, self.build))

    def exchange(self, name, function):
        slot, arguments = abi.FUNCTIONS[name]
        self.callbacks.append(ctypes.CFUNCTYPE(ctypes.c_uint64, *arguments)(function))
        self.interface.functions[slot] = ctypes.cast(self.callbacks[-1], ctypes.c_void_p)

    def original(self, name):
        slot, arguments = abi.FUNCTIONS[name]
        return ctypes.CFUNCTYPE(ctypes.c_uint64, *arguments)(self.interface.functions[slot])

    def write(self, address, target):
        ctypes.c_void_p.from_address(address).value = ctypes.addressof(target)
        return 0

    def vote(self, _voter, configs):
        config = ctypes.cast(configs, ctypes.POINTER(ctypes.POINTER(abi.PowerConfig)))[0][0]
        self.votes.append((config.option, memoryview(bytes(config.vote)).cast("I").tolist()))
        return self.vote_status

    def values(self, option):
        return [words[0] for voted, words in self.votes if voted == option]


_kept = []  # a session may be freed, and call its stand-in, after the test


@pytest.fixture
def stand_in(htp_library, monkeypatch):
    def install(**arguments):
        _kept.append(recorder := StandIn(htp_library, **arguments))
        monkeypatch.setattr(library, "load_interface", lambda *_: recorder.interface)
        monkeypatch.setattr(provider, "open_backend", cache(Backend))
        return recorder

    yield install
    monkeypatch.undo()
    qnn_session(RELU, soc_model="69")  # the real back end must choose its chip anew


def run_with(session, **entries):
    options = ort_core.RunOptions()
    for key, value in entries.items():
        options.add_run_config_entry(f"qnn.{key}", value)
    session.run(None, FEEDS, options)


def test_burst_polls_and_leaving_it_stops(stand_in):
    recorder = stand_in()
    session = qnn_session(RELU, htp_performance_mode="burst")
    assert recorder.values(POLLING) == [9999]
    top = [1, 0xA0, 0xA0, 0xA0]
    assert recorder.votes[0] == (CLOCKS, [0, 1, 0, 0x10, 1, 40, 0, 0, *top, *top])
    run_with(session, htp_perf_mode="burst")
    assert len(recorder.votes) == 2
    run_with(session, htp_perf_mode="sustained_high_performance")
    assert recorder.values(POLLING) == [9999, 0]
    run_with(session, perf_mode="burst", htp_perf_mode_post_run="default")
    assert recorder.values(POLLING) == [9999, 0, 9999, 0]
    del session
    gc.collect()
    assert recorder.released == [0]


@pytest.mark.parametrize("mode", sorted(set(PERFORMANCE_MODES) - {"burst"}))
def test_no_other_mode_polls(stand_in, mode):
    recorder = stand_in()
    qnn_session(RELU, htp_performance_mode=mode).run(None, FEEDS)
    assert [option for option, _ in recorder.votes] == [CLOCKS] * (mode != "default")


def test_rpc_control_latency(stand_in):
    recorder = stand_in()
    run_with(qnn_session(RELU, rpc_control_latency="100"), rpc_control_latency="50")
    assert recorder.values(RPC_LATENCY) == [100, 50]


@pytest.mark.parametrize("mode", PERFORMANCE_MODES)
def test_the_real_library_takes_every_mode(mode):
    run_with(qnn_session(RELU, htp_performance_mode="burst"), htp_perf_mode=mode)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"htp_perf_mode": "max"}, "must be one of burst"),
        ({"speed": "1"}, r"Valid: qnn\.htp_perf_mode"),
        ({"lora_config": "a"}, "not built"),
    ],
)
def test_bad_run_option(entries, message):
    with pytest.raises(errors.InvalidArgument, match=message):
        run_with(qnn_session(RELU), **entries)


@pytest.mark.parametrize(
    ("kind", "severity", "level"),
    [("gpu", 0, 5), ("htp", 0, 4), ("cpu", 0, 4), ("gpu", 1, 3), ("gpu", 2, 2), ("gpu", 4, 1)],
)
def test_only_the_gpu_logs_at_debug_level(stand_in, kind, severity, level):
    recorder, options = stand_in(kind=kind), ort_core.SessionOptions()
    options.log_severity_level = severity
    ort_core.InferenceSession(RELU, options, [QNN])
    assert [1, *recorder.levels][-1] == level


def test_verbose_logging_prints_the_librarys_lines(capsys):
    options = ort_core.SessionOptions()
    options.log_severity_level = 0
    ort_core.InferenceSession(RELU, options, [(QNN, {"soc_model": "60"})])
    assert "[QNN]" in capsys.readouterr().err
    qnn_session(RELU)
    assert "[QNN]" not in capsys.readouterr().err


def test_old_sdk_is_refused(stand_in):
    stand_in(build=b"v2.43.0.1")
    with pytest.raises(errors.EPFail, match=r"SDK v2\.43\.0\.1, and 2\.47 or later is needed"):
        qnn_session(RELU)


def test_polling_lasts_as_long_as_any_session_wants_it(stand_in):
    recorder = stand_in()
    first, second = (qnn_session(RELU, htp_performance_mode="burst") for _ in range(2))
    run_with(first, perf_mode="balanced")
    assert recorder.values(POLLING) == [9999, 9999]
    del second
    gc.collect()
    assert recorder.values(POLLING) == [9999, 9999, 0]


def test_a_refused_vote_is_one_warning(stand_in, capsys):
    stand_in().vote_status = 13002
    run_with(qnn_session(RELU, htp_performance_mode="burst"), perf_mode="balanced")
    assert capsys.readouterr().err.count("goes on without a power vote") == 1


def test_dynamic_options_change_the_priority_and_the_mode(stand_in):
    recorder, priorities = stand_in(), []
    config = ctypes.POINTER(ctypes.POINTER(abi.Config))

    def set_config(_context, configs):
        priorities.append(ctypes.cast(configs, config)[0][0].payload.words[0])
        return 0

    recorder.exchange("contextSetConfig", set_config)
    session = qnn_session(RELU, qnn_context_priority="critical")
    for workload, mode in ("Efficient", "burst"), ("Efficient", "burst"), ("Default", "default"):
        entries = {"workload_type": workload, "qnn_htp_performance_mode": mode}
        session.set_ep_dynamic_options({f"ep.dynamic.{k}": v for k, v in entries.items()})
        session.run(None, FEEDS)
    assert (priorities, recorder.values(POLLING)) == ([0, 400], [9999, 0])


def test_the_real_library_changes_the_priority():
    session = qnn_session(RELU)
    session.set_ep_dynamic_options({"ep.dynamic.workload_type": "Efficient"})
    assert_same(session.run(None, FEEDS), oracle(RELU, FEEDS), atol=2e-3)


def restarting(recorder, statuses):
    """Each run takes the next of `statuses` if any. A graph that has met one stays lost."""
    execute, free = map(recorder.original, ("graphExecute", "contextFree"))
    lost = []

    def run(*arguments):
        if statuses:
            lost.append(statuses.pop())
        return lost[0] if lost else execute(*arguments)

    recorder.exchange("graphExecute", run)
    recorder.exchange("contextFree", lambda *arguments: lost.clear() or free(*arguments))


@pytest.mark.parametrize("status", abi.RESTARTED)
@pytest.mark.parametrize("is_loaded", [False, True])
def test_a_session_outlives_a_restart_of_the_npu(stand_in, tmp_path, status, is_loaded):
    path = tmp_path / "m_ctx.onnx"
    qnn_session(RELU, {"ep.context_enable": 1, "ep.context_file_path": path})
    restarting(recorder := stand_in(), statuses := [status])
    session = qnn_session(path if is_loaded else RELU, htp_performance_mode="high_performance")
    assert_same(session.run(None, FEEDS), oracle(RELU, FEEDS), atol=2e-3)
    assert len(recorder.values(CLOCKS)) == 2
    statuses += [status, status]
    with pytest.raises(errors.EPFail, match="restarted, and has not recovered"):
        session.run(None, FEEDS)
    assert_same(session.run(None, FEEDS), oracle(RELU, FEEDS), atol=2e-3)


@pytest.mark.parametrize("before", [None, "/vendor/dsp"])
def test_the_dsp_is_shown_the_folder_of_its_libraries(htp_library, monkeypatch, before):
    monkeypatch.setattr(library.platform, "machine", lambda: "aarch64")
    monkeypatch.setenv("ADSP_LIBRARY_PATH", before or "")
    for _ in range(2):
        library.BackendLibrary(htp_library)
    assert os.environ["ADSP_LIBRARY_PATH"].split(";") == [
        *filter(None, [before]),
        str(htp_library.parent),
    ]


@pytest.mark.parametrize(("machine", "folder"), [(0xAA64, "arm64ec"), (0x8664, "amd64")])
def test_x64_python_gets_the_library_for_the_real_machine(monkeypatch, tmp_path, machine, folder):
    def is_wow64_process2(_process, _emulated, native):
        native._obj.value = machine

    for name in "amd64", "arm64ec":
        (tmp_path / "libs" / name).mkdir(parents=True)
        (tmp_path / "libs" / name / "QnnHtp.dll").touch()
    windll = SimpleNamespace(kernel32=SimpleNamespace(IsWow64Process2=is_wow64_process2))
    monkeypatch.setattr(ctypes, "windll", windll, raising=False)
    monkeypatch.setattr(library, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(library, "sysconfig", SimpleNamespace(get_platform=lambda: "win-amd64"))
    wheel = SimpleNamespace(submodule_search_locations=[tmp_path])
    monkeypatch.setattr(library, "find_spec", lambda _: wheel)
    assert library.find_library(library.library_name("QnnHtp")).parent.name == folder


def test_shared_memory_is_registered_once_and_outlives_a_restart(stand_in, monkeypatch):
    recorder, memory, registered = stand_in(), {}, {}
    restarting(recorder, statuses := [])
    execute = recorder.original("graphExecute")

    def allocate(_heap, _flags, size):
        buffer = ctypes.create_string_buffer(size)
        memory[ctypes.addressof(buffer)] = buffer
        return ctypes.addressof(buffer)

    def register(_context, descriptor, _count, handle):
        address = list(memory)[abi.MemoryDescriptor.from_address(descriptor).file]
        registered[address + 1] = memory[address]
        ctypes.c_void_p.from_address(handle).value = address + 1
        return 0

    def deregister(handle, _count):
        del registered[ctypes.c_void_p.from_address(handle).value]
        return 0

    def run(graph, x, _inputs, y, _outputs, *rest):
        x, y = (abi.Tensor.from_buffer_copy(abi.Tensor.from_address(at)) for at in (x, y))
        for tensor in x, y:
            buffer = registered[tensor.data]
            tensor.data, tensor.size = ctypes.addressof(buffer), len(buffer)
            tensor.memory_kind -= 1
        return execute(graph, ctypes.byref(x), 1, ctypes.byref(y), 1, *rest)

    rpcmem = SimpleNamespace(rpcmem_alloc=allocate, rpcmem_free=memory.pop)
    rpcmem.rpcmem_to_fd = lambda address: list(memory).index(address)
    monkeypatch.setattr(shared_memory, "rpcmem", lambda: rpcmem)
    recorder.exchange("memRegister", register)
    recorder.exchange("memDeRegister", deregister)
    recorder.exchange("graphExecute", run)
    session, results = qnn_session(RELU, enable_htp_shared_memory_allocator="1"), []
    for factor, lost in (1, []), (-1, []), (2, [abi.RESTARTED[0]]):
        statuses += lost
        results += session.run(None, {"x0": FEEDS["x0"] * factor})
        assert len(memory) == len(registered) == 2
    assert_same(results, [np.maximum(FEEDS["x0"] * factor, 0) for factor in (1, -1, 2)], atol=5e-3)
    del session
    gc.collect()
    assert memory == registered == {}


def test_shared_memory_without_the_driver_is_an_error():
    with pytest.raises(errors.EPFail, match="needs the NPU's driver"):
        qnn_session(RELU, enable_htp_shared_memory_allocator="1").run(None, FEEDS)


def test_op_package(stand_in):
    recorder, packages, seen = stand_in(), [], set()

    def as_relu(function):
        def call(handle, op):
            parameter = op.parameters[0]
            seen.add((op.package, op.type, parameter.name, parameter.value.scalar.value.int64))
            op.package, op.type, op.parameter_count = b"qti.aisw", b"Relu", 0
            return function(handle, op)

        return call

    recorder.exchange("backendRegisterOpPackage", lambda _, *texts: packages.append(texts) or 0)
    for name in "backendValidateOpConfig", "graphAddNode":
        recorder.exchange(name, as_relu(recorder.original(name)))
    source = model([node("Ramp", "x0", "y", domain="Mine", k=-3)], FEEDS, {"y": FEEDS["x0"]})
    for _ in range(2):
        session = qnn_session(source, op_packages=r"Ramp:C:\mine.dll:Provider:HTP,Step:b.so:Other")
        assert_same(session.run(None, FEEDS), oracle(RELU, FEEDS), atol=2e-3)
    assert packages == [(rb"C:\mine.dll", b"Provider", b"HTP"), (b"b.so", b"Other", None)]
    assert seen == {(b"Mine", b"Ramp", b"k", -3)}


def test_the_real_library_refuses_a_missing_op_package(tmp_path):
    with pytest.raises(errors.EPFail, match=r"cannot register the op package .*none\.so"):
        qnn_session(RELU, op_packages=f"Ramp:{tmp_path / 'none.so'}:Provider")

"""What an x86 machine cannot show: power votes and log levels, recorded on their way in.

The stand-in is the real HTP library with some entries of its function table exchanged.
"""

import ctypes
import gc

import pytest

import ort_core
from ort_core import errors
from ort_qnn import provider
from ort_qnn.binding import abi, library
from ort_qnn.binding.backend import Backend
from ort_qnn.binding.power import CLOCKS, PERFORMANCE_MODES, POLLING, RPC_LATENCY
from plugins.qnn.tests.sessions import QNN, qnn_session
from tests.models import one_op, random

RELU, FEEDS = one_op("Relu", random(2, 3))
BACKEND_IDS = {kind: number for number, kind in abi.BACKEND_KINDS.items()}


class StandIn:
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

    def write(self, address, target):
        ctypes.c_void_p.from_address(address).value = ctypes.addressof(target)
        return 0

    def vote(self, _voter, configs):
        config = ctypes.cast(configs, ctypes.POINTER(ctypes.POINTER(abi.PowerConfig)))[0][0]
        self.votes.append((config.option, list(config.words)))
        return 0

    def values(self, option):
        return [words[0] for voted, words in self.votes if voted == option]


_kept = []  # a session may be freed, and call its stand-in, after the test


@pytest.fixture
def stand_in(htp_library, monkeypatch):
    def install(**arguments):
        _kept.append(recorder := StandIn(htp_library, **arguments))
        monkeypatch.setattr(library, "load_interface", lambda *_: recorder.interface)
        monkeypatch.setattr(provider, "open_backend", Backend)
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

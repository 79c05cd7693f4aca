"""Timing one model in this runtime and in onnxruntime, each with the cores to itself."""

import statistics
import time

import numpy as np
import onnxruntime

import ort_core
from benchmarks.agreement import relative_error
from benchmarks.peer_options import session_options

_SECONDS, _MIN_RUNS = 0.012, 5


def timed(ort, source, feeds, threads, profile="server", cpu_options=None):
    """The median seconds of a run, and its outputs. onnxruntime's threads end with its session."""
    options = session_options(ort)
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    options.add_session_config_entry("session.profile", profile)
    session = ort.InferenceSession(source, options, [("CPUExecutionProvider", cpu_options or {})])
    for _ in range(2):
        session.run(None, feeds)
    times, end = [], time.perf_counter() + _SECONDS
    while len(times) < _MIN_RUNS or time.perf_counter() < end:
        start = time.perf_counter()
        session.run(None, feeds)
        times.append(time.perf_counter() - start)
    outputs = session.run(None, feeds)
    time.sleep(0.004)  # until our workers have stopped spinning
    return statistics.median(times), outputs


def side_by_side(source, feeds, threads, cpu_options=None):
    """onnxruntime's seconds, ours, and the largest relative error among our outputs."""
    theirs, expected = timed(onnxruntime, source, feeds, threads)
    ours, outputs = timed(ort_core, source, feeds, threads, cpu_options=cpu_options)
    return theirs, ours, max(map(_error, outputs, expected))


def _error(got, want):
    if isinstance(want, list):
        return max(map(_error, got, want), default=0) if len(got) == len(want) else np.inf
    if isinstance(want, dict):
        return 0 if got == want else np.inf
    if want.dtype == object:
        return 0 if np.array_equal(got, want) else np.inf
    if got.dtype != want.dtype:
        return np.inf
    return 0 if np.array_equal(got, want) else relative_error(got, want)

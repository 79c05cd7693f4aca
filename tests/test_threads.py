"""Work on several threads of the system."""

import gc
import sys

import pytest

from ort_core import threads
from ort_core.execution.compiling import compiling


@pytest.mark.parametrize("can_start", [True, False])
@pytest.mark.parametrize("count", [0, 1, 50])
def test_results_come_in_order(monkeypatch, can_start, count):
    if not can_start:
        monkeypatch.setattr(threads, "start_thread", lambda _: False)
    assert threads.in_parallel(lambda n: n * n, range(count)) == [n * n for n in range(count)]


def test_an_error_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        threads.in_parallel(lambda n: 1 / n, range(-20, 20))


@pytest.mark.parametrize("interval", [0.0005, 0.005, 0.02])
def test_compiling_puts_the_interpreter_s_settings_back(interval):
    usual, thresholds = sys.getswitchinterval(), gc.get_threshold()
    sys.setswitchinterval(interval)
    try:
        with compiling(), compiling():
            assert sys.getswitchinterval() <= min(interval, 0.001)
        assert (sys.getswitchinterval(), gc.get_threshold()) == (interval, thresholds)
    finally:
        sys.setswitchinterval(usual)

"""Work on several threads of the system."""

import pytest

from ort_core import threads


@pytest.mark.parametrize("can_start", [True, False])
@pytest.mark.parametrize("count", [0, 1, 50])
def test_results_come_in_order(monkeypatch, can_start, count):
    if not can_start:
        monkeypatch.setattr(threads, "start_thread", lambda _: False)
    assert threads.in_parallel(lambda n: n * n, range(count)) == [n * n for n in range(count)]


def test_an_error_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        threads.in_parallel(lambda n: 1 / n, range(-20, 20))

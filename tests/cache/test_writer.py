"""The background writer gives way to busy threads, unless someone waits for it."""

import itertools
import threading

import pytest

from ort_core.cache import writer

CHUNKS = [b"abcdefg", b"", memoryview(b"hi")]


@pytest.fixture
def pauses(monkeypatch):
    """Pieces are 2 bytes, and a second passes at each look at the clock."""
    writer.finish_writes()
    taken, clock = [], itertools.count()
    monkeypatch.setattr(writer, "_PIECE", 2)
    monkeypatch.setattr(writer, "perf_counter", lambda: next(clock))
    monkeypatch.setattr(writer, "_pause", lambda: taken.append(None))
    return taken


def written_in_the_background():
    pieces, done = [], threading.Event()
    writer.write_later(lambda: (pieces.extend(writer.paced(CHUNKS)), done.set()))
    assert done.wait(60)
    writer.finish_writes()
    return b"".join(pieces)


@pytest.mark.parametrize(
    ("used", "count"), [([0] * 20, 0), ([0, 2, 4, *[4] * 20], 2), (range(20), writer._PATIENCE - 1)]
)
def test_it_pauses_while_others_are_busy_but_not_for_ever(monkeypatch, pauses, used, count):
    monkeypatch.setattr(writer, "_used_by_others", iter(used).__next__)
    assert written_in_the_background() == b"abcdefghi"
    assert len(pauses) == count


def test_it_does_not_pause_in_the_foreground_or_while_it_is_awaited(monkeypatch, pauses):
    monkeypatch.setattr(writer, "_used_by_others", itertools.count(step=2).__next__)
    assert b"".join(writer.paced(CHUNKS)) == b"abcdefghi"
    monkeypatch.setattr(writer, "_awaiting", [None])
    assert written_in_the_background() == b"abcdefghi"
    assert not pauses

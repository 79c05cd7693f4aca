"""Digests that several threads take."""

import hashlib
import io
import threading

import numpy as np
import pytest

from ort_core.cache import hashing
from ort_core.threads import run_together

DATA, PIECE = np.random.default_rng(0).bytes((17 << 20) + 5), 4 << 20


@pytest.mark.parametrize("cores", [1, 4])
def test_the_digest_is_the_same_on_any_number_of_cores(cores, monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: cores)
    pieces = (hashlib.sha256(DATA[n : n + PIECE]).digest() for n in range(0, len(DATA), PIECE))
    seen = bytearray()
    found = hashing.secure_digest(io.BytesIO(DATA), seen.extend)
    assert (found, seen == DATA) == (hashlib.sha256(b"".join(pieces)).hexdigest(), True)


def test_a_read_that_fails_on_another_thread_is_an_error():
    caller = threading.get_ident()

    def read():
        if threading.get_ident() != caller:
            raise OSError("the disk failed")

    with pytest.raises(OSError, match="the disk failed"):
        run_together(read, 3)

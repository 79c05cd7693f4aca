"""Reading a file through a hash."""

from __future__ import annotations

import hashlib
import io
import os
from collections.abc import Callable
from typing import BinaryIO, cast

from ort_core.threads import run_together, system_lock

_PIECE = 1 << 18  # bytes, which stay in the CPU's cache
_SECURE_PIECE = 4 << 20  # bytes. Beside a busy thread, each costs two waits for the GIL
MOST_THREADS = 4  # they read in turns, which limits them


def fingerprint(stream: BinaryIO) -> str:
    from xxhash import xxh3_128

    found, buffer = xxh3_128(), memoryview(bytearray(_PIECE))
    stream.seek(0)
    while piece := _next_piece(stream, buffer):
        found.update(piece)
    return found.hexdigest()


def secure_digest(
    stream: BinaryIO, also: Callable[[memoryview], object] = len, threads: int = MOST_THREADS
) -> str:
    """The SHA-256 of those of its pieces, which threads share. `also` is given each in order."""
    digests: list[bytes] = []
    turn, size = system_lock(), stream.seek(0, os.SEEK_END)

    def work() -> None:
        buffer = memoryview(bytearray(min(size + 1, _SECURE_PIECE)))
        while True:
            with turn:
                if not (piece := _next_piece(stream, buffer)):
                    return
                also(piece)
                number = len(digests)
                digests.append(b"")
            digests[number] = hashlib.sha256(piece).digest()

    stream.seek(0)
    run_together(work, min(threads, size // _SECURE_PIECE, os.cpu_count() or 1))
    return hashlib.sha256(b"".join(digests)).hexdigest()


def _next_piece(stream: BinaryIO, buffer: memoryview) -> memoryview:
    return buffer[: cast(io.RawIOBase, stream).readinto(buffer)]

"""Digests of contents. SHA-256 is slow, so notes keep it under quicker ways to know a file again.

One is the file's signature, if that shows every change. The other is a fingerprint of its bytes,
which is five times as quick but can be forged: so it only recognises the file at one path, or a
model that was prepared.
"""

from __future__ import annotations

import hashlib
import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from ort_core.cache.changes import Signature, shows_every_change
from ort_core.cache.folder import CacheFolder
from ort_core.cache.hashing import MOST_THREADS, fingerprint, secure_digest

WORTH_A_NOTE = 1 << 20  # bytes
_PREPARED = "prepared"


@dataclass(frozen=True)
class Content:
    """A file's `signature` is that of the time when it was read."""

    digest: str
    signature: Signature | None = None


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


def content_of(source: Path | bytes, folder: CacheFolder, threads: int = MOST_THREADS) -> Content:
    if isinstance(source, bytes):
        return Content(_read(io.BytesIO(source), len(source), folder))
    with source.open("rb", buffering=0) as stream:
        signature = Signature.of(stream)
        if signature.size < WORTH_A_NOTE:
            return Content(_read(stream, signature.size, folder), signature)
        is_settled, known = signature.is_settled(), _recall(folder, signature)
        is_watched = bool(known or folder.is_writable) and shows_every_change(stream, signature)
        if known and is_watched and not folder.is_preparing:
            return Content(known, signature)
        places = [str(source.absolute())] if folder.is_writable and not is_watched else []
        found = _read(stream, signature.size, folder, places, threads)
        if is_watched and is_settled:
            _remember(folder, signature, found)
        return Content(found, signature)


def _read(
    stream: BinaryIO,
    size: int,
    folder: CacheFolder,
    places: Sequence[str] = (),
    threads: int = MOST_THREADS,
) -> str:
    """`places` are where a fingerprint may have been taken before."""
    known_as = [*places, _PREPARED] if folder.has_prepared() else places
    if size < WORTH_A_NOTE or not known_as:
        return secure_digest(stream, threads=threads)
    quick = fingerprint(stream)
    for place in () if folder.is_preparing else known_as:
        if known := _recall(folder, (place, size, quick)):
            return known
    from xxhash import xxh3_128

    found = secure_digest(stream, (again := xxh3_128()).update, threads)  # both of the same bytes
    for place in [_PREPARED] if folder.is_preparing else places:
        _remember(folder, (place, size, again.hexdigest()), found)
    return found


def _recall(folder: CacheFolder, sign: object) -> str | None:
    stem = digest("content", sign)
    known, _, check = (folder.read_note(stem) or "").partition(" ")
    return known if check == digest(stem, known) else None


def _remember(folder: CacheFolder, sign: object, found: str) -> None:
    stem = digest("content", sign)
    folder.write_note(stem, f"{found} {digest(stem, found)}")
    if stem.startswith("0"):  # now and then, for when nothing else is ever stored
        folder.trim()

"""Hashing a large model while it compiles, if the cache cannot have an entry for it.

A note is kept for the size of each large model that is stored. One of any other size is new.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ort_core.cache.changes import Signature, shows_every_change
from ort_core.cache.digests import Content, content_of, digest
from ort_core.cache.folder import CacheFolder
from ort_core.threads import start_thread, system_lock

_LARGE = 16 << 20  # bytes


def note_size(size: int, folder: CacheFolder) -> None:
    if size >= _LARGE:
        folder.write_note(digest("size", size), "")


def hash_if_new(path: Path, folder: CacheFolder) -> Callable[[], Content] | None:
    """A function that waits for the file's content, as it is now.

    The digest and the compiler read at different times, so any change between them must show.
    """
    with path.open("rb", buffering=0) as stream:
        signature = Signature.of(stream)
        if signature.size < _LARGE or folder.read_note(digest("size", signature.size)) is not None:
            return None
        may_store = folder.is_writable and not folder.has_prepared()
        if not (may_store and signature.is_settled() and shows_every_change(stream, signature)):
            return None
    found, running = list[Content](), system_lock()

    def work() -> None:
        try:
            with suppress(OSError):
                found.append(content_of(path, folder, threads=1))
        finally:
            running.release()

    def content() -> Content:
        with running:
            if not found or found[0].signature != signature:
                raise ValueError("the model's file changed as it was loaded")
        return found[0]

    running.acquire()
    return content if start_thread(work) else None

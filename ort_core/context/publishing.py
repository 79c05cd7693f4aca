"""Writing a set of files so that either all of them appear, whole, or none does."""

from __future__ import annotations

import os
import secrets
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TypeAlias

from ort_core.context.request import OVERWRITE_KEY
from ort_core.errors import Fail

Chunks: TypeAlias = Iterable[bytes | memoryview]


def check_target(path: Path, may_overwrite: bool, sources: Iterable[Path]) -> None:
    if not os.path.isdir(path.parent):
        raise Fail(f"the folder for the context model, {str(path.parent)!r}, does not exist")
    if os.path.isdir(path):
        raise Fail(f"{str(path)!r} is a folder: give the path of the file to write")
    if os.path.exists(path) and any(os.path.exists(s) and path.samefile(s) for s in sources):
        raise Fail(f"{str(path)!r} belongs to the model that is being compiled: give another path")
    if os.path.lexists(path) and not may_overwrite:
        raise Fail(f"{str(path)!r} exists: remove it, or set the config entry {OVERWRITE_KEY} to 1")


def publish(files: Mapping[Path, Chunks], may_overwrite: bool) -> None:
    """The files appear in the given order, once all are safely on the disk."""
    with ExitStack() as undo:
        try:
            drafts = {path: path.with_name(f".{secrets.token_hex(8)}.partial") for path in files}
            for path, draft in drafts.items():
                with draft.open("xb") as stream:
                    undo.callback(draft.unlink, missing_ok=True)
                    stream.writelines(files[path])
                    stream.flush()
                    os.fsync(stream.fileno())
            for path in () if may_overwrite else files:
                path.touch(exist_ok=False)  # claims the name, since a rename would overwrite
                undo.callback(path.unlink)
            for path, draft in drafts.items():
                draft.replace(path)
        except OSError as error:
            raise Fail(f"{str(path)!r} cannot be written: {error.strerror}") from error
        undo.pop_all()

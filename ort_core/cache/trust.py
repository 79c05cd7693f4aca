"""Whether only the user or the administrator can have written a file, which then may hold code."""

from __future__ import annotations

import os
import stat
import sys
from contextlib import suppress
from pathlib import Path


def is_trusted(status: os.stat_result) -> bool:
    """On Windows, the place of its folder decides."""
    if sys.platform == "win32":
        return True
    is_shared = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return status.st_uid in (0, os.geteuid()) and not is_shared


def problem_with(folder: Path) -> str:
    """Why `folder` is of no use, or "". One that does not exist yet has no problem."""
    if sys.platform == "win32":
        if _is_within(folder, "USERPROFILE") or _is_within(folder, "PROGRAMFILES"):
            return ""
        return "it lies outside the user's profile and Program Files, where other users may write"
    with suppress(OSError):
        if not is_trusted(folder.stat()):
            return "another user owns it or may write to it (chmod go-w mends the latter)"
        if not _may(folder, os.X_OK):
            return "it is closed to this user (`ort cache prepare` fills one for all users)"
    return ""


def is_read_only(folder: Path) -> bool:
    if sys.platform == "win32":
        return not _is_within(folder, "USERPROFILE")
    return os.path.exists(folder) and not _may(folder, os.W_OK)


def _may(folder: Path, access: int) -> bool:
    return os.access(folder, access, effective_ids=True)


def _is_within(folder: Path, variable: str) -> bool:
    place = os.environ.get(variable)
    return bool(place and folder.resolve().is_relative_to(Path(place).resolve()))

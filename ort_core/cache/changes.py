"""Telling whether a file has changed, without reading it."""

from __future__ import annotations

import ctypes
import os
import sys
import time
from typing import BinaryIO, NamedTuple

if sys.platform == "win32":
    from ort_core.cache import ntfs
else:
    import fcntl

_SECOND = 10**9
_TICK = _SECOND // 50  # longer than any system's step in file times, unless that is seconds
# By the magic numbers of statfs: ext4, XFS, Btrfs, F2FS and overlayfs.
_TIMING_EVERY_WRITE = {0xEF53, 0x58465342, 0x9123683E, 0xF2F52010, 0x794C7630}
_FS_IOC_FIEMAP, _FIEMAP_FLAG_SYNC = 0xC020660B, 1


class _Fiemap(ctypes.Structure):
    _fields_ = (
        ("start", ctypes.c_uint64),
        ("length", ctypes.c_uint64),
        ("flags", ctypes.c_uint32),
        ("mapped_extents", ctypes.c_uint32),
        ("extent_count", ctypes.c_uint32),
        ("reserved", ctypes.c_uint32),
    )


class _Statfs(ctypes.Structure):
    _fields_ = (("type", ctypes.c_ulong), ("rest", ctypes.c_ulong * 31))


class Signature(NamedTuple):
    """No program can set `changed_ns` back, but for Windows, where `serial` stands in."""

    device: int
    inode: int
    size: int
    modified_ns: int
    changed_ns: int
    serial: int | None

    @staticmethod
    def of(stream: BinaryIO) -> Signature:
        status = os.fstat(stream.fileno())
        if sys.platform == "win32":
            change = ntfs.change_time(stream), ntfs.journal_number(stream)
        else:
            change = status.st_ctime_ns, None
        return Signature(status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, *change)

    def is_settled(self) -> bool:
        """Whether a change now would get another time."""
        return self.changed_ns + _TICK < time.time_ns()


def shows_every_change(stream: BinaryIO, signature: Signature) -> bool:
    """Whether the file still has this signature, and loses it with any write from now on.

    Times in whole seconds come from an image or an old file system, and tell nothing.
    """
    try:
        is_watched = signature.changed_ns % _SECOND != 0 and _watch_mappings(stream)
    except OSError:
        return False
    return is_watched and Signature.of(stream) == signature


def _watch_mappings(stream: BinaryIO) -> bool:
    """Linux times a write through a mapping only if the page was clean, so this writes them back.

    FIEMAP does so beneath an overlay too, and fails if that lies on tmpfs, which has no clean page.
    """
    if sys.platform == "win32":
        return ntfs.flush_mappings(stream)
    if sys.platform != "linux" or _file_system(stream) not in _TIMING_EVERY_WRITE:
        return False
    os.lseek(stream.fileno(), 0, os.SEEK_HOLE)  # waits for a write that was timed as it began
    os.lseek(stream.fileno(), 0, os.SEEK_SET)
    fcntl.ioctl(stream, _FS_IOC_FIEMAP, bytes(_Fiemap(length=1, flags=_FIEMAP_FLAG_SYNC)))
    return True


def _file_system(stream: BinaryIO) -> int:
    status = _Statfs()
    ctypes.CDLL(None).fstatfs(stream.fileno(), ctypes.byref(status))
    return int(status.type)

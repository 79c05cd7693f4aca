"""What Windows knows of a file's changes, and `os.stat` does not tell."""

from __future__ import annotations

import ctypes
import mmap
import sys
from ctypes import c_int64, c_size_t, c_ulong, c_void_p
from typing import BinaryIO

import numpy as np

assert sys.platform == "win32"
import msvcrt  # noqa: E402

_FILE_BASIC_INFO, _FSCTL_READ_FILE_USN_DATA = 0, 0x900EB
_FILE_READ_DATA, _FILE_SHARE_READ_AND_DELETE = 1, 5
_INVALID_HANDLE = c_void_p(-1).value
_EPOCH = 116_444_736 * 10**9  # 1970, in the system's steps of 100 ns

_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel.ReOpenFile.restype = c_void_p


class _BasicInfo(ctypes.Structure):
    """FILE_BASIC_INFO"""

    _fields_ = (
        ("creation_time", c_int64),
        ("access_time", c_int64),
        ("write_time", c_int64),
        ("change_time", c_int64),
        ("attributes", c_ulong),
    )


class _UsnRecord(ctypes.Structure):
    """USN_RECORD_V2, with room for the name in which it ends."""

    _fields_ = (
        ("length", c_ulong),
        ("version", ctypes.c_ushort * 2),
        ("file", c_int64),
        ("parent", c_int64),
        ("usn", c_int64),
        ("rest", c_int64 * 124),
    )


def change_time(stream: BinaryIO) -> int:
    """In nanoseconds, or 0 if the file system keeps none."""
    info = _BasicInfo()
    _kernel.GetFileInformationByHandleEx(
        _handle(stream), _FILE_BASIC_INFO, ctypes.byref(info), ctypes.sizeof(info)
    )
    return max(int(info.change_time) - _EPOCH, 0) * 100


def journal_number(stream: BinaryIO) -> int | None:
    """The file's latest USN: 0 if the change journal is off, and None if there is none, as under
    Samba and wine, which call any file system NTFS.
    """
    record, length = _UsnRecord(), c_ulong()
    output = ctypes.byref(record), ctypes.sizeof(record), ctypes.byref(length)
    is_read = _kernel.DeviceIoControl(
        _handle(stream), _FSCTL_READ_FILE_USN_DATA, None, 0, *output, None
    )
    return int(record.usn) if is_read else None


def flush_mappings(stream: BinaryIO) -> bool:
    """Whether all writes so far have been recorded. One through a mapping sets no time, and
    reaches the journal only as its page is written back.
    """
    if _file_system(stream) != "NTFS" or not journal_number(stream) or _has_writer(stream):
        return False
    with mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as view:
        address = np.frombuffer(view, np.uint8).ctypes.data
        return bool(_kernel.FlushViewOfFile(c_void_p(address), c_size_t(0)))


def _has_writer(stream: BinaryIO) -> bool:
    """A writable mapping counts, even after its file was closed."""
    handle = _kernel.ReOpenFile(_handle(stream), _FILE_READ_DATA, _FILE_SHARE_READ_AND_DELETE, 0)
    if handle == _INVALID_HANDLE:
        return True
    _kernel.CloseHandle(c_void_p(handle))
    return False


def _file_system(stream: BinaryIO) -> str:
    name = ctypes.create_unicode_buffer(32)
    _kernel.GetVolumeInformationByHandleW(
        _handle(stream), None, 0, None, None, None, name, len(name)
    )
    return name.value


def _handle(stream: BinaryIO) -> c_void_p:
    return c_void_p(msvcrt.get_osfhandle(stream.fileno()))

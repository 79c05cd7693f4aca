"""The libraries' log. It is the only place where they say why they refuse something."""

from __future__ import annotations

import ctypes
import re
import sys
from collections import deque
from functools import cache
from typing import Any

from ort_qnn.binding import abi

ERROR, WARNING, INFO, VERBOSE, DEBUG = range(1, 6)
_REASONS_SHOWN = 3
_BOILERPLATE = re.compile(r"failed 3110|Failed to validate op|Op specific validation failed")
_DECORATION = re.compile(r"^\s*(QnnDsp\w*|QnnBackend\w*|<[EW]>|\[[^]]*]|\S+:\d+:+(ERROR:)?|\s)+")


def level_for(log_severity: int, backend_kind: str) -> int:
    """QNN's level for a session's severity. The GPU back end needs DEBUG to be verbose."""
    verbose = DEBUG if backend_kind == "gpu" else VERBOSE
    return {0: verbose, 1: INFO, 2: WARNING}.get(log_severity, ERROR)


class Log:
    """Keeps the latest errors. From the level INFO on, it also prints every line to stderr.

    There is one for the whole process: a library calls any callback that it was ever given, and
    crashes if that has been freed.
    """

    def __init__(self) -> None:
        self.level = ERROR
        self.count = 0
        self._errors: deque[str] = deque(maxlen=256)
        self.callback = abi.LogCallback(self._receive)

    def errors_since(self, count: int) -> list[str]:
        lines = list(self._errors)[count - self.count :] if self.count > count else []
        telling = [line for line in lines if not _BOILERPLATE.search(line)] or lines
        reasons = dict.fromkeys(_DECORATION.sub("", line).rstrip(".") for line in telling)
        return list(reasons)[:_REASONS_SHOWN]

    def _receive(self, template: bytes, level: int, _time: int, arguments: int) -> None:
        if level != ERROR and self.level < INFO:
            return
        buffer = ctypes.create_string_buffer(1024)
        _vsnprintf()(buffer, len(buffer), template, arguments)
        line = " ".join(buffer.value.decode(errors="replace").split())
        if level == ERROR:
            self._errors.append(line)
            self.count += 1
        if self.level >= INFO:
            print(f"[QNN] {line}", file=sys.stderr)


@cache
def _vsnprintf() -> Any:
    function = (
        ctypes.cdll.msvcrt._vsnprintf if sys.platform == "win32" else ctypes.CDLL(None).vsnprintf
    )
    function.argtypes = [ctypes.c_char_p, ctypes.c_size_t, ctypes.c_char_p, ctypes.c_void_p]
    return function


log = Log()

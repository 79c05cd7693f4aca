"""The provider's state for one session."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from ort_core.provider import EPFail, InvalidArgument, Settings
from ort_qnn.binding.backend import Validator, open_backend
from ort_qnn.binding.graphs import SpillFill, target_of
from ort_qnn.binding.library import find_library, library_name
from ort_qnn.binding.power import PowerVotes
from ort_qnn.binding.profiling import Profiler
from ort_qnn.options import QnnOptions


class QnnProvider:
    """`options` are those for the first of `chips`, on which the session itself runs."""

    def __init__(self, given: Mapping[str, str], settings: Settings) -> None:
        self.chips = QnnOptions.for_each_chip(given)
        self.options = options = self.chips[0]
        self.settings, self.target = settings, target_of(options)
        if len(self.chips) > 1 and not self.is_on("ep.context_enable"):
            raise InvalidArgument("a list of chips needs the config entry ep.context_enable")
        self.backend = backend = open_backend(_library_path(options))
        self.is_htp = backend.library.kind == "htp"
        backend.set_log_severity(settings.log_severity)
        with backend.compiling_for(self.target):
            for package in options.op_packages:
                backend.register(package)
            self.validator = Validator(backend, self.target)
        self.power = PowerVotes(backend, options.device_id, settings.log_severity)
        self.power.set(options.htp_performance_mode, options.rpc_control_latency)
        self._spill_fill = SpillFill(0)
        level = options.profiling_level
        self.profiler = Profiler(backend, level, options.profiling_file_path) if level else None

    def spill_fill(self, size: int) -> SpillFill:
        """The buffer of the contexts that were loaded before, or a new one if that is too small."""
        if size > self._spill_fill.size:
            self._spill_fill = SpillFill(size)
        return self._spill_fill

    def is_on(self, key: str) -> bool:
        """Whether a config entry of the session is set."""
        return self.settings.config.get(key) == "1"

    @property
    def can_fall_back(self) -> bool:
        """Whether the host may take work in a run. A context holds only the device's."""
        return self.settings.cpu_fallback and not self.is_on("ep.context_enable")

    @property
    def description(self) -> str:
        library = self.backend.library
        return f"{library.kind.upper()}, SDK {'.'.join(library.build.split('.')[:3])}"


def _library_path(options: QnnOptions) -> Path:
    """A bare file name, as programs for onnxruntime give it, means the wheel's library."""
    if not options.backend_path:
        return find_library(library_name(f"Qnn{options.backend_type.title()}")).resolve()
    path = Path(options.backend_path).expanduser()
    if path.name == options.backend_path:
        return find_library(path.name).resolve()
    if not path.is_file():
        raise EPFail(f"the backend_path {str(path)!r} is not a file")
    return path.resolve()

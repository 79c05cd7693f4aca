"""Voting for the HTP's clocks, sleep latency and polling."""

from __future__ import annotations

import sys
import threading
from ctypes import POINTER, byref, c_uint32
from typing import Any

from ort_qnn.binding import abi
from ort_qnn.binding.backend import Backend
from ort_qnn.binding.library import QnnError
from ort_qnn.performance_modes import PERFORMANCE_MODES, PerformanceMode

CLOCKS, RPC_LATENCY, POLLING = 1, 2, 3  # the options of a power config
_WARNING = 2
_polling_lock = threading.RLock()  # a voter may be collected while this is held


class PowerVotes:
    """One session's votes. Only changes are sent, and the votes end with this object."""

    def __init__(self, backend: Backend, device_id: int, log_severity: int) -> None:
        self._library, self._lock = backend.library, threading.Lock()
        self._mode, self._rpc_latency = PERFORMANCE_MODES["default"], 0
        self._voter = _Voter(backend, device_id, warns=log_severity <= _WARNING)
        self._library.release_with(self, self._voter.withdraw)

    def set(self, mode_name: str | None, rpc_latency: int | None = None) -> None:
        if self._library.kind == "htp":
            with self._lock:
                self._change(PERFORMANCE_MODES[mode_name] if mode_name else self._mode, rpc_latency)

    def repeat(self) -> None:
        """Vote again, as an NPU that has restarted knows of no votes."""
        with self._lock:
            wanted = self._mode, self._rpc_latency
            self._voter.withdraw()
            self._mode, self._rpc_latency = PERFORMANCE_MODES["default"], 0
            self._change(*wanted)

    def _change(self, mode: PerformanceMode, rpc_latency: int | None) -> None:
        if mode != self._mode:
            corners = abi.Corners(True, mode.corner, mode.corner, mode.corner)
            clocks = abi.ClockVote(
                sets_scaling=True,
                scales=mode.scales_clocks,
                policy=mode.policy,
                sets_sleep_latency=True,
                sleep_latency=mode.sleep_latency,
                bus=corners,
                core=corners,
            )
            self._voter.vote(CLOCKS, abi.PowerVote(clocks=clocks))
            self._voter.poll(mode.polling)
            self._mode = mode
        if rpc_latency and rpc_latency != self._rpc_latency:
            self._voter.vote(RPC_LATENCY, abi.PowerVote(microseconds=rpc_latency))
            self._rpc_latency = rpc_latency


class _Voter:
    """A refused vote costs only speed, so it is no error. Chips before V69 refuse polling."""

    def __init__(self, backend: Backend, device_id: int, warns: bool) -> None:
        self._backend, self._device_id, self._warns = backend, device_id, warns
        self._interface: Any = None
        self._id = c_uint32()

    def vote(self, option: int, vote: Any) -> None:
        try:
            interface = self._registered()
            if option == CLOCKS:
                vote.clocks.voter = self._id
            configs = abi.pointer_list([abi.PowerConfig(option, vote)])
            self._backend.library.checked("setPowerConfig", interface.vote, self._id, configs)
        except QnnError as error:
            if self._warns:
                print(f"ort-core: QNN goes on without a power vote: {error}", file=sys.stderr)
            self._warns = False

    def poll(self, microseconds: int) -> None:
        """Polling goes on until the last voter that wants it lets go."""
        pollers = self._backend.pollers
        with _polling_lock:
            is_last = pollers == {self}
            (pollers.add if microseconds else pollers.discard)(self)
            if microseconds or is_last:
                self.vote(POLLING, abi.PowerVote(microseconds=microseconds))

    def withdraw(self) -> None:
        self.poll(0)
        if self._interface is not None:
            self._interface.destroy(self._id)
            self._interface = None

    def _registered(self) -> Any:
        if self._interface is None:
            library, found = self._backend.library, POINTER(abi.PowerInterface)()
            library.call("deviceGetInfrastructure", byref(found))
            interface = abi.PowerInterface.from_buffer_copy(found.contents)
            arguments = self._device_id, 0, byref(self._id)
            library.checked("createPowerConfigId", interface.create, *arguments)
            self._interface = interface
        return self._interface

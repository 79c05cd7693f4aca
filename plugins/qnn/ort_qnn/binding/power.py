"""Voting for the HTP's clocks, sleep latency and polling."""

from __future__ import annotations

import threading
from ctypes import POINTER, byref, c_uint32
from typing import Any

from ort_qnn.binding import abi
from ort_qnn.binding.library import BackendLibrary
from ort_qnn.performance_modes import PERFORMANCE_MODES

CLOCKS, RPC_LATENCY, POLLING = 1, 2, 3  # the options of a power config


class PowerVotes:
    """One session's votes. Only changes are sent, and the votes end with this object."""

    def __init__(self, library: BackendLibrary, device_id: int) -> None:
        self._library, self._device_id = library, device_id
        self._mode, self._rpc_latency = PERFORMANCE_MODES["default"], 0
        self._interface: Any = None
        self._voter = c_uint32()
        self._lock = threading.Lock()

    def set(self, mode_name: str | None, rpc_latency: int | None = None) -> None:
        if self._library.kind != "htp":
            return
        with self._lock:
            mode = PERFORMANCE_MODES[mode_name] if mode_name else self._mode
            if mode != self._mode:
                corners = (True, *[mode.corner] * 3)
                scaling = (True, mode.scales_clocks, mode.policy)
                sleep = (True, mode.sleep_latency, False, False)
                self._vote(CLOCKS, self._voter_id(), *scaling, *sleep, *corners, *corners)
                if mode.polling != self._mode.polling:
                    self._vote(POLLING, mode.polling)
                self._mode = mode
            if rpc_latency and rpc_latency != self._rpc_latency:
                self._vote(RPC_LATENCY, rpc_latency)
                self._rpc_latency = rpc_latency

    def _vote(self, option: int, *words: int) -> None:
        voter, configs = self._voter_id(), abi.pointer_list([abi.PowerConfig(option, words)])
        self._library.checked("setPowerConfig", self._interface.vote, voter, configs)

    def _voter_id(self) -> int:
        if self._interface is None:
            library, found = self._library, POINTER(abi.PowerInterface)()
            library.call("deviceGetInfrastructure", byref(found))
            interface = abi.PowerInterface.from_buffer_copy(found.contents)
            arguments = self._device_id, 0, byref(self._voter)
            library.checked("createPowerConfigId", interface.create, *arguments)
            library.release_with(self, interface.destroy, self._voter)
            self._interface = interface
        return self._voter.value

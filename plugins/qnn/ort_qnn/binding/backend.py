"""A back end and its devices. They are made once and last as long as the process."""

from __future__ import annotations

import os
import threading
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from ctypes import c_void_p
from dataclasses import dataclass
from functools import cache
from itertools import count
from pathlib import Path

import numpy as np

from ort_core.provider import Unsupported
from ort_qnn.binding import abi
from ort_qnn.binding.descriptors import describe_op, describe_tensor
from ort_qnn.binding.library import BackendLibrary, QnnError, sdk_version
from ort_qnn.binding.log import ERROR, level_for, log
from ort_qnn.network.ops import Op, Tensor
from ort_qnn.options import OpPackage

_MAX_FORMS = 4096
_WRONG_IN_32_BITS = ("PoolMax2d", "SpaceToDepth")  # later chips with no 16-bit floats refuse all
_LAST_SDK_WITH_GAP = (2, 51)  # from 2.47 to it, a device config's values start at offset 8
_SOC, _ARCHITECTURE = 0, 1  # the options of an HTP device config


@dataclass(frozen=True)
class Target:
    """The chip to compile for. Zeros leave the choice to the library."""

    device_id: int = 0
    soc_model: int = 0
    architecture: int = 0


class Backend:
    def __init__(self, path: Path) -> None:
        self.library = library = BackendLibrary(path)
        self._level = ERROR
        self._logger = library.create("logCreate", log.callback, self._level)
        self.handle = library.create("backendCreate", self._logger, None)
        self.pollers: set[object] = set()
        """The voters that want the DSP's queue polled, which is one setting for the process."""
        self._devices: dict[Target, c_void_p] = {}
        self._packages: set[tuple[str, str, str]] = set()
        self._selected: Target | None = None
        self._lock = threading.RLock()

    def set_log_severity(self, severity: int) -> None:
        log.level = level_for(severity, self.library.kind)
        if log.level != self._level:
            self.library.call("logSetLogLevel", self._logger, log.level)
            self._level = log.level

    def register(self, package: OpPackage) -> None:
        """The library keeps a package for good, and refuses to take it again."""
        self.library.check_process()
        with self._lock:
            if (key := (package.path, package.symbol, package.target)) in self._packages:
                return
            try:
                texts = (os.fsencode(text) or None for text in key)
                self.library.call("backendRegisterOpPackage", self.handle, *texts)
            except QnnError as error:
                message = f"cannot register the op package {package.path!r}: {error}"
                raise QnnError(message, error.code) from None
            self._packages.add(key)

    @contextmanager
    def compiling_for(self, target: Target) -> Iterator[c_void_p]:
        """Gives the target's device.

        The HTP library compiles for the device that was made last, whichever a context belongs to.
        So one is made again whenever the target changes, and other threads wait.
        """
        self.library.check_process()
        with self._lock:
            if target != self._selected:
                self._selected = None
                device = self._create_device(target)
                if self._devices.setdefault(target, device) is not device and device:
                    self.library.call("deviceFree", device)
                self._selected = target
            yield self._devices[target]

    def _create_device(self, target: Target) -> c_void_p:
        configs, is_htp = [], self.library.kind == "htp"
        gap = [0] if sdk_version(self.library.build) <= _LAST_SDK_WITH_GAP else []
        if is_htp and target.soc_model:
            configs.append(abi.DeviceConfig(_SOC, (*gap, target.soc_model)))
        if is_htp and target.architecture:
            configs.append(
                abi.DeviceConfig(_ARCHITECTURE, (*gap, target.device_id, target.architecture))
            )
        try:
            wrapped = abi.pointer_list(list(map(abi.custom_config, configs)))
            return self.library.create("deviceCreate", self._logger, wrapped)
        except QnnError as error:
            if error.code == abi.NOT_SUPPORTED and not configs:
                return c_void_p()  # this back end has no devices
            wanted = f"soc_model={target.soc_model} and htp_arch={target.architecture}"
            raise QnnError(f"there is no device for {wanted}: {error}", error.code) from None


@cache
def open_backend(path: Path) -> Backend:
    return Backend(path)


class Validator:
    """Asks the library whether it takes an op. Ops of one form are asked about once."""

    def __init__(self, backend: Backend, target: Target) -> None:
        self._backend, self._target = backend, target
        is_v68 = target.soc_model == 30 if target.soc_model else target.architecture == 68
        self._has_32_bit_floats = is_v68 and backend.library.kind == "htp"
        self._accepted: set[Hashable] = set()

    def check(self, op: Op) -> None:
        form = _form(op)
        if form in self._accepted:
            return
        if op.type in _WRONG_IN_32_BITS and op.source.dtype.kind == "f" and self._has_32_bit_floats:
            raise Unsupported(f"for this chip QNN gets {op.type} wrong in float")
        names = (f"t{number}" for number in count())
        config = describe_op(op, op.type, lambda tensor: describe_tensor(tensor, next(names)))
        with self._backend.compiling_for(self._target):
            try:
                self._backend.library.call("backendValidateOpConfig", self._backend.handle, config)
            except QnnError as error:
                operands = ", ".join(map(_told, filter(None, op.inputs[:3])))
                raise Unsupported(f"QNN refuses {op.type}({operands}): {error}") from None
        if len(self._accepted) > _MAX_FORMS:
            self._accepted.clear()
        self._accepted.add(form)


def _form(op: Op) -> Hashable:
    tensors = (t and (t.dtype, t.shape, t.encoding, t.data is None) for t in op.inputs + op.outputs)
    parameters = (
        (name, value.tobytes() if isinstance(value, np.ndarray) else repr(value))
        for name, value in op.parameters.items()
    )
    return op.type, *tensors, *parameters


def _told(tensor: Tensor) -> str:
    return f"{'quantized ' * bool(tensor.encoding)}{tensor.dtype} {list(tensor.shape)}"

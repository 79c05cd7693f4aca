"""Inputs and outputs that are named once and used in many runs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike

from ort_core.errors import InvalidArgument, require_host
from ort_core.execution.device_array import DeviceArray
from ort_core.graph.description import NodeArg
from ort_core.graph.types import Array
from ort_core.session.device_memory import allocator_for
from ort_core.session.ort_value import OrtValue


class _Session(Protocol):
    def get_inputs(self) -> list[NodeArg]: ...
    def get_overridable_initializers(self) -> list[NodeArg]: ...
    def get_outputs(self) -> list[NodeArg]: ...


@dataclass(frozen=True)
class _Sharing:
    """The `arrays` that `shared_inputs` found. That holds until one of `names` is bound again."""

    in_place: Mapping[str, str]
    names: Set[str]
    arrays: frozenset[int]


_NO_SHARING = _Sharing({}, frozenset(), frozenset())


class IOBinding:
    """Inputs are read in place. An output that is bound to a buffer is copied into it.

    A key-value cache whose past and present are bound to one buffer is updated in place.
    """

    def __init__(self, session: _Session) -> None:
        inputs = (*session.get_inputs(), *session.get_overridable_initializers())
        self._input_names = dict.fromkeys(arg.name for arg in inputs)
        self._output_names = dict.fromkeys(arg.name for arg in session.get_outputs())
        self._feeds: dict[str, Any] = {}
        self._buffers: dict[str, OrtValue | None] = {}
        self._results: dict[str, Any] = {}
        self._devices: dict[str, tuple[str, int]] = {}  # of the outputs that are left on one
        self._sharing = _NO_SHARING

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self._feeds[_known(name, "input", self._input_names)] = arr_on_cpu
        self._rebound(name, arr_on_cpu)

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, ortvalue.value)

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: DTypeLike | int,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        require_host(device_type)
        self.bind_ortvalue_input(name, OrtValue.at_address(buffer_ptr, element_type, shape))

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: DTypeLike | int | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without `buffer_ptr`, each run gives a new value."""
        if device_type != "cpu" and buffer_ptr is None:
            allocator_for(device_type)  # or there is no such device
        else:
            require_host(device_type)
        if buffer_ptr is None:
            self._buffers[_known(name, "output", self._output_names)] = None
            self._devices.pop(name, None)
            self._devices |= {} if device_type == "cpu" else {name: (device_type, device_id)}
            self._rebound(name, None)
        elif element_type is None or shape is None:
            raise ValueError(f"the buffer for {name!r} needs an element_type and a shape")
        else:
            self.bind_ortvalue_output(name, OrtValue.at_address(buffer_ptr, element_type, shape))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._buffers[_known(name, "output", self._output_names)] = ortvalue
        self._devices.pop(name, None)
        self._rebound(name, None)

    def _rebound(self, name: str, feed: Any) -> None:
        if name in self._sharing.names or id(feed) in self._sharing.arrays:
            self._sharing = _NO_SHARING

    def get_outputs(self) -> list[OrtValue]:
        """In the order in which they were bound."""
        return [buffer or OrtValue(self._results.get(n)) for n, buffer in self._buffers.items()]

    get_outputs_as_ortvaluevector = get_outputs

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [_copy_on_host(output.value) for output in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._feeds.clear()
        self._sharing = _NO_SHARING

    def clear_binding_outputs(self) -> None:
        self._buffers.clear()
        self._results.clear()
        self._devices.clear()
        self._sharing = _NO_SHARING

    def synchronize_inputs(self) -> None:
        """A run is over when it returns, so there is nothing to wait for."""

    synchronize_outputs = synchronize_inputs

    def request(self) -> tuple[list[str], dict[str, Any]]:
        """The output names and the feed of a run."""
        if not self._buffers:
            raise InvalidArgument("no output is bound: call bind_output first")
        return [*self._buffers], self._feeds

    def outputs_on(self, device: tuple[str, int] | None) -> Set[str]:
        return {name for name, wanted in self._devices.items() if wanted == device}

    def shared_inputs(self, in_place: Mapping[str, str]) -> frozenset[int]:
        """The `id` of each feed that is the buffer of the output which may overwrite it."""
        if in_place and self._sharing.in_place is not in_place:
            arrays = {
                n: x for n, x in self._feeds.items() if isinstance(x, np.ndarray | DeviceArray)
            }
            uses = Counter(map(_address, arrays.values()))
            shared = (
                id(feed)
                for output, name in in_place.items()
                if (feed := arrays.get(name)) is not None and uses[_address(feed)] == 1
                if (buffer := self._buffers.get(output)) and _is_same_memory(feed, buffer.value)
            )
            self._sharing = _Sharing(in_place, {*in_place, *in_place.values()}, frozenset(shared))
        return self._sharing.arrays if in_place else frozenset()

    def deliver(self, outputs: list[Any]) -> None:
        updated = self._sharing.arrays
        for index, (name, buffer) in enumerate(self._buffers.items()):
            if id(outputs[index]) in updated:
                continue
            if buffer is None:
                self._results[name] = _placed(outputs[index], self._devices.get(name))
                continue
            try:
                buffer.update_inplace(outputs[index])
            except InvalidArgument as error:
                if not _is_scalar_of_other_rank(outputs[index], buffer.value):
                    raise InvalidArgument(f"output {name!r} does not fit: {error}") from None
                buffer.update_inplace(np.reshape(np.asarray(outputs[index]), buffer.shape()))


def _placed(output: Any, device: tuple[str, int] | None) -> Any:
    if device is None or not isinstance(output, np.ndarray):
        return output
    return OrtValue.ortvalue_from_numpy(output, *device).value


def _copy_on_host(value: Any) -> Any:
    if isinstance(value, DeviceArray):
        return value.numpy()
    return None if value is None else value.copy()


def _address(feed: Array | DeviceArray) -> int:
    return id(feed) if isinstance(feed, DeviceArray) else feed.ctypes.data


def _is_same_memory(feed: Array | DeviceArray, buffer: Any) -> bool:
    if isinstance(feed, DeviceArray):
        return feed is buffer
    is_same = feed.__array_interface__ == getattr(buffer, "__array_interface__", None)
    return is_same and feed.flags.carray


def _is_scalar_of_other_rank(output: Any, buffer: Any) -> bool:
    shapes = {getattr(value, "shape", None) for value in (output, buffer)}
    return shapes == {(), (1,)} and output.dtype == buffer.dtype


def _known(name: str, role: str, names: dict[str, None]) -> str:
    if name not in names:
        raise InvalidArgument(f"the model has no {role} {name!r}: its {role}s are {list(names)}")
    return name

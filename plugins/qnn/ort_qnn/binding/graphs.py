"""Contexts, and the graphs that they hold."""

from __future__ import annotations

import ctypes
import threading
import weakref
from collections.abc import Sequence
from ctypes import byref, c_uint64, c_void_p
from dataclasses import dataclass
from typing import Any

import numpy as np

from ort_core.provider import Array, DType, InvalidArgument
from ort_qnn.binding import abi
from ort_qnn.binding.backend import Backend, Target
from ort_qnn.binding.descriptors import describe_op, describe_tensor
from ort_qnn.binding.library import QnnError, is_snapdragon_capable
from ort_qnn.binding.shared_memory import SharedBuffers
from ort_qnn.network.ops import Network, Tensor, names_other_than
from ort_qnn.options import QnnOptions

_EMULATED_SOC = 60  # Snapdragon X Elite
_PRIORITY = 1  # an option of any context
_SHARE_WEIGHTS, _JOIN_GROUP = 1, 2  # options of an HTP context
_OPTIMIZATION, _PRECISION, _VTCM = 1, 2, 3  # the options of an HTP graph
_FINALIZE_EFFORT, _FLOAT16 = 3, 1


def target_of(options: QnnOptions) -> Target:
    """Left to itself, the emulator picks a chip without floats, and then gets some ops wrong."""
    is_open = not (options.soc_model or options.htp_arch or is_snapdragon_capable())
    soc_model = _EMULATED_SOC if is_open else options.soc_model
    return Target(options.device_id, soc_model, options.htp_arch)


@dataclass(frozen=True)
class Port:
    """An input or output of a graph. `descriptor` holds the id that the library gave it."""

    name: str
    dtype: DType
    shape: tuple[int, ...]
    descriptor: Any


class SpillFill:
    """One buffer of `size` bytes for several contexts, which therefore run one at a time."""

    def __init__(self, size: int) -> None:
        self.size, self.lock = size, threading.Lock()
        self.first: weakref.ref[QnnContext] | None = None

    def config_for(self, context: QnnContext) -> Any:
        """The first context that is open owns the buffer."""
        first = self.first() if self.first else None
        handle = first.handle if first else None
        if handle is None:
            self.first = weakref.ref(context)
        config = abi.config(_JOIN_GROUP)
        config.payload.group = handle, self.size
        return abi.custom_config(config)


class QnnContext:
    """An empty context, or the one that `binary` holds. It is freed with its last graph."""

    def __init__(
        self,
        backend: Backend,
        options: QnnOptions,
        binary: Array | None = None,
        share_weights: bool = False,
        spill_fill: SpillFill | None = None,
    ) -> None:
        self.backend, self.library, self._options = backend, backend.library, options
        self._binary, self._shares_weights = binary, share_weights
        self._spill_fill = spill_fill
        self.handle: c_void_p | None = None
        self.lock = spill_fill.lock if spill_fill else threading.Lock()
        """Held while one of its graphs runs."""
        self.shares_memory = options.enable_htp_shared_memory_allocator
        self.buffers: weakref.WeakSet[SharedBuffers] = weakref.WeakSet()
        self._open()

    def _open(self) -> None:
        handle, self._priority = c_void_p(), self._options.qnn_context_priority
        configs = []
        if self.library.kind == "htp":
            configs.append(abi.config(_PRIORITY, self._priority))
            if self._shares_weights:
                configs.append(abi.custom_config(abi.config(_SHARE_WEIGHTS, True)))
            if self._spill_fill:
                configs.append(self._spill_fill.config_for(self))
        with self.backend.compiling_for(target_of(self._options)) as device:
            start = self.backend.handle, device, abi.pointer_list(configs)
            if self._binary is None:
                self.library.call("contextCreate", *start, byref(handle))
            else:
                data = self._binary.ctypes.data, self._binary.nbytes
                self.library.call("contextCreateFromBinary", *start, *data, byref(handle), None)
        free = self.library.functions["contextFree"]
        self.handle = handle
        self._free = self.library.release_with(self, free, handle, None)

    def close(self) -> None:
        """Give up what an NPU has lost. The next `prepare` opens the context again."""
        self.handle = None
        for buffers in self.buffers:
            buffers.release()
        self._free()

    def prepare(self, priority: int) -> None:
        """Get ready for a run."""
        if self.handle is None:
            self._open()
        if priority != self._priority and self.library.kind == "htp":
            configs = abi.pointer_list([abi.config(_PRIORITY, priority)])
            self.library.call("contextSetConfig", self.handle, configs)
            self._priority = priority

    def compile(self, name: str, network: Network, profile: c_void_p | None = None) -> QnnGraph:
        library = self.library
        roles = {t: (n, abi.Role.INPUT) for n, t in network.inputs.items()}
        roles |= {t: (n, abi.Role.OUTPUT) for n, t in network.outputs.items()}
        inner_names = names_other_than({*network.inputs, *network.outputs})
        created: dict[Tensor | None, Any] = {}

        def create(tensor: Tensor | None) -> Any:
            if tensor not in created:
                label, role = (tensor and roles.get(tensor)) or (next(inner_names), None)
                created[tensor] = describe_tensor(tensor, label, role)
                library.call("tensorCreateGraphTensor", graph, byref(created[tensor]))
            return created[tensor]

        with self.backend.compiling_for(target_of(self._options)):
            graph = library.create("graphCreate", self.handle, name.encode(), self._graph_configs())
            ports = {t: Port(n, t.dtype, t.shape, create(t)) for t, (n, _) in roles.items()}
            configs = [
                describe_op(op, f"{op.origin}#{number}", create)
                for number, op in enumerate(network.ops)
            ]
            for config in configs:
                library.call("graphAddNode", graph, config)
            library.call("graphFinalize", graph, profile, None)
        for tensor in filter(None, created):
            tensor.drop_buffer()
        inputs, outputs = (
            [ports[t] for t in side.values()] for side in (network.inputs, network.outputs)
        )
        return QnnGraph(self, name, graph, inputs, outputs, network)

    def retrieve(self, name: str, inputs: Sequence[Port], outputs: Sequence[Port]) -> QnnGraph:
        graph = self.library.create("graphRetrieve", self.handle, name.encode())
        return QnnGraph(self, name, graph, inputs, outputs)

    def binary(self) -> bytes:
        size, written = c_uint64(), c_uint64()
        with self.backend.compiling_for(target_of(self._options)):
            self.library.call("contextGetBinarySize", self.handle, byref(size))
            buffer = ctypes.create_string_buffer(size.value)
            self.library.call("contextGetBinary", self.handle, buffer, size, byref(written))
        return bytes(memoryview(buffer)[: written.value])

    def _graph_configs(self) -> Any:
        options, configs = self._options, []
        if self.library.kind != "htp":
            return None
        if effort := options.htp_graph_finalization_optimization_mode:
            configs.append(config := abi.config(_OPTIMIZATION))
            config.payload.optimization = _FINALIZE_EFFORT, effort
        if options.vtcm_mb:
            configs.append(abi.config(_VTCM, options.vtcm_mb))
        if options.enable_htp_fp16_precision:
            configs.append(abi.config(_PRECISION, _FLOAT16))
        return abi.pointer_list(list(map(abi.custom_config, configs)))


class QnnGraph:
    """A finalized graph. `network` is what it was compiled from, unless it was loaded."""

    def __init__(
        self,
        context: QnnContext,
        name: str,
        handle: c_void_p,
        inputs: Sequence[Port],
        outputs: Sequence[Port],
        network: Network | None = None,
    ) -> None:
        self.context, self.name, self.network = context, name, network
        self.inputs, self.outputs, self._owner = tuple(inputs), tuple(outputs), context.handle
        ins = (abi.Tensor * len(inputs))(*(port.descriptor for port in inputs))
        outs = (abi.Tensor * len(outputs))(*(port.descriptor for port in outputs))
        self._arguments, self._slots = (handle, ins, len(ins), outs, len(outs)), [*ins, *outs]
        self._shared: SharedBuffers | None = None

    def execute(
        self, arrays: Sequence[Array], priority: int, profile: c_void_p | None = None
    ) -> list[Array]:
        """After an error that says the NPU has restarted, the next call makes the graph anew."""
        context = self.context
        context.library.check_process()
        buffers = [_fitted(array, port) for array, port in zip(arrays, self.inputs, strict=True)]
        results = [np.empty(port.shape, port.dtype) for port in self.outputs]
        with context.lock:
            try:
                context.prepare(priority)
                if self._owner is not context.handle:
                    self._renew()
                if context.shares_memory:
                    self._execute_in_shared_memory(buffers, results, profile)
                    return results
                for slot, array in zip(self._slots, buffers + results, strict=True):
                    slot.data, slot.size = array.ctypes.data, array.nbytes
                context.library.call("graphExecute", *self._arguments, profile, None)
            except QnnError as error:
                if error.code in abi.RESTARTED or self._owner is not context.handle:
                    context.close()
                raise
        return results

    def _execute_in_shared_memory(
        self, arrays: Sequence[Array], results: Sequence[Array], profile: c_void_p | None
    ) -> None:
        if self._shared is None:
            self._shared = SharedBuffers(self.context, self.inputs + self.outputs, self._slots)
            self.context.buffers.add(self._shared)
        for shared, array in zip(self._shared.arrays, arrays, strict=False):
            np.copyto(shared, array)
        self.context.library.call("graphExecute", *self._arguments, profile, None)
        for result, shared in zip(results, self._shared.arrays[len(arrays) :], strict=True):
            np.copyto(result, shared)

    def _renew(self) -> None:
        if self.network:
            new = self.context.compile(self.name, self.network)
        else:
            new = self.context.retrieve(self.name, self.inputs, self.outputs)
        vars(self).update(vars(new))


def _fitted(array: Array, port: Port) -> Array:
    """The library reads as many bytes as its tensor has, whatever size it is told."""
    if array.shape != port.shape or array.dtype != port.dtype:
        raise InvalidArgument(
            f"{port.name!r} is {array.dtype} {list(array.shape)}, and the QNN graph was compiled "
            f"for {port.dtype} {list(port.shape)}"
        )
    return array if array.flags.c_contiguous and array.flags.aligned else array.copy()

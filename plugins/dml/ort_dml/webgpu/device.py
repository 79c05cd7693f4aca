"""Adapters, and the one device for each that all of a process's sessions share."""

from __future__ import annotations

import atexit
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import wgpu
from wgpu.backends.wgpu_native._api import GPUBindGroup, GPUShaderModule, libf
from wgpu.backends.wgpu_native._ffi import ffi, lib
from wgpu.backends.wgpu_native.extras import set_instance_extras

from ort_core.provider import EPFail, RuntimeException, in_parallel
from ort_dml.adapters import Adapter, AdapterKind
from ort_dml.webgpu.library import with_library
from ort_dml.webgpu.plan import Step

_KINDS: dict[str, AdapterKind] = {"DiscreteGPU": "discrete", "CPU": "software"}
_KEPT_PIPELINES = 1024
_creation_lock = threading.Lock()
_devices: dict[Adapter, Device] = {}
_is_inherited = False


@atexit.register
def _stop_releasing() -> None:
    """Releasing waits for the driver, which fails on a lost device and after a fork."""
    wgpu.GPUAdapter.__del__ = wgpu.GPUObjectBase.__del__ = lambda _: None


def _after_fork() -> None:
    global _is_inherited
    if _devices or _creation_lock.locked():
        _is_inherited = True
        _stop_releasing()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


@contextmanager
def _locked(lock: threading.Lock) -> Iterator[None]:
    """Any use of wgpu, with its errors as ours."""
    if _is_inherited:
        raise EPFail(
            "a WebGPU device cannot be used in a process that was forked after one was made, "
            "since its threads are not copied. Start processes with the 'spawn' method"
        )
    try:
        with lock:
            yield
    except wgpu.GPUOutOfMemoryError as error:
        raise RuntimeException(f"the device is out of memory: {error}") from error
    except wgpu.GPUError as error:
        raise EPFail(f"the WebGPU device failed: {error}") from error


def adapters() -> list[Adapter]:
    with _locked(_creation_lock):
        return _adapters()


@cache
def _adapters() -> list[Adapter]:
    """OpenGL is left out: it has the same devices again, and Mesa's crashes a forked child."""
    with suppress(RuntimeError):  # the program has started wgpu itself
        set_instance_extras(backends=["Primary"])
    return [
        Adapter(
            found.info["device"],
            _KINDS.get(found.info["adapter_type"], "integrated"),
            f"{found.info['backend_type']}, {found.info['description']}",
            found,
        )
        for found in wgpu.gpu.enumerate_adapters_sync()
        if found.info["backend_type"] != "OpenGL"
    ]


@dataclass(frozen=True)
class Pipeline:
    handle: Any
    layout: Any


class _NoPoller:
    """Takes the place of wgpu's polling thread, a wait for which can hang under gevent."""

    def get_token(self) -> _NoPoller:
        return self

    def set_done(self) -> None: ...

    def stop(self) -> None: ...


class Device:
    """Use it within `held`. If the driver loses the device, `handle` becomes a new one."""

    def __init__(self, adapter: Adapter) -> None:
        self._adapter, self._lock = adapter, threading.Lock()
        self._lost: list[Any] = []  # never released, since wgpu may abort then
        self.has_subgroups = "subgroup" in adapter.handle.features
        self.tilings: dict[Any, Any] = {}  # those that were timed, by their candidates
        self._open()
        limits = self.handle.limits
        self.binding_limit: int = min(
            limits["max-storage-buffer-binding-size"], limits["max-buffer-size"]
        )
        self.binding_count: int = limits["max-storage-buffers-per-shader-stage"]
        self.workgroup_memory: int = limits["max-compute-workgroup-storage-size"]
        self.uniform_alignment: int = limits["min-uniform-buffer-offset-alignment"]

    def _open(self) -> None:
        features = ["subgroup"] * self.has_subgroups
        handle = self._adapter.handle.request_device_sync(required_features=features)
        handle._poller.stop()
        handle._poller = _NoPoller()
        self.pipelines: dict[str, Pipeline] = {}
        self.handle = handle

    @contextmanager
    def held(self) -> Iterator[Any]:
        """Gives the handle, to one thread at a time."""
        with _locked(self._lock):
            try:
                self.handle.create_buffer(size=4, usage="COPY_DST")
            except wgpu.GPUValidationError:  # wgpu has no other way to ask whether it is lost
                self._lost.append(self.handle)
                self._open()
            yield self.handle

    def wait(self) -> None:
        """Until all that was submitted is done."""
        self.handle._poll_wait()

    @contextmanager
    def mapped(self, buffer: Any, size: int) -> Iterator[memoryview]:
        self.wait()  # apart, so that Ctrl-C is raised here and not in a callback, which drops it
        # Plain READ would submit an empty command buffer.
        promise = buffer.map_async("READ_NOSYNC", 0, size)
        self.wait()
        if promise._state == "pending":
            raise EPFail("the run was interrupted while its outputs were read")
        promise.sync_wait()
        try:
            yield buffer.read_mapped(copy=False)
        finally:
            buffer.unmap()

    def buffer(self, size: int, usage: str = "STORAGE|COPY_SRC|COPY_DST") -> Any:
        """Of whole vectors, and never empty."""
        return self.handle.create_buffer(size=max(size + -size % 16, 64), usage=usage)

    def flush(self) -> None:
        """Until a submit, wgpu keeps what was written and a staged copy, even if it is dropped."""
        self.handle.queue.submit([self.handle.create_command_encoder().finish()])
        self.wait()

    def compiled(self, steps: Sequence[Step]) -> list[Pipeline]:
        """The latest are kept for later sessions."""
        kept = self.pipelines
        missing = {step.code: step for step in steps if step.code not in kept}
        kept |= zip(missing, in_parallel(self._compile, list(missing.values())), strict=True)
        for step in steps:
            kept[step.code] = kept.pop(step.code)
        pipelines = [kept[step.code] for step in steps]
        for code in list(kept)[:-_KEPT_PIPELINES]:
            del kept[code]
        return pipelines

    def _compile(self, step: Step) -> Pipeline:
        kinds = ["uniform", *("storage" if w else "read-only-storage" for w in step.written)]
        layout = self.handle.create_bind_group_layout(
            entries=[
                {"binding": number, "visibility": "COMPUTE", "buffer": {"type": kind}}
                for number, kind in enumerate(kinds)
            ]
        )
        handle = self.handle.create_compute_pipeline(
            layout=self.handle.create_pipeline_layout(bind_group_layouts=[layout]),
            compute={"module": self._module(with_library(step.code))},
        )
        return Pipeline(handle, layout)

    def bind_group(
        self, pipeline: Pipeline, uniforms: tuple[Any, int, int], buffers: Sequence[Any]
    ) -> Any:
        """`uniforms` are a buffer, an offset and a size. wgpu's own method is five times slower."""
        ranges = enumerate([uniforms, *((buffer, 0, buffer.size) for buffer in buffers)])
        fields = [(ffi.NULL, n, buffer._internal, at, size) for n, (buffer, at, size) in ranges]
        entries = ffi.new("WGPUBindGroupEntry[]", fields)
        given = {"layout": pipeline.layout._internal, "entryCount": len(fields), "entries": entries}
        descriptor = ffi.new("WGPUBindGroupDescriptor *", given)
        group = libf.wgpuDeviceCreateBindGroup(self.handle._internal, descriptor)
        return GPUBindGroup("", group, self.handle)

    def _module(self, code: str) -> Any:
        """With bounds checks, but without the counter in each loop that stops its unrolling."""
        text = ffi.new("char[]", code.encode())
        source = ffi.new("WGPUShaderSourceWGSL *", {"code": [text, len(text) - 1]})
        source.chain.sType = lib.WGPUSType_ShaderSourceWGSL
        descriptor = ffi.new("WGPUShaderModuleDescriptor *", [ffi.addressof(source, "chain")])
        module = libf.wgpuDeviceCreateShaderModuleTrusted(
            self.handle._internal, descriptor, lib.WGPUShaderRuntimeChecks_BoundsChecks
        )
        return GPUShaderModule("", module, self.handle)


def device_for(adapter: Adapter) -> Device:
    with _locked(_creation_lock):
        if adapter not in _devices:
            _devices[adapter] = Device(adapter)
        return _devices[adapter]


def encode_dispatches(encoder: Any, commands: Sequence[tuple[Any, Any, int, int]]) -> None:
    """Each has wgpu's own pipeline and bind group, and its grid. Errors show in `finish`.

    This goes around the Python classes, which would take twice as long as the calls themselves.
    """
    compute = encoder.begin_compute_pass()
    handle, no_offsets = compute._internal, ffi.NULL
    set_pipeline = lib.wgpuComputePassEncoderSetPipeline
    set_bindings = lib.wgpuComputePassEncoderSetBindGroup
    dispatch = lib.wgpuComputePassEncoderDispatchWorkgroups
    for pipeline, bindings, width, height in commands:
        set_pipeline(handle, pipeline)
        set_bindings(handle, 0, bindings, 0, no_offsets)
        dispatch(handle, width, height, 1)
    compute.end()

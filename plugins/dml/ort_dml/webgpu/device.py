"""Adapters, and the one device for each that all of a process's sessions share."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

import wgpu

from ort_core.provider import EPFail, RuntimeException
from ort_dml.adapters import Adapter, AdapterKind
from ort_dml.webgpu.library import with_library

if TYPE_CHECKING:
    from ort_dml.webgpu.shader import Dispatch

_KINDS: dict[str, AdapterKind] = {"DiscreteGPU": "discrete", "CPU": "software"}
_creation_lock = threading.Lock()


def adapters() -> list[Adapter]:
    with _creation_lock:
        return _adapters()


@cache
def _adapters() -> list[Adapter]:
    """OpenGL is left out: it offers the same devices again, with weaker compute shaders."""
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


class Device:
    """Use it within `held`. Pipelines are kept for as long as the process runs."""

    def __init__(self, adapter: Adapter) -> None:
        self.handle = adapter.handle.request_device_sync()
        self._lock, self._process = threading.Lock(), os.getpid()
        self.pipelines: dict[str, Pipeline] = {}
        limits = self.handle.limits
        self.binding_limit: int = min(
            limits["max-storage-buffer-binding-size"], limits["max-buffer-size"]
        )
        self.uniform_alignment: int = limits["min-uniform-buffer-offset-alignment"]

    @contextmanager
    def held(self) -> Iterator[Any]:
        """Gives the handle, to one thread at a time."""
        if os.getpid() != self._process:
            raise EPFail(
                "a WebGPU device cannot be used in a process that was forked after it was made, "
                "since its threads are not copied. Start processes with the 'spawn' method"
            )
        try:
            with self._lock:
                yield self.handle
        except wgpu.GPUOutOfMemoryError as error:
            raise RuntimeException(f"the device is out of memory: {error}") from error
        except wgpu.GPUError as error:
            raise EPFail(f"the WebGPU device failed: {error}") from error

    def pipeline(self, dispatch: Dispatch) -> Pipeline:
        if dispatch.code not in self.pipelines:
            kinds = [
                "uniform",
                *("storage" if w else "read-only-storage" for w in dispatch.written),
            ]
            layout = self.handle.create_bind_group_layout(
                entries=[
                    {"binding": number, "visibility": "COMPUTE", "buffer": {"type": kind}}
                    for number, kind in enumerate(kinds)
                ]
            )
            handle = self.handle.create_compute_pipeline(
                layout=self.handle.create_pipeline_layout(bind_group_layouts=[layout]),
                compute={
                    "module": self.handle.create_shader_module(code=with_library(dispatch.code))
                },
            )
            self.pipelines[dispatch.code] = Pipeline(handle, layout)
        return self.pipelines[dispatch.code]


def device_for(adapter: Adapter) -> Device:
    with _creation_lock:
        return _device_for(adapter)


_device_for = cache(Device)

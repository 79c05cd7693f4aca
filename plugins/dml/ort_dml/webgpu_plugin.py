"""The same provider under onnxruntime's name for it, WebGpuExecutionProvider."""

from __future__ import annotations

from collections.abc import Mapping

from ort_core.provider import Device, InvalidArgument, Settings, hookimpl
from ort_dml import plugin
from ort_dml.options import DmlOptions
from ort_dml.plugin import (
    ort_allocator,
    ort_cache_ignores_resources,
    ort_cache_key,
    ort_check_unit,
    ort_fixed_shapes,
    ort_load_context,
    ort_op_builders,
    ort_refuse_nodes,
    ort_save_context,
)

__all__ = [
    "ort_allocator",
    "ort_cache_ignores_resources",
    "ort_cache_key",
    "ort_check_unit",
    "ort_fixed_shapes",
    "ort_load_context",
    "ort_op_builders",
    "ort_refuse_nodes",
    "ort_save_context",
]


@hookimpl
def ort_devices() -> list[Device]:
    return plugin.devices(DmlOptions("webgpu"))


@hookimpl
def ort_create_provider(options: Mapping[str, str], settings: Settings) -> object:
    if options.get("backend", "webgpu").lower() != "webgpu":
        raise InvalidArgument("its backend is webgpu. For DirectML, use DmlExecutionProvider")
    return plugin.ort_create_provider({**options, "backend": "webgpu"}, settings)

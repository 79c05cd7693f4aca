"""The provider's hooks. They import what they need, so that listing devices stays quick."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING

from ort_core.provider import (
    Context,
    Device,
    DeviceArray,
    DType,
    EPFail,
    Graph,
    Node,
    OpRegistry,
    Settings,
    Unit,
    Unsupported,
    hookimpl,
)
from ort_core.provider.per_shape import FixedShapes, PerShapeProgram
from ort_dml.adapters import Adapter, choose_adapter, fastest_first
from ort_dml.backend import Provider
from ort_dml.options import DmlOptions

if TYPE_CHECKING:
    from ort_dml.webgpu.provider import WebGpuProvider


def _adapters(options: DmlOptions) -> list[Adapter]:
    if options.backend == "directml":
        from ort_dml.directml.discovery import adapters
    else:
        from ort_dml.webgpu.device import adapters
    return adapters()


@hookimpl
def ort_devices() -> list[Device]:
    return devices(DmlOptions())


def devices(options: DmlOptions) -> list[Device]:
    if not (adapters := _adapters(options)):
        raise EPFail(f"the {options.backend} back end found no adapter; is a GPU driver installed?")
    return [
        Device(
            adapter.name,
            {"software": "cpu", "npu": "npu"}.get(adapter.kind, "gpu"),
            emulated=adapter.kind == "software",
            details={"device_id": str(index), "backend": options.backend, "driver": adapter.driver},
            options={"device_id": str(index)},
        )
        for index, adapter in fastest_first(adapters)
    ]


@hookimpl
def ort_create_provider(
    options: Mapping[str, str], settings: Settings
) -> Provider | WebGpuProvider:
    parsed = DmlOptions.parse(options)
    adapter = choose_adapter(_adapters(parsed), parsed)
    if parsed.backend == "directml":
        from ort_dml.directml.backend import DirectMlBackend

        return Provider(DirectMlBackend(adapter, parsed), settings)
    from ort_dml.webgpu.provider import WebGpuProvider

    return WebGpuProvider(adapter, settings, parsed.disable_passes)


@hookimpl
def ort_allocator(device_type: str) -> Callable[[int, tuple[int, ...], DType], DeviceArray] | None:
    if device_type != "webgpu":
        return None
    from ort_dml.webgpu.arrays import zeros

    return zeros


@hookimpl
def ort_op_builders(provider: Provider | WebGpuProvider | None) -> OpRegistry:
    if provider is None or isinstance(provider, Provider):
        from ort_dml.builders import builders
    else:
        from ort_dml.webgpu.compiler import builders

    return builders


@hookimpl
def ort_refuse_nodes(provider: Provider | WebGpuProvider, graph: Graph) -> dict[Node, str]:
    from ort_dml.builders.selection import refusals

    return refusals(graph, provider.settings)


@hookimpl
def ort_group_nodes(provider: Provider | WebGpuProvider, graph: Graph) -> Iterator[Unit]:
    if not isinstance(provider, Provider):
        return iter(())  # the loop IR does its own fusion
    from ort_dml.builders.selection import units

    return units(graph)


@hookimpl
def ort_check_unit(provider: Provider | WebGpuProvider, unit: Unit) -> str | None:
    """Tensors that are known to be too large. Sample sizes would say nothing about that."""
    node = unit.node
    if not isinstance(provider, Provider):
        return provider.refusal(node)
    for value in () if node.op_type in ("Shape", "Size") else (*node.reads, *node.outputs):
        if value.constant is None and value.has_shape and value.has_dtype:
            count = math.prod(dim if isinstance(dim, int) else 1 for dim in value.shape)
            try:
                provider.backend.check_size(value.dtype, count)
            except Unsupported as refusal:
                return str(refusal)
    return None


@hookimpl
def ort_fixed_shapes(provider: Provider | WebGpuProvider) -> FixedShapes:
    if not isinstance(provider, Provider):
        from ort_dml.webgpu.program import any_shapes

        return any_shapes
    from ort_dml.builders.registry import untried_step
    from ort_dml.lowering.partition import compile_fixed

    return FixedShapes(compile_fixed, pickles=True, undecided=untried_step)


@hookimpl
def ort_save_context(programs: Mapping[str, PerShapeProgram]) -> Context:
    """The simplified graphs: neither DirectML nor WebGPU has a portable compiled form."""
    from ort_core.provider.contexts import save_graphs

    return Context(save_graphs({name: program.graph for name, program in programs.items()}))


@hookimpl
def ort_load_context(context: Context) -> Mapping[str, Graph]:
    from ort_core.provider.contexts import load_graphs

    return load_graphs(context.data)


@hookimpl
def ort_cache_key(provider: Provider | WebGpuProvider) -> str:
    return repr(provider.backend.adapter if isinstance(provider, Provider) else provider.adapter)


@hookimpl
def ort_cache_ignores_resources() -> bool:
    return True

"""The provider's hooks. They import what they need, so that listing devices stays quick."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

from ort_core.provider import (
    Context,
    Device,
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
from ort_dml.backend import Backend, Provider
from ort_dml.options import DmlOptions


def _adapters(options: DmlOptions) -> list[Adapter]:
    if options.backend == "directml":
        from ort_dml.directml.discovery import adapters
    else:
        from ort_dml.webgpu.device import adapters
    return adapters()


def _backend(adapter: Adapter, options: DmlOptions) -> Backend:
    if options.backend == "directml":
        from ort_dml.directml.backend import DirectMlBackend

        return DirectMlBackend(adapter, options)
    from ort_dml.webgpu.backend import WebGpuBackend

    return WebGpuBackend(adapter)


@hookimpl
def ort_devices() -> list[Device]:
    options = DmlOptions()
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
def ort_create_provider(options: Mapping[str, str], settings: Settings) -> Provider:
    parsed = DmlOptions.parse(options)
    return Provider(_backend(choose_adapter(_adapters(parsed), parsed), parsed), settings)


@hookimpl
def ort_op_builders() -> OpRegistry:
    from ort_dml.builders import builders

    return builders


@hookimpl
def ort_refuse_nodes(provider: Provider, graph: Graph) -> dict[Node, str]:
    from ort_dml.builders.selection import refusals

    refused = refusals(graph, provider.settings)
    if provider.settings.cpu_fallback and not provider.backend.rounds_halves:
        packed = (node for node in graph.nodes if node.op_type == "MatMulNBits")
        refused |= dict.fromkeys(packed, "webgpu would need several times its weights' memory")
    return refused


@hookimpl
def ort_group_nodes(graph: Graph) -> Iterator[Unit]:
    from ort_dml.builders.selection import units

    return units(graph)


@hookimpl
def ort_check_unit(provider: Provider, unit: Unit) -> str | None:
    """Tensors that are known to be too large. Sample sizes would say nothing about that."""
    node = unit.node
    for value in () if node.op_type in ("Shape", "Size") else (*node.reads, *node.outputs):
        if value.constant is None and value.has_shape and value.has_dtype:
            count = math.prod(dim if isinstance(dim, int) else 1 for dim in value.shape)
            try:
                provider.backend.check_size(value.dtype, count, computed=value in node.outputs)
            except Unsupported as refusal:
                return str(refusal)
    return None


@hookimpl
def ort_fixed_shapes() -> FixedShapes:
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
def ort_cache_key(provider: Provider) -> str:
    return repr(provider.backend.adapter)


@hookimpl
def ort_cache_ignores_resources() -> bool:
    return True

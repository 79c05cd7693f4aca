"""The QNN provider's hooks."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from ort_core.provider import (
    Context,
    Device,
    Graph,
    Node,
    OpRegistry,
    Partition,
    Program,
    Settings,
    Unit,
    hookimpl,
)
from ort_core.provider.per_shape import per_shape_groups
from ort_qnn.binding.library import (
    find_library,
    is_snapdragon_capable,
    library_name,
    wheel_sdk_version,
)
from ort_qnn.builders import ops
from ort_qnn.compiling import compile_partition, without_stray_weights
from ort_qnn.contexts import CachedProgram, load_cached, load_context, save_cached, save_context
from ort_qnn.provider import QnnProvider
from ort_qnn.units import units_of


@hookimpl
def ort_devices() -> list[Device]:
    path = find_library(library_name("QnnHtp"))
    details = {"library": str(path), "sdk": wheel_sdk_version()}
    if not is_snapdragon_capable():  # not loaded just to be listed: it writes to stderr
        return [Device("Hexagon NPU, emulated on the CPU", "npu", True, details)]
    details["sdk"] = QnnProvider({}, Settings()).backend.library.build
    return [Device("Hexagon NPU", "npu", False, details)]


@hookimpl
def ort_create_provider(options: Mapping[str, str], settings: Settings) -> QnnProvider:
    return QnnProvider(options, settings)


@hookimpl
def ort_op_builders() -> OpRegistry:
    return ops


@hookimpl
def ort_group_nodes(graph: Graph) -> Iterator[Unit]:
    return units_of(graph)


@hookimpl
def ort_partition(provider: QnnProvider, proposed: list[list[Unit]]) -> list[list[Unit]]:
    if not provider.is_on("session.disable_cpu_ep_fallback"):
        proposed = list(filter(None, map(without_stray_weights, proposed)))
    return per_shape_groups(proposed, provider.settings)


@hookimpl
def ort_compile(provider: QnnProvider, partition: Partition) -> Program:
    return compile_partition(provider, partition)


@hookimpl
def ort_save_context(provider: QnnProvider, programs: Mapping[str, Program]) -> Context:
    return save_context(provider, programs)


@hookimpl
def ort_load_context(
    provider: QnnProvider, context: Context, nodes: Mapping[str, Node]
) -> dict[str, Program]:
    return load_context(provider, context, nodes)


@hookimpl
def ort_cache_key(provider: QnnProvider) -> str:
    return f"{provider.backend.library.kind} {provider.backend.library.build}"


@hookimpl
def ort_save_cached(programs: Mapping[str, Program]) -> dict[str, CachedProgram]:
    return save_cached(programs)


@hookimpl
def ort_load_cached(provider: QnnProvider, cached: dict[str, CachedProgram]) -> dict[str, Program]:
    return {name: load_cached(provider, program) for name, program in cached.items()}

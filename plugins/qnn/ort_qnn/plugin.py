"""The QNN provider's hooks."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from ort_core.provider import (
    Device,
    Graph,
    OpRegistry,
    Partition,
    Program,
    Settings,
    Unit,
    hookimpl,
)
from ort_core.provider.per_shape import per_shape_groups
from ort_qnn.binding.library import find_library, is_snapdragon_capable, library_name
from ort_qnn.builders import ops
from ort_qnn.compiling import compile_partition, without_stray_weights
from ort_qnn.provider import QnnProvider
from ort_qnn.units import units_of


@hookimpl
def ort_devices() -> list[Device]:
    details = {"library": str(find_library(library_name("QnnHtp")))}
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

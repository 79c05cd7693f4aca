"""The QNN provider's hooks. Builders are imported late, since a warm start needs none."""

from __future__ import annotations

import platform
from collections.abc import Iterator, Mapping

from ort_core.provider import (
    Context,
    Device,
    Graph,
    Node,
    OpRegistry,
    Program,
    Settings,
    Unit,
    hookimpl,
)
from ort_core.provider.per_shape import FixedShapes
from ort_core.provider.qdq import QuantizationRules
from ort_qnn.binding.library import (
    find_library,
    is_snapdragon_capable,
    library_name,
    wheel_sdk_version,
)
from ort_qnn.compiling import compile_fixed, notes_on, without_stray_weights
from ort_qnn.contexts import load_context, save_context
from ort_qnn.precision import refusals
from ort_qnn.provider import QnnProvider
from ort_qnn.trimming import build_untrimmed, split_after_trimming


@hookimpl
def ort_devices() -> list[Device]:
    path = find_library(library_name("QnnHtp"))
    details = {"library": str(path), "sdk": wheel_sdk_version()}
    if not is_snapdragon_capable():  # not loaded just to be listed: it writes to stderr
        return [Device("Hexagon NPU, emulated on the CPU", "npu", True, details, vendor="Qualcomm")]
    details["sdk"] = QnnProvider({}, Settings()).backend.library.build
    return [Device("Hexagon NPU", "npu", False, details, vendor="Qualcomm")]


@hookimpl
def ort_create_provider(options: Mapping[str, str], settings: Settings) -> QnnProvider:
    return QnnProvider(options, settings)


@hookimpl
def ort_op_builders() -> OpRegistry:
    from ort_qnn.builders import ops

    return ops


@hookimpl
def ort_refuse_nodes(provider: QnnProvider, graph: Graph) -> dict[Node, str]:
    if not provider.is_htp:
        return {}
    return refusals(graph, provider.settings.cpu_fallback)


@hookimpl
def ort_group_nodes(provider: QnnProvider, graph: Graph) -> Iterator[Unit]:
    from ort_qnn.units import units_of

    return units_of(graph, {package.op_type for package in provider.options.op_packages})


@hookimpl
def ort_partition(provider: QnnProvider, proposed: list[list[Unit]]) -> list[list[Unit]]:
    if not provider.settings.cpu_fallback:
        return [group for units in proposed for group in split_after_trimming(units)]
    return list(filter(None, map(without_stray_weights, proposed)))


@hookimpl
def ort_fixed_shapes(provider: QnnProvider) -> FixedShapes:
    capacity = provider.options.max_compiled_shapes
    return FixedShapes(
        compile_fixed, pickles=True, capacity=capacity, undecided=build_untrimmed, notes=notes_on
    )


@hookimpl
def ort_quantization(provider: QnnProvider) -> QuantizationRules:
    from ort_qnn.quantization import rules_for

    return rules_for(provider)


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
    """A target that names no chip means this machine's, and machines may share a home folder."""
    library, target = provider.backend.library, provider.target
    is_named = library.kind == "htp" and (target.soc_model or target.architecture)
    return repr([library.kind, library.build, target, "" if is_named else platform.node()])


@hookimpl
def ort_cache_ignores_resources() -> bool:
    return True

"""The hooks that a provider implements. docs/hooks.md is the reference.

Hooks are called while a session is made, and in a run only to fall back for a shape that a provider
has refused. An implementation may leave out any argument that it does not need.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol

import pluggy

from ort_core.execution.device_array import DeviceArray
from ort_core.execution.sequence import Program
from ort_core.graph.nodes import Graph, Node
from ort_core.graph.types import DType
from ort_core.plugins.quantization import QuantizationRules
from ort_core.plugins.records import Context, Device, Partition, Settings, Unit
from ort_core.plugins.registry import OpRegistry

hookspec = pluggy.HookspecMarker("ort")
hookimpl = pluggy.HookimplMarker("ort")


class ShapeStrategy(Protocol):
    """What the core asks of a `FixedShapes`, at each step of dividing and compiling a model."""

    @property
    def pickles(self) -> bool: ...

    def builders(self, registries: Sequence[OpRegistry]) -> list[OpRegistry]: ...

    def units(self, graph: Graph) -> Iterable[Unit]: ...

    def refusals(self, graph: Graph, settings: Settings) -> Mapping[Node, str]: ...

    def groups(self, chosen: Iterable[Sequence[Unit]], settings: Settings) -> list[list[Unit]]: ...

    def compile(self, partition: Partition) -> Program: ...


@hookspec(firstresult=True)
def ort_devices() -> Sequence[Device]:
    """The devices that the provider can use. Raise an exception that says why there are none."""
    raise NotImplementedError


@hookspec(firstresult=True)
def ort_allocator(device_type: str) -> Callable[[int, tuple[int, ...], DType], DeviceArray] | None:
    """If the provider holds values on such devices: `zeros(device_id, shape, dtype)`."""


@hookspec(firstresult=True)
def ort_create_provider(options: Mapping[str, str], settings: Settings) -> Any:
    """Start the provider for one session. The other hooks receive the result as `provider`."""


@hookspec
def ort_op_builders(provider: Any) -> OpRegistry:
    """The ops that the provider can build. An extension's builder is tried first."""
    raise NotImplementedError


@hookspec(firstresult=True)
def ort_refuse_nodes(provider: Any, graph: Graph) -> Mapping[Node, str] | None:
    """Nodes that the provider must not be offered, for their place in the graph, and why."""


@hookspec(firstresult=True)
def ort_query_support(provider: Any, graph: Graph) -> Mapping[Node, str] | None:
    """The nodes that the device cannot run, and why. All others are taken without a builder."""


@hookspec
def ort_group_nodes(provider: Any, graph: Graph) -> Iterable[Unit]:
    """Units of several nodes, best first. If one is refused, its nodes are offered singly."""
    raise NotImplementedError


@hookspec(firstresult=True)
def ort_check_unit(provider: Any, unit: Unit) -> str | None:
    """A reason to refuse `unit` before its builder is asked, or None."""


@hookspec(firstresult=True)
def ort_partition(provider: Any, proposed: list[list[Unit]]) -> Sequence[Sequence[Unit]]:
    """Keep, split or drop the core's groups. A dropped unit goes to the next provider."""
    raise NotImplementedError


@hookspec(firstresult=True)
def ort_compile(provider: Any, partition: Partition) -> Program:
    """A program for the partition. If this raises `Unsupported`, the next provider is asked."""
    raise NotImplementedError


@hookspec(firstresult=True)
def ort_fixed_shapes(provider: Any) -> ShapeStrategy | None:
    """In place of `ort_compile`, for a device that needs fixed shapes: a `FixedShapes`."""


@hookspec(firstresult=True)
def ort_quantization(provider: Any) -> QuantizationRules | None:
    """The units, widths and encodings that the device runs well, for `ort quantize`."""


@hookspec(firstresult=True)
def ort_save_context(provider: Any, programs: Mapping[str, Program]) -> Context | None:
    """The programs, by name, as portable data. None leaves their nodes as plain ONNX."""


@hookspec(firstresult=True)
def ort_load_context(
    provider: Any, context: Context, nodes: Mapping[str, Node]
) -> Mapping[str, Program | Graph] | None:
    """For each of the EPContext `nodes` that the context holds: its program, or its graph."""


@hookspec
def ort_cache_key(provider: Any) -> str | None:
    """What cached programs depend on besides the model, the options and the installed packages."""


@hookspec
def ort_cache_ignores_resources() -> bool | None:
    """True if cached programs serve any threads, spinning and `keeps_memory`."""


@hookspec(firstresult=True)
def ort_cache_targets(provider: Any) -> Sequence[str] | None:
    """The values of the option `target` whose programs can run here, its own first."""


@hookspec(firstresult=True)
def ort_save_cached(provider: Any, programs: Mapping[str, Program]) -> Any:
    """The programs as anything that pickles, for this machine. By default, their context."""


@hookspec(firstresult=True)
def ort_load_cached(provider: Any, cached: Any) -> Mapping[str, Program]:
    """The programs that `ort_save_cached` saved, under the same names."""
    raise NotImplementedError

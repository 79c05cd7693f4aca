"""What the hooks take and return."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, TypeAlias

from ort_core.errors import InvalidArgument
from ort_core.execution.sequence import Program
from ort_core.graph.nodes import Graph, Node, Value


@dataclass(frozen=True)
class Device:
    """An `emulated` device works when its provider is named, but is never offered as available.

    `options` are those with which the provider uses this device.
    """

    name: str
    kind: str = "cpu"  # or "gpu" or "npu"
    emulated: bool = False
    details: Mapping[str, str] = field(default_factory=dict)
    options: Mapping[str, str] = field(default_factory=dict)
    vendor: str = ""


@dataclass(frozen=True)
class Settings:
    """The session's options that concern providers. `config` has its config entries."""

    threads: int = 1
    config: Mapping[str, str] = field(default_factory=dict)
    log_severity: int = 2  # from 0, verbose, to 4, fatal
    model_path: Path | None = None
    keeps_memory: bool = True  # between runs. False if `enable_cpu_mem_arena` is off

    @property
    def cpu_fallback(self) -> bool:
        """Whether the cpu provider may run what the others refuse."""
        return not is_on(self.config, "session.disable_cpu_ep_fallback")


def is_on(config: Mapping[str, str], key: str) -> bool:
    if (value := config.get(key, "0")) not in ("0", "1"):
        raise InvalidArgument(f"the config entry {key} is {value!r}, and must be 0 or 1")
    return value == "1"


@dataclass(frozen=True, eq=False)
class Unit:
    """What a provider takes or refuses as a whole: one node, or several that it fuses.

    `node` selects the builder and is what the builder sees. For a fusion it is a new node that
    reads and writes the values at the edge of `members`.
    """

    node: Node
    members: tuple[Node, ...]

    @staticmethod
    def of(node: Node) -> Unit:
        return Unit(node, (node,))


class ShapeStore(Protocol):
    """Keeps what one partition compiles during runs, for later processes. Neither method raises.

    A stored program refers to the `shared` objects, and holds no copy of them.
    """

    def find(self, key: Hashable, shared: Sequence[object]) -> Program | None: ...

    def store(self, key: Hashable, program: Program, shared: Sequence[object]) -> None: ...


ShapeStores: TypeAlias = Callable[[Graph], ShapeStore]


class BuildContext(Protocol):
    """A provider's link to the session. Only `compile_body` calls hooks, once for each body."""

    @property
    def provider(self) -> Any:
        """What `ort_create_provider` returned."""

    @property
    def settings(self) -> Settings: ...

    def build(self, unit: Unit) -> Any:
        """Run the provider's builder for `unit`."""

    def rebuild(self, graph: Graph) -> Partition:
        """Form and build the units of `graph`, such as a partition's graph for one fixed shape."""

    def fold(self, node: Node) -> Sequence[Any] | None:
        """The outputs of a node whose inputs are constants. A DequantizeLinear is left alone."""

    def specialize(self, graph: Graph, inputs: Sequence[Value]) -> Graph:
        """`graph`, inferred and folded anew for inputs that have fixed shapes or are constants."""

    def compile_body(self, body: Graph) -> Program:
        """A program for the body of an If, a Loop or a Scan, on the session's providers."""

    def dump(self, stage: str, render: Callable[[], str]) -> None:
        """Offer a stage of compiling to `ort dump`. `render` is called only if it is wanted."""

    def fallback(self, graph: Graph) -> Callable[[str], Program] | None:
        """A function that takes the reason for refusing a run, and gives the next providers'
        program for `graph`. Call it under a lock. None if no provider is left.
        """

    def shape_store(self, graph: Graph) -> ShapeStore | None:
        """A place in the start-up cache for what runs compile of a partition's graph."""


@dataclass(frozen=True, eq=False)
class Partition:
    """Units that run together, in order. `built` has what each one's builder returned."""

    graph: Graph
    units: tuple[Unit, ...]
    built: tuple[Any, ...]
    context: BuildContext


@dataclass(frozen=True)
class Context:
    """A provider's compiled partitions, in a form that can be part of a model file.

    `attributes` are those of its EPContext nodes. On loading, `data` may be a view of the side file
    at `path`, which can change later: copy what must be kept.
    """

    data: bytes | memoryview
    attributes: Mapping[str, int | str] = field(default_factory=dict)
    path: Path | None = None

"""Calling a provider's context hooks, and saying what is wrong if they fail."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ort_core.errors import SESSION_ERRORS, InvalidGraph
from ort_core.execution.sequence import Program
from ort_core.graph.nodes import Graph, Node
from ort_core.partitioning.plan import CompiledPartition
from ort_core.plugins.records import Context
from ort_core.plugins.started import StartedProvider

OP_TYPE, DOMAIN = "EPContext", "com.microsoft"


def named(
    partitions: Sequence[CompiledPartition], prefix: str = ""
) -> dict[str, CompiledPartition]:
    """One provider's partitions, by the names that they have in its context."""
    return {
        getattr(part.program, "context_name", None) or f"{prefix}{part.provider.name}_{index}": part
        for index, part in enumerate(partitions)
    }


def stand_in(name: str, graph: Graph, **attributes: int | str | bytes) -> Node:
    """The EPContext node that takes the place of a partition."""
    attributes = {"partition_name": name, **attributes}
    return Node(OP_TYPE, graph.inputs, graph.outputs, attributes, name, DOMAIN)


def load_context(
    provider: StartedProvider, context: Context, nodes: Mapping[str, Node]
) -> dict[str, Program | Graph]:
    """What the context holds for those of `nodes` that it knows."""
    try:
        found = provider.hooks.ort_load_context(
            provider=provider.state, context=context, nodes=nodes
        )
    except (*SESSION_ERRORS, MemoryError):
        raise
    except Exception as error:
        raise InvalidGraph(f"{provider.name} cannot read its context: {error}") from error
    if found is None:
        raise InvalidGraph(f"it has a context for {provider.name}, which does not load contexts")
    return {name: loaded for name, loaded in found.items() if name in nodes}

"""`explain()`, in the form in which onnxruntime tells where nodes run."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from ort_core.partitioning.explanation import Explanation


@dataclass(frozen=True)
class OrtEpAssignedNode:
    name: str
    domain: str
    op_type: str


@dataclass(frozen=True)
class OrtEpAssignedSubgraph:
    ep_name: str
    _nodes: tuple[OrtEpAssignedNode, ...]

    def get_nodes(self) -> list[OrtEpAssignedNode]:
        return list(self._nodes)


def assigned_subgraphs(explanation: Explanation) -> list[OrtEpAssignedSubgraph]:
    """One for each partition."""
    parts = defaultdict(list)
    for node in explanation:
        if node.provider:
            assigned = OrtEpAssignedNode(node.name, node.domain, node.op_type)
            parts[node.provider, node.partition].append(assigned)
    return [OrtEpAssignedSubgraph(name, tuple(nodes)) for (name, _), nodes in parts.items()]

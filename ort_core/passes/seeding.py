"""Giving each random op that has no seed one of its own, from the session's."""

from __future__ import annotations

import zlib
from dataclasses import replace

from ort_core.graph.nodes import RANDOM_PREFIXES, Graph, Node

_EXACT_FLOATS = 2**24  # most ops take their seed as a float32


def seeded(graph: Graph, seed: str) -> Graph:
    def with_seed(node: Node) -> Node:
        attributes = {**node.attributes, **{k: seeded(g, seed) for k, g in node.bodies.items()}}
        if not node.domain and node.op_type.startswith(RANDOM_PREFIXES):
            own = zlib.crc32(ascii((seed, node.name)).encode()) % _EXACT_FLOATS
            if node.op_type != "Dropout":
                attributes.setdefault("seed", float(own))
            elif node.version >= 12:  # an older one does nothing at inference
                attributes.setdefault("seed", own)
        function = node.function and seeded(node.function, seed)
        return replace(node, attributes=attributes, function=function)

    return replace(graph, nodes=tuple(map(with_seed, graph.nodes)))

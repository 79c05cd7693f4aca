"""The pattern matcher."""

import numpy as np
import pytest

from ort_core.provider import Graph, Node, Op, Value, match

SWISH = Op("Mul", "x", Op("Sigmoid", (Op("Mul", "x", 1.702), "x"), name="gate"))


def swish(factor=None, flipped=False, other=False, shown=False):
    x, z, scaled, gate, y = map(Value, ("x", "z", "scaled", "gate", "y"))
    nodes = [Node("Mul", (Value.of(np.float32(factor)), x), (scaled,))] if factor else []
    operands = (z if other else x, gate)
    nodes += [
        Node("Sigmoid", (scaled if factor else x,), (gate,)),
        Node("Mul", operands[::-1] if flipped else operands, (y,)),
    ]
    return Graph((x, z), (y, gate) if shown else (y,), tuple(nodes))


@pytest.mark.parametrize("options", [{}, {"flipped": True}, {"factor": 1.702}])
def test_a_match_names_values_and_lists_nodes_in_order(options):
    graph = swish(**options)
    found = match(graph, SWISH, graph.outputs[0])
    assert (found["x"].name, found["gate"].name, found.nodes) == ("x", "gate", graph.nodes)


@pytest.mark.parametrize("options", [{"factor": 1.7}, {"other": True}, {"shown": True}])
def test_a_near_miss_is_no_match(options):
    graph = swish(**options)
    assert match(graph, SWISH, graph.outputs[0]) is None

"""A whole provider. Its "device" is NumPy, and runs Softmax, ReduceMean and one fusion.

pip install ./examples/provider
ort explain model.onnx --provider example
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ort_core.provider import (
    Array,
    Device,
    Graph,
    Kernel,
    Node,
    Op,
    OpRegistry,
    Unit,
    Unsupported,
    hookimpl,
    match,
)

ops = OpRegistry()


@ops.kernel("Softmax", since=13)
def softmax(x: Array, *, axis: int) -> Array:
    """A kernel takes the inputs as arrays, and the attributes that it names."""
    powers = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    return powers / powers.sum(axis, keepdims=True)


@ops.builder("ReduceMean", since=18)
def mean(node: Node, *, keepdims: int) -> Kernel:
    """A builder runs once, as the session is made. It may refuse, and explain() tells why."""
    axes = node.input(1).array.tolist()
    if axes not in ([-1], [node.input(0).rank - 1]):
        raise Unsupported(f"it averages over the last axis only, not over {axes}")
    return partial(last_axis_mean, keepdims=bool(keepdims))


def last_axis_mean(x: Array, _axes: Array, keepdims: bool) -> Array:
    return x.mean(-1, keepdims=keepdims)


@ops.kernel("MultiplyAdd", domain="example")
def multiply_add(a: Array, b: Array, c: Array) -> Array:
    return a * b + c


@hookimpl
def ort_devices() -> list[Device]:
    return [Device("NumPy", emulated=True)]


@hookimpl
def ort_op_builders() -> OpRegistry:
    return ops


@hookimpl
def ort_group_nodes(graph: Graph) -> Iterator[Unit]:
    for node in graph.nodes:
        if found := match(graph, Op("Add", Op("Mul", "a", "b"), "c"), node.output):
            inputs = found["a"], found["b"], found["c"]
            fused = Node("MultiplyAdd", inputs, node.outputs, name=node.name, domain="example")
            yield Unit(fused, found.nodes)


@hookimpl
def ort_check_unit(unit: Unit) -> str | None:
    dtype = unit.node.output.dtype
    return None if dtype == np.float32 else f"the device computes in float32, not {dtype}"

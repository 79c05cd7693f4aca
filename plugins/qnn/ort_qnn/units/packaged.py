"""Ops from the libraries that the option `op_packages` names. A node's domain is its package."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from ort_core.provider import Graph, Node, Unit, Unsupported
from ort_qnn.builders.registry import FUSED, ops
from ort_qnn.network.dtypes import device_dtype
from ort_qnn.network.emitter import Emitter
from ort_qnn.network.ops import PACKAGE_SEPARATOR, Op, Parameter, Tensor


def packaged_units(graph: Graph, op_types: Collection[str]) -> Iterator[Unit]:
    for node in graph.nodes:
        if node.domain and node.op_type in op_types:
            wrapper = replace(node, op_type="Packaged", domain=FUSED, attributes={"original": node})
            yield Unit(wrapper, (node,))


@ops.lowering("Packaged", domain=FUSED)
def packaged(g: Emitter, *operands: Tensor | None, original: Node, node: Node) -> list[Tensor]:
    parameters: dict[str, Parameter] = {}
    for name, value in original.attributes.items():
        if not isinstance(value, int | float):
            raise Unsupported(f"an op package takes single numbers, and {name!r} is none")
        parameters[name] = np.int64(value) if isinstance(value, int) else value
    pairs = zip(original.outputs, node.outputs, strict=True)
    results = [g.result(Tensor(device_dtype(y.dtype), ()), at.fixed_shape) for y, at in pairs]
    op_type = f"{original.domain}{PACKAGE_SEPARATOR}{original.op_type}"
    g.add(Op(op_type, operands, tuple(results), parameters, g.origin))
    return results

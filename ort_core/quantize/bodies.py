"""The bodies of If, Loop and Scan. Each is a model of its own, and its calls are its feeds."""

from __future__ import annotations

import random
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ort_core.context.opsets import nested
from ort_core.graph.nodes import Graph, Node
from ort_core.graph.types import TensorType, is_float
from ort_core.quantize.data import Feed
from ort_core.quantize.interpreter import Interpreter
from ort_core.quantize.observation import observed
from ort_core.quantize.op_kinds import PRODUCTS

_MOST_CALLS = 256


def quantizable_bodies(graph: Graph) -> Iterator[Graph]:
    for node in graph.nodes:
        for body in node.bodies.values() if node.is_op("If", "Loop", "Scan") else ():
            has_products = any(inner.is_op(*PRODUCTS) for inner in nested(body.nodes))
            has_tensors = all(isinstance(value.type, TensorType) for value in body.inputs)
            if has_products and has_tensors and not _ends_by_floats(node):
                yield body


def _ends_by_floats(node: Node) -> bool:
    """Whether it is a Loop that waits for a float, which once rounded might never get there."""
    if not node.is_op("Loop"):
        return False
    limit, body = node.optional_input(0), node.bodies["body"]
    if limit and limit.constant is not None and limit.constant.item() < np.iinfo(np.int32).max:
        return False
    states = dict(zip(body.inputs[1 : len(node.inputs)], body.outputs, strict=False))
    waiting, seen = [body.outputs[0]], set()
    while waiting:
        if (value := waiting.pop()) in seen or value.content is not None:
            continue
        if not value.has_dtype or is_float(value.dtype):
            return True
        seen.add(value)
        maker = body.producer(value)
        waiting += maker.reads if maker else filter(None, [states.get(value)])
    return False


def recorded_calls(
    graph: Graph, bodies: Iterable[Graph], feeds: Iterable[Feed], scratch: Path
) -> dict[Graph, list[Feed]]:
    """A fair sample of the calls that each of `bodies` gets, if it gets any."""
    counts, rng = dict.fromkeys(bodies, 0), random.Random(0)
    kept: dict[Graph, dict[int, Feed]] = {body: {} for body in counts}
    folders = {body: Path(tempfile.mkdtemp(dir=scratch)) for body in counts}

    def record(body: Graph, arrays: Sequence[Any]) -> None:
        if body in counts:
            place = counts[body] if counts[body] < _MOST_CALLS else rng.randint(0, counts[body])
            counts[body] += 1
            if place < _MOST_CALLS:
                path = folders[body] / f"{place}.npz"
                kept[body][place] = Feed.stored(feed.label, path, [*map(_finite_mask, arrays)])

    interpreter = Interpreter(on_call=record)
    for feed in feeds if counts else ():
        list(observed(graph, (), [feed], interpreter))
    return {body: list(calls.values()) for body, calls in kept.items() if calls}


def _finite_mask(array: Any) -> Any:
    return np.maximum(array, np.finfo(np.float32).min) if array.dtype == np.float32 else array

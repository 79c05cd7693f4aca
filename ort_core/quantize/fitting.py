"""Fitting the products in order, each to the inputs that the quantized ones before it give."""

from __future__ import annotations

import itertools
import math
import pickle
import statistics
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from ort_core.graph.nodes import Graph, Node
from ort_core.passes.qdq import Quantization
from ort_core.quantize.coverage import FLOAT
from ort_core.quantize.data import Feed
from ort_core.quantize.differences import output_error
from ort_core.quantize.encodings import Encodings
from ort_core.quantize.insertion import Weights, with_qdq
from ort_core.quantize.interpreter import Interpreter
from ort_core.quantize.op_kinds import has_weights
from ort_core.quantize.products import as_stored, matrices, sampled_patches
from ort_core.quantize.rounding import Moments, rounded_weights

_FEWEST_SAMPLES, _SAMPLES_FOR_EACH_WEIGHT = 8192, 16
_LARGEST_BIAS = 2**30  # which leaves room in 32 bits for its correction and for the sum


@dataclass(frozen=True, eq=False)
class Fit:
    """`error` is that of the simulated graph, on the feeds that it was fitted to."""

    weights: Mapping[Node, Weights]
    error: float


def fit(
    encodings: Encodings,
    chosen: Mapping[Node, int],
    weight_bits: int,
    feeds: Sequence[Feed],
    progress: Callable[[str], None],
    exact_activations: bool = False,
) -> Fit:
    """With `exact_activations` the weights make up only for each other, and suit any widths."""
    graph = encodings.coverage.graph
    twin = graph if exact_activations else with_qdq(encodings, chosen, {})
    twins = {node.name: node for node in twin.nodes if has_weights(node)}
    products = [node for node, bits in chosen.items() if bits < FLOAT and has_weights(node)]
    noisy = not exact_activations and 8 in chosen.values()
    fitted: dict[Node, Weights] = {}
    with tempfile.TemporaryDirectory(prefix="ort-quantize-") as folder:
        exact, rounded = (_PausedRuns(g, feeds, Path(folder)) for g in (graph, twin))
        for product in products:
            progress(f"Rounding weights, {len(fitted) + 1} of {len(products)}")
            other, weights = twins[product.name], matrices(product)
            moments = Moments(weights.reshape(*weights.shape[:2], -1), noisy)
            wanted = max(_FEWEST_SAMPLES, _SAMPLES_FOR_EACH_WEIGHT * moments.weights.shape[2])
            most = math.ceil(wanted / len(feeds))
            pairs = zip(exact.until(product), rounded.until(other), strict=True)
            for seed, ((x,), (y,)) in enumerate(pairs):
                pair = (x if x.shape == y.shape else y), y  # a shape may depend on the data
                moments.add(*(sampled_patches(product, each, most, seed) for each in pair))
            fitted[product] = _weights(product, moments, encodings, chosen[product], weight_bits)
            rounded.replace_next(fitted[product].in_float(other))
        errors = map(output_error, rounded.until(None), exact.until(None))
        return Fit(fitted, statistics.fmean(errors))


def _weights(
    product: Node, moments: Moments, encodings: Encodings, bits: int, weight_bits: int
) -> Weights:
    rules, (x, y) = encodings.rules, encodings.around(product, bits)
    bias, shape = product.input(2).array, moments.weights.shape[:2]
    multiplier = rules.smallest_multiplier.get(x.dtype.name, 0)
    room = abs(bias + moments.mean_error(np.zeros_like(moments.weights))) + abs(bias)
    least = np.maximum(room / _LARGEST_BIAS, multiplier * y.scale) / x.scale
    is_transposed = product.op_type == "ConvTranspose"
    per_channel = rules.per_channel and not (is_transposed and shape[0] > 1) and bias.size > 1
    integers, scale = rounded_weights(moments, weight_bits, per_channel, least.reshape(shape))
    bias = bias + moments.mean_error(integers * scale[..., None])
    dtype = np.dtype(np.int8 if weight_bits == 8 else ml_dtypes.int4)
    scale = scale.ravel() if per_channel else np.asarray(scale.flat[0])
    axis = int(is_transposed) if per_channel else None
    quantization = Quantization(scale, np.zeros(scale.shape, dtype), axis)
    return Weights(as_stored(product, integers.astype(np.int8)).astype(dtype), quantization, bias)


class _PausedRuns:
    """One run of a graph for each feed, all stopped at the same node. Their values wait on disk."""

    def __init__(self, graph: Graph, feeds: Sequence[Feed], folder: Path) -> None:
        self._graph, self._nodes = graph, list(graph.nodes)
        self._folder, self._numbers = Path(tempfile.mkdtemp(dir=folder)), itertools.count()
        self._files = [
            dict(zip(graph.inputs, map(self._store, feed.arrays()), strict=True)) for feed in feeds
        ]

    def replace_next(self, node: Node) -> None:
        self._nodes[0] = node

    def until(self, stop: Node | None) -> Iterator[list[Any]]:
        """Advance each run to `stop`, and yield its first input. For None, the graph's outputs."""
        count = self._nodes.index(stop) if stop else len(self._nodes)
        nodes, self._nodes = self._nodes[:count], self._nodes[count:]
        shown = [stop.input(0)] if stop else self._graph.outputs
        read = {*shown, *(value for node in nodes for value in node.reads)}
        live = {*self._graph.outputs, *(value for node in self._nodes for value in node.reads)}
        interpreter = Interpreter()
        for files in self._files:
            values = {v: pickle.loads(files[v].read_bytes()) for v in read.intersection(files)}
            interpreter.run(nodes, values, live)
            for value in files.keys() - live:
                files.pop(value).unlink()
            files |= {v: self._store(values[v]) for v in live.intersection(values) - files.keys()}
            yield [values.get(value, value.constant) for value in shown]

    def _store(self, content: Any) -> Path:
        path = self._folder / str(next(self._numbers))
        with path.open("wb") as file:
            pickle.dump(content, file, protocol=5)
        return path

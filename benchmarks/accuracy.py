"""Whether every workload of the zoo agrees with onnxruntime, at every size.

A wide tolerance could hide a fault, so each node of such a model is also checked alone, fed with
onnxruntime's own intermediate values.
"""

from __future__ import annotations

import argparse
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

import ort_core
from benchmarks import zoo
from benchmarks.agreement import relative_error
from benchmarks.engines import ORACLE, open_engine
from benchmarks.oracle import plain_session

WIDE_TOLERANCE = 0.01
NODE_TOLERANCE = 1e-4
MOVED_LEVELS = 1e-3  # the share of 8-bit values that may round the other way, by one level
NODES_AT_ONCE = 150
VARIED_SEEDS = 3


def output_errors(name: str, threads: int) -> Iterator[tuple[str, float]]:
    ours, theirs = (open_engine(e, zoo.fetch(name), threads) for e in ("ort_core", ORACLE))
    cases: list[tuple[zoo.Size, int]] = [("small", 0), ("large", 0)]
    cases += [("varied", seed) for seed in range(VARIED_SEEDS) if name in zoo.VARIED]
    for size, seed in cases:
        feeds = zoo.feeds(name, size, seed)
        pairs = zip(ours(feeds), theirs(feeds), strict=True)
        yield size, max(relative_error(*pair) for pair in pairs)


def run_unoptimized(model: onnx.ModelProto, feeds: zoo.Feeds) -> list[Any]:
    return plain_session(model.SerializeToString()).run(None, feeds)


def names_read(node: onnx.NodeProto) -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from names_read(inner)


class CutModel:
    """A model that is cut at its values, with onnxruntime's result for each.

    Constants are not cut, nor is the inside of a quantized unit, so that those run as they would.
    """

    def __init__(self, path: Path, feeds: zoo.Feeds) -> None:
        self._model = onnx.load(path)
        graph = self._model.graph
        readers = defaultdict(set)
        for node in graph.node:
            for name in names_read(node):
                readers[name].add(node.op_type)
        varying, cuts = set(feeds), []
        for node in graph.node:
            if not varying.isdisjoint(names_read(node)):
                varying.update(outputs := list(filter(None, node.output)))
                if node.op_type != "DequantizeLinear":
                    cuts += [name for name in outputs if readers[name] != {"QuantizeLinear"}]
        graph.ClearField("output")
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in cuts)
        found = zip(cuts, run_unoptimized(self._model, feeds), strict=True)
        self._values = feeds | {name: x for name, x in found if isinstance(x, np.ndarray)}
        self._weights = {tensor.name: tensor for tensor in graph.initializer}
        self._writers = {name: node for node in graph.node for name in node.output if name}
        self.nodes = [
            node for node in graph.node if any(map(self._values.__contains__, node.output))
        ]

    def alone(self, nodes: Sequence[onnx.NodeProto]) -> tuple[onnx.ModelProto, zoo.Feeds]:
        """One model in which these nodes run side by side. Each output's name gains a prime."""
        model = onnx.ModelProto(ir_version=max(self._model.ir_version, 4))
        model.opset_import.extend(self._model.opset_import)
        graph, feeds, seen = model.graph, {}, {""}

        def provide(name: str) -> None:
            if name in seen:
                return
            seen.add(name)
            if (value := self._values.get(name)) is not None:
                if value.dtype == np.int64 and value.ndim < 2 and value.size <= 8:  # a shape
                    graph.initializer.append(numpy_helper.from_array(value, name))
                else:
                    code, feeds[name] = helper.np_dtype_to_tensor_dtype(value.dtype), value
                    graph.input.append(helper.make_tensor_value_info(name, code, value.shape))
            elif name in self._weights:
                graph.initializer.append(self._weights[name])
            elif name in self._writers:
                seen.update(self._writers[name].output)
                add(self._writers[name])

        def add(node: onnx.NodeProto) -> onnx.NodeProto:
            for name in names_read(node):
                provide(name)
            graph.node.append(node)
            graph.node[-1].ClearField("name")
            return graph.node[-1]

        for node in nodes:
            add(node).output[:] = [name and f"{name}'" for name in node.output]
            cuts = filter(self._values.__contains__, node.output)
            graph.output.extend(onnx.ValueInfoProto(name=f"{name}'") for name in cuts)
        return model, feeds

    def writer(self, primed: str) -> onnx.NodeProto:
        return self._writers[primed[:-1]]


def node_error(got: Any, want: Any) -> float:
    """Quantized values count as equal if few are moved, and none by more than a level."""
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return np.inf
    if want.dtype in (np.uint8, np.int8):
        moves = np.abs(got.astype(int) - want)
        if moves.max(initial=0) <= 1 and moves.sum() <= max(MOVED_LEVELS * want.size, 1):
            return 0.0
    is_same = (got == want) | ((got != got) & (want != want))
    is_kept = ~is_same | np.isfinite(want)
    return relative_error(got[is_kept], want[is_kept])


def without_accuracy_levels(model: onnx.ModelProto) -> onnx.ModelProto:
    """A MatMulNBits may compute more exactly than its level asks, so both results are right."""
    for attribute in (attribute for node in model.graph.node for attribute in node.attribute):
        if attribute.name == "accuracy_level":
            attribute.i = 0
    return model


def node_errors(name: str, size: zoo.Size) -> Iterator[tuple[float, str]]:
    cut = CutModel(zoo.fetch(name), zoo.feeds(name, size))
    for start in range(0, len(cut.nodes), NODES_AT_ONCE):
        model, feeds = cut.alone(cut.nodes[start : start + NODES_AT_ONCE])
        ours = ort_core.InferenceSession(model.SerializeToString()).run(None, feeds)
        right = (
            run_unoptimized(model, feeds),
            run_unoptimized(without_accuracy_levels(model), feeds),
        )
        for output, got, *wanted in zip(model.graph.output, ours, *right, strict=True):
            node = cut.writer(output.name)
            yield min(node_error(got, want) for want in wanted), f"{node.op_type} {node.name!r}"


def check(name: str, threads: int, node_size: zoo.Size) -> bool:
    tolerance, errors = zoo.tolerance(name), list(output_errors(name, threads))
    agrees = all(error <= tolerance for _, error in errors)
    shown = ", ".join(f"{size} {error:.1e}" for size, error in errors)
    print(f"{'ok' if agrees else 'FAIL':5}{name:20} within {tolerance:g}: {shown}", flush=True)
    if tolerance <= WIDE_TOLERANCE:
        return agrees
    ranked = sorted(node_errors(name, node_size), reverse=True)
    wrong = [entry for entry in ranked if entry[0] > NODE_TOLERANCE]
    for error, node in wrong[:10] or ranked[:1]:
        where = f"of {len(ranked)} values alone, within {NODE_TOLERANCE:g}"
        print(f"{'FAIL' if wrong else 'ok':25} {where}: {error:.1e} at {node}", flush=True)
    return agrees and not wrong


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="workloads; by default all")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--node-size", choices=["small", "large"], default="small")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in zoo.WORKLOADS]:
        parser.error(f"no such workload: {', '.join(unknown)}")
    names = arguments.names or zoo.WORKLOADS
    results = [check(name, arguments.threads, arguments.node_size) for name in names]
    print(f"{sum(results)} of {len(results)} workloads agree")
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())

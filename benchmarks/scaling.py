"""Whether start-up time and memory grow linearly with a model's nodes.

python dev.py bench scaling [KIND ...] [--nodes 10000 30000]
"""

from __future__ import annotations

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from onnx import NodeProto

from benchmarks.engines import ORACLE
from benchmarks.startup import cells, measure
from tests.models import model, node, random

WIDTH = 16
CONSTANTS = {
    "w": random(WIDTH, WIDTH) / 4,
    "b": random(WIDTH),
    "first": np.array([0]),
    "halves": np.array([2, WIDTH // 2]),
}


def chain(x: str, y: str) -> list[NodeProto]:
    """Element-wise ops alone."""
    return [node("Add", [x, "b"], f"{y}a"), node("Tanh", f"{y}a", y)]


def layers(x: str, y: str) -> list[NodeProto]:
    """Products, shape arithmetic and residuals, as in an exported transformer."""
    steps = [
        ("MatMul", f"{x} w", {}),
        ("Add", f"{y}_0 b", {}),
        ("Shape", f"{y}_1", {}),
        ("Gather", f"{y}_2 first", {}),
        ("Concat", f"{y}_3 halves", {"axis": 0}),
        ("Reshape", f"{y}_1 {y}_4", {}),
        ("Softmax", f"{y}_5", {}),
        ("Reshape", f"{y}_6 {y}_2", {}),
        ("Add", f"{y}_7 {x}", {}),
    ]
    nodes = [node(op, reads, f"{y}_{i}", **more) for i, (op, reads, more) in enumerate(steps)]
    return [*nodes, node("LayerNormalization", f"{y}_8 b", y)]


KINDS = {kind.__name__: kind for kind in (chain, layers)}
_TITLES = {"chain": "Element-wise chain", "layers": "Transformer-like layers"}


def repeated(kind: str, count: int) -> Iterator[NodeProto]:
    previous = "x"
    for number in range(count // len(KINDS[kind]("x", "y"))):
        yield from KINDS[kind](previous, previous := f"v{number}")
    yield node("Neg", previous, "y")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kinds", nargs="*", metavar="KIND", help=", ".join(KINDS))
    parser.add_argument("--nodes", nargs="+", type=int, default=[10_000, 30_000])
    args = parser.parse_args()
    print(f"| Graph | Nodes | {ORACLE}, s | Cold, s | Warm, s | Cold, peak MB | Warm, peak MB |")
    print("|---|---|---|---|---|---|---|")
    for kind in args.kinds or KINDS:
        for count in args.nodes:
            with tempfile.TemporaryDirectory() as folder:
                inputs = {"x": (np.float32, ["batch", WIDTH])}
                path = Path(folder, "model.onnx")
                path.write_bytes(model(list(repeated(kind, count)), inputs, "y", CONSTANTS))
                starts = measure(path, {"x": random(2, WIDTH)}, rounds=1)
            print(f"| {_TITLES[kind]} | {count:,} | {cells(starts, starts[1:])} |", flush=True)


if __name__ == "__main__":
    main()

"""The QNN provider beside onnxruntime's, on the same HTP library: accuracy, partitions and times.

Each engine has a process of its own, and the two take turns. Exits with 1 if a limit is missed.
`--start-up` times new processes instead, from `import` to the first result. There the dimensions
stay free, but for onnxruntime, which needs them fixed. `--tokens` has the float SmolLM2 write on
QNN and on the CPU, and exits with 1 if they differ.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from multiprocessing import get_context
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from benchmarks import zoo
from benchmarks.devices import QNN, open_session, print_starts
from benchmarks.zoo.inputs import cache_names, smollm_inputs

ENGINES = ("ort_core", "onnxruntime")
PROMPT = "The capital of France is"
ERROR_LIMITS = {"resnet50-qdq": 0.03, "minilm": 0.015}  # as a share of the output's norm
TIME_LIMITS = {"make": (1.5, 0.0), "load": (1.25, 0.010), "run": (1.05, 0.0)}  # ratio, seconds


@cache
def _free_dimensions(name: str) -> dict[str, int]:
    import onnx

    feeds, graph = zoo.feeds(name), onnx.load(zoo.model_path(name)).graph
    return {
        dim.dim_param: size
        for value in graph.input
        for dim, size in zip(value.type.tensor_type.shape.dim, feeds[value.name].shape, strict=True)
        if dim.dim_param
    }


def _session(engine: str, name: str, path: Path, config: dict[str, str]) -> Any:
    return open_session(engine, QNN, path, dimensions=_free_dimensions(name), config=config)


@cache
def _kept_session(engine: str, name: str) -> Any:
    return _session(engine, name, zoo.model_path(name), {})


def prepare(engine: str, name: str, context: Path) -> tuple[int, float]:
    """Write the context model. Returns the number of partitions, and the error against the CPU."""
    import onnx

    from benchmarks.oracle import optimized_session

    path, feeds = zoo.model_path(name), zoo.feeds(name)
    _session(engine, name, path, {"ep.context_enable": "1", "ep.context_file_path": str(context)})
    partitions = sum(node.op_type == "EPContext" for node in onnx.load(context).graph.node)
    cpu = optimized_session(path)
    pairs = zip(_kept_session(engine, name).run(None, feeds), cpu.run(None, feeds), strict=True)
    return partitions, max(float(np.linalg.norm(a - b) / np.linalg.norm(b)) for a, b in pairs)


def measure(engine: str, name: str, context: Path, task: str) -> float:
    feeds, start = zoo.feeds(name), perf_counter()
    if task == "run":
        result = _kept_session(engine, name).run(None, feeds)
    else:
        result = _session(engine, name, context if task == "load" else zoo.model_path(name), {})
    seconds = perf_counter() - start
    del result  # only now, so that freeing it is not timed
    return seconds


def compare(name: str, rounds: int, folder: Path) -> bool:
    zoo.fetch(name)
    contexts = [folder / f"{name}-{engine}.onnx" for engine in ENGINES]
    spawn = get_context("spawn")
    with ProcessPoolExecutor(1, spawn) as ours, ProcessPoolExecutor(1, spawn) as theirs:

        def both(function: Any, *more: str) -> list[Any]:
            turns = zip((ours, theirs), ENGINES, contexts, strict=True)
            return [pool.submit(function, e, name, at, *more).result() for pool, e, at in turns]

        (partitions, error), (peer_partitions, peer_error) = both(prepare)
        limit = ERROR_LIMITS.get(name, np.inf)
        holds = partitions == 1 and error <= limit
        print(f"{name}: {partitions} partition(s), error {error:.4f} (limit {limit});", end=" ")
        print(f"onnxruntime: {peer_partitions}, {peer_error:.4f}")
        for task, (ratio, allowance) in TIME_LIMITS.items():
            _, *warm = (both(measure, task) for _ in range(rounds + 1))
            mine, peer = (statistics.median(times) for times in zip(*warm, strict=True))
            is_met = mine <= peer * ratio + allowance
            holds &= is_met
            times = f"{mine * 1e3:8.1f} ms against {peer * 1e3:8.1f} ms, ratio {mine / peer:.2f}"
            print(f"  {task:5}{times}{'' if is_met else '  MISSED'}", flush=True)
    return holds


def written_by(provider: str, count: int = 3) -> list[str]:
    """The tokens with which SmolLM2 goes on."""
    import ort_core

    path, rng = zoo.model_path("smollm2-decode"), np.random.default_rng(0)
    numbers = json.loads((path.parent / "vocabulary.json").read_text("utf-8"))["model"]["vocab"]
    session = ort_core.InferenceSession(path, providers=[provider])
    ids = [numbers[word] for word in PROMPT.replace(" ", " Ġ").split()]
    feeds = smollm_inputs(rng, np.array([ids]), 0)
    for _ in range(count):
        logits, *past = session.run(None, feeds)
        ids.append(int(logits[0, -1].argmax()))
        feeds = smollm_inputs(rng, np.array([ids[-1:]]), len(ids) - 1)
        feeds.update(zip(cache_names("past_key_values"), past, strict=True))
    words = {number: word for word, number in numbers.items()}
    return [words[number].replace("Ġ", " ") for number in ids[-count:]]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(ERROR_LIMITS), help="names in the zoo")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--start-up", action="store_true", help="time cold and warm starts")
    parser.add_argument("--tokens", action="store_true", help="compare what SmolLM2 writes")
    arguments = parser.parse_args()
    if arguments.start_up:
        for name in arguments.models:
            zoo.fetch(name)
            free = {"provider": QNN}
            print_starts(name, free, {**free, "dimensions": _free_dimensions(name)})
        return 0
    os.environ["ORT_CORE_CACHE"] = "0"
    if arguments.tokens:
        zoo.fetch("smollm2-decode")
        ours, expected = written_by(QNN), written_by("CPUExecutionProvider")
        print(f"{PROMPT!r} goes on with {ours} on QNN, and with {expected} on the CPU")
        return int(ours != expected)
    with tempfile.TemporaryDirectory() as folder:
        results = [compare(name, arguments.rounds, Path(folder)) for name in arguments.models]
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())

"""The dml provider on zoo models: its agreement, its placement, and its speed beside a peer's.

    python dev.py bench dml [--check | --start-up] [--software] [NAME ...]

The peer is onnxruntime's WebGPU provider (`pip install onnxruntime-ep-webgpu`). A time is the
median of warm runs with host arrays in and out, or at "varied" the mean over shapes not seen
before. "huge" fills a large GPU. `--software` leaves it and "large" out. `--check` needs no peer.
`--start-up` times new processes instead, from `import` to the first result.
"""

from __future__ import annotations

import statistics
from functools import partial
from time import perf_counter
from typing import Any

import click
import numpy as np

from benchmarks import zoo
from benchmarks.agreement import relative_error
from benchmarks.devices import DML, open_session, print_starts
from benchmarks.oracle import optimized_session
from benchmarks.worker import timed
from ort_dml.webgpu.device import adapters

MODELS = """minilm minilm-fp16 minilm-int8 minilm-q4 minilm-fused resnet50 resnet50-qdq
    whisper-encoder smollm2-prefill smollm2-decode smollm2-q4-prefill smollm2-q4-decode ocr-detect
    ocr-read magika"""
HUGE = {"minilm": (64, 256), "minilm-fp16": (64, 256), "resnet50": (64,), "whisper-encoder": (8,)}
SECONDS = 0.4


def sizes_of(name: str, software: bool) -> list[str]:
    larger = [] if software else ["large"] + ["huge"] * (name in HUGE)
    return ["small", *larger] + ["varied"] * (name in zoo.VARIED)


def feeds_of(name: str, size: Any, seed: int = 0) -> zoo.Feeds:
    if size != "huge":
        return zoo.feeds(name, size, seed)
    workload = zoo.WORKLOADS[name]
    return workload.make_feeds(workload.model.folder, np.random.default_rng(seed), *HUGE[name])


def seconds(session: Any, name: str, size: str) -> float:
    run, feeds = partial(session.run, None), feeds_of(name, size)
    run(feeds)
    if size == "varied":
        return statistics.mean(timed(run, feeds_of(name, size, seed)) for seed in range(1, 7))
    times, deadline = list[float](), perf_counter() + SECONDS
    while len(times) < 3 or perf_counter() < deadline:
        times.append(timed(run, feeds))
    return statistics.median(times)


@click.command(help=__doc__)
@click.argument("names", nargs=-1)
@click.option("--check", is_flag=True, help="Only compare with onnxruntime's CPU provider.")
@click.option("--start-up", is_flag=True, help="Time cold and warm starts.")
@click.option("--software", is_flag=True, help="Allow a software adapter.")
def main(names: tuple[str, ...], check: bool, start_up: bool, software: bool) -> None:
    print("Adapters:", "; ".join(f"{adapter.name} ({adapter.driver})" for adapter in adapters()))
    agrees, ratios = True, []
    for name in names or MODELS.split():
        path = zoo.fetch(name)
        if start_up:
            arguments = {"provider": DML, "software": software}
            print_starts(name, arguments, arguments)
            continue
        ours, oracle = open_session("ort_core", DML, path, software), optimized_session(path)
        peer = None if check else open_session("onnxruntime", DML, path, software)
        for size in sizes_of(name, software):
            feeds = feeds_of(name, size)
            error = relative_error(ours.run(None, feeds)[0], oracle.run(None, feeds)[0])
            agrees &= error <= zoo.tolerance(name)
            line = f"{name:19}{size:7} error {error:.1e} of {zoo.tolerance(name):.0e}"
            if peer:
                our_time, peer_time = (seconds(session, name, size) for session in (ours, peer))
                ratios.append(peer_time / our_time)
                line += f"; {our_time * 1e3:.4g} ms, peer {peer_time * 1e3:.4g}: {ratios[-1]:.2f}x"
            print(line, flush=True)
    if ratios:
        print(f"geometric mean {statistics.geometric_mean(ratios):.2f}x, worst {min(ratios):.2f}x")
    if not agrees:
        raise click.ClickException("a model's outputs are out of tolerance")


if __name__ == "__main__":
    main()

"""The dml provider on zoo models: its agreement, its placement, and its speed beside a peer's.

    python dev.py bench dml [--check | --start-up] [--software] [NAME ...]

The peer is onnxruntime's WebGPU provider (`pip install onnxruntime-ep-webgpu`). Runs alternate
between the two, and each time is the median of warm runs. `--check` needs no peer.
`--start-up` times new processes instead, from `import` to the first result.
"""

from __future__ import annotations

import statistics
from collections.abc import Callable
from time import perf_counter
from typing import Any

import click

from benchmarks import zoo
from benchmarks.agreement import relative_error
from benchmarks.devices import DML, open_session, print_starts
from benchmarks.oracle import optimized_session
from ort_dml.webgpu.device import adapters

MODELS = ("resnet50", "resnet50-qdq", "minilm", "ocr-detect")


def timed(run: Callable[..., Any], feeds: zoo.Feeds) -> float:
    start = perf_counter()
    run(None, feeds)
    return perf_counter() - start


@click.command(help=__doc__)
@click.argument("names", nargs=-1)
@click.option("--check", is_flag=True, help="Only compare with onnxruntime's CPU provider.")
@click.option("--start-up", is_flag=True, help="Time cold and warm starts.")
@click.option("--software", is_flag=True, help="Allow a software adapter.")
@click.option("--size", type=click.Choice(["small", "large"]), default="small")
@click.option("--runs", default=7, help="Timed runs of each engine.")
def main(
    names: tuple[str, ...], check: bool, start_up: bool, software: bool, size: zoo.Size, runs: int
) -> None:
    print("Adapters:", "; ".join(f"{adapter.name} ({adapter.driver})" for adapter in adapters()))
    agrees = True
    for name in names or MODELS:
        path = zoo.fetch(name)
        if start_up:
            arguments = {"provider": DML, "software": software}
            print_starts(name, arguments, arguments)
            continue
        feeds, ours = zoo.feeds(name, size), open_session("ort_core", DML, path, software)
        first = timed(ours.run, feeds)
        oracle = optimized_session(path)
        error = max(map(relative_error, ours.run(None, feeds), oracle.run(None, feeds)))
        del oracle
        agrees &= error <= zoo.tolerance(name)
        on_device = ours.explain().counts()[DML]
        line = f"{name:14} error {error:.1e} of {zoo.tolerance(name):.0e}; "
        line += f"{on_device} nodes on the device; first run {first:.1f} s"
        if not check:
            peer = open_session("onnxruntime", DML, path, software)
            line += f" (peer {timed(peer.run, feeds):.1f} s)"
            rounds = [(timed(ours.run, feeds), timed(peer.run, feeds)) for _ in range(runs + 1)]
            our_time, peer_time = map(statistics.median, zip(*rounds[1:], strict=True))
            line += f"; {our_time * 1e3:.1f} ms, peer {peer_time * 1e3:.1f} ms"
            line += f": {peer_time / our_time:.2f}x"
        print(line, flush=True)
    if not agrees:
        raise click.ClickException("a model's outputs are out of tolerance")


if __name__ == "__main__":
    main()

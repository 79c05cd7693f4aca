"""The dml provider on zoo models: its agreement, its placement, and its speed beside a peer's.

    python dev.py bench dml [--check] [--software] [NAME ...]

The peer is onnxruntime's WebGPU provider (`pip install onnxruntime-ep-webgpu`). Runs alternate
between the two, and each time is the median of warm runs. `--check` needs no peer.
"""

from __future__ import annotations

import os
import statistics
from collections.abc import Callable
from time import perf_counter
from typing import Any

import click
import onnxruntime

import ort_core
from benchmarks import zoo
from benchmarks.agreement import relative_error
from ort_dml.webgpu.device import adapters

MODELS = ("resnet50", "resnet50-qdq", "minilm", "ocr-detect")
PROVIDER = "DmlExecutionProvider"


def our_session(name: str, software: bool) -> ort_core.InferenceSession:
    """With fallback off, so that it fails unless the provider takes the whole model."""
    options = ort_core.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    chosen = {"backend": "webgpu", "allow_software_adapter": str(int(software))}
    return ort_core.InferenceSession(zoo.fetch(name), options, [(PROVIDER, chosen)])


def peer_devices(software: bool) -> list[Any]:
    if software:
        os.environ["ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"] = "1"
    import onnxruntime_ep_webgpu as plugin

    onnxruntime.register_execution_provider_library("webgpu", plugin.get_library_path())
    return [d for d in onnxruntime.get_ep_devices() if d.ep_name == plugin.get_ep_name()][:1]


def peer_session(name: str, devices: list[Any]) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_provider_for_devices(devices, {})
    return onnxruntime.InferenceSession(zoo.fetch(name), options, enable_fallback=False)


def timed(run: Callable[..., Any], feeds: zoo.Feeds) -> float:
    start = perf_counter()
    run(None, feeds)
    return perf_counter() - start


@click.command(help=__doc__)
@click.argument("names", nargs=-1)
@click.option("--check", is_flag=True, help="Only compare with onnxruntime's CPU provider.")
@click.option("--software", is_flag=True, help="Allow a software adapter.")
@click.option("--size", type=click.Choice(["small", "large"]), default="small")
@click.option("--runs", default=7, help="Timed runs of each engine.")
def main(names: tuple[str, ...], check: bool, software: bool, size: zoo.Size, runs: int) -> None:
    print("Adapters:", "; ".join(f"{adapter.name} ({adapter.driver})" for adapter in adapters()))
    devices, agrees = [] if check else peer_devices(software), True
    for name in names or MODELS:
        feeds, ours = zoo.feeds(name, size), our_session(name, software)
        first = timed(ours.run, feeds)
        oracle = onnxruntime.InferenceSession(zoo.fetch(name), providers=["CPUExecutionProvider"])
        error = max(map(relative_error, ours.run(None, feeds), oracle.run(None, feeds)))
        del oracle
        agrees &= error <= zoo.tolerance(name)
        on_host = sum("host" in node.note for node in ours.explain())
        on_device = ours.explain().counts()[PROVIDER] - on_host
        line = f"{name:14} error {error:.1e} of {zoo.tolerance(name):.0e}; "
        line += (
            f"{on_device} nodes on the device, {on_host} shape arithmetic; first run {first:.1f} s"
        )
        if not check:
            peer = peer_session(name, devices)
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

"""Opening a model in this runtime or in a peer, with the same threads and precision."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks import zoo
from benchmarks.peer_options import session_options

ORACLE = "onnxruntime"
PEERS = (ORACLE, "openvino")

Run = Callable[[zoo.Feeds], list[Any]]


def open_engine(engine: str, path: Path, threads: int) -> Run:
    module = importlib.import_module(engine)
    if engine == "openvino":
        config = {
            "INFERENCE_PRECISION_HINT": "f32",  # its default is bfloat16 where the CPU has it
            "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,
            "INFERENCE_NUM_THREADS": threads,
        }
        request = module.Core().compile_model(str(path), "CPU", config).create_infer_request()
        return lambda feeds: list(request.infer(feeds, share_inputs=True).to_tuple())
    options = session_options(module)
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = module.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
    return lambda feeds: session.run(None, feeds)


def peak_megabytes() -> float:
    if sys.platform == "linux":  # ru_maxrss would include the parent's peak
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
    if sys.platform == "win32":
        import psutil

        return psutil.Process().memory_info().peak_wset / 2**20
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20

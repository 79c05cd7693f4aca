"""Sessions on the dml and qnn providers, here or in onnxruntime. Each engine is imported late.

As a program, this is a new process that times one from its import to its first result.
"""

from __future__ import annotations

import importlib
import json
import os
import pickle
import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from time import perf_counter
from typing import Any

from benchmarks import startup, zoo
from benchmarks.engines import ORACLE, peak_megabytes

DML, QNN = "DmlExecutionProvider", "QNNExecutionProvider"


def open_session(
    engine: str,
    provider: str,
    path: Path,
    software: bool = False,
    dimensions: Mapping[str, int] | None = None,
    config: Mapping[str, str] | None = None,
) -> Any:
    """With fallback off, but for dml's peer, onnxruntime's WebGPU provider, which needs it."""
    module = importlib.import_module(engine)
    options = module.SessionOptions()
    options.log_severity_level = 3
    entries = {"session.disable_cpu_ep_fallback": "1"}
    if (engine, provider) == (ORACLE, DML):
        entries = {"session.intra_op.allow_spinning": "0"}
    for entry in {**entries, **(config or {})}.items():
        options.add_session_config_entry(*entry)
    for override in (dimensions or {}).items():
        options.add_free_dimension_override_by_name(*override)
    if engine == ORACLE:
        options.add_provider_for_devices(*_peer(provider, software))
        return module.InferenceSession(str(path), options, enable_fallback=False)
    webgpu = {"backend": "webgpu", "allow_software_adapter": str(int(software))}
    chosen = webgpu if provider == DML else {"soc_model": "60"}
    return module.InferenceSession(path, options, [(provider, chosen)])


@cache
def _peer(provider: str, software: bool) -> tuple[list[Any], dict[str, str]]:
    """onnxruntime's device, and its options."""
    import onnxruntime

    onnxruntime.set_default_logger_severity(3)
    if provider == QNN:
        import onnxruntime_qnn as plugin

        name, options = QNN, {"backend_path": plugin.get_qnn_htp_path(), "soc_model": "60"}
    else:
        if software:
            os.environ["ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"] = "1"
        import onnxruntime_ep_webgpu as plugin

        name, options = plugin.get_ep_name(), {}
    onnxruntime.register_execution_provider_library(name, plugin.get_library_path())
    return [d for d in onnxruntime.get_ep_devices() if d.ep_name == name][:1], options


def print_starts(name: str, ours: Mapping[str, Any], peers: Mapping[str, Any]) -> None:
    """`ours` and `peers` are arguments of `open_session`."""
    arguments = json.dumps({startup.SUBJECT: ours, ORACLE: peers})
    model, child = zoo.model_path(name), ("benchmarks.devices", arguments)
    peer, cold, warm = startup.measure(model, zoo.feeds(name), 3, child)
    print(f"{name:14} to the first result: peer{peer}; cold{cold}; warm{warm}", end="")
    print(", and it imported onnx" * warm.imported_onnx, flush=True)


if __name__ == "__main__":
    engine, model, feeds_file, arguments = sys.argv[1:]
    feeds, start = pickle.loads(Path(feeds_file).read_bytes()), perf_counter()
    session = open_session(engine, path=Path(model), **json.loads(arguments)[engine])
    session.run(None, feeds)
    print(json.dumps([perf_counter() - start, peak_megabytes(), "onnx" in sys.modules]))

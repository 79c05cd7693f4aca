"""List the zoo's workloads, fetch their models, or check that onnxruntime runs them."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable

import numpy as np

from benchmarks.zoo import WORKLOADS, feeds, fetch, model_path


def _list(name: str) -> str:
    workload = WORKLOADS[name]
    if model_path(name).exists():
        return f"{workload.about} (fetched)"
    needs = ", ".join(workload.model.needs)
    return f"{workload.about} (needs {needs})" if needs else workload.about


def _check(name: str) -> str:
    import onnxruntime

    runner = onnxruntime.InferenceSession(model_path(name), providers=["CPUExecutionProvider"])
    shapes = []
    for size in ("small", "large"):
        outputs = runner.run(None, feeds(name, size))
        for output, again in zip(outputs, runner.run(None, feeds(name, size)), strict=True):
            np.testing.assert_equal(output, again)
            if isinstance(output, np.ndarray) and not np.isfinite(output).all():
                raise ValueError(f"the {size} output is not finite")
        shapes.append(f"{size} {np.shape(outputs[0])}")
    return ", ".join(shapes)


def main() -> int:
    commands: dict[str, Callable[[str], object]] = {"list": _list, "fetch": fetch, "check": _check}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=commands)
    parser.add_argument("names", nargs="*", metavar="NAME")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in WORKLOADS]:
        parser.error(f"no such workload: {', '.join(unknown)}")

    failed = False
    for name in args.names or WORKLOADS:
        try:
            result = commands[args.command](name)
        except Exception as error:  # report it and go on to the next workload
            failed, result = True, f"FAILED: {type(error).__name__}: {error}"
        print(f"{name:20} {result}", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())

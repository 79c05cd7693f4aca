"""Check that zoo models agree with this Linux machine, under wine and under QEMU.

    python dev.py platforms [NAME ...] [--on PLATFORM ...]

Each start is a new process with two threads, and the first has an empty cache. The native outputs
are compared with onnxruntime's, and the others with them. Warm outputs must equal cold ones. The
warm time is the median from `import` to the first result. The platforms are the rigs in `.ci`.
"""

from __future__ import annotations

import argparse
import os
import pickle
import platform
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks import zoo
from benchmarks.agreement import relative_error
from benchmarks.engines import ORACLE, open_engine
from benchmarks.platform_start import Start

ROOT = Path(__file__).parents[1]
MODELS = ["minilm", "minilm-int8", "resnet50", "silero", "smollm2-q4-decode"]


@dataclass(frozen=True)
class Platform:
    python: Path
    target: str = ""
    environment: dict[str, str] = field(default_factory=dict)


NATIVE = Platform(Path(sys.executable))
PLATFORMS = {
    "wine": Platform(ROOT / ".ci/wine"),
    "arm64-dot": Platform(ROOT / ".ci/arm64", "neon-dot", {"QEMU_CPU": "neoverse-n1"}),
    "arm64": Platform(ROOT / ".ci/arm64", "neon", {"QEMU_CPU": "cortex-a72"}),
}
if platform.machine() != "x86_64":
    del PLATFORMS["wine"]


def run_starts(where: Platform, name: str, warm_count: int) -> list[Start]:
    with tempfile.TemporaryDirectory() as scratch:
        feeds, result = Path(scratch, "feeds"), Path(scratch, "result")
        feeds.write_bytes(pickle.dumps(zoo.feeds(name)))
        environment = os.environ | where.environment
        environment.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
        command = where.python, "-m", "benchmarks.platform_start", zoo.model_path(name)
        starts = []
        for _ in range(1 + warm_count):
            subprocess.run([*command, scratch], env=environment, cwd=ROOT, check=True)
            starts.append(Start(*pickle.loads(result.read_bytes())))
    return starts


def check(label: str, name: str, starts: list[Start], expected: Start) -> bool:
    """Prints a row, and returns whether it shows no fault."""
    cold, *warm = starts
    pairs = zip(cold.outputs, expected.outputs, strict=True)
    error = max(relative_error(*pair) for pair in pairs)
    drift = (max(map(relative_error, start.outputs, cold.outputs)) for start in warm)
    faults = {
        "other outputs": error > zoo.tolerance(name),
        "other outputs when warm": any(drift),
        "compiled when warm": any(start.compiled for start in warm),
        "no generated code": not cold.tiers["generated"],
        "other tiers": any(start.tiers != expected.tiers for start in starts),
        "another target": any(start.target != expected.target for start in starts),
        "other threads": any(start.threaded != expected.threaded for start in starts),
    }
    print(
        f"{name:19}{label:11}{cold.target:13}{1 + cold.threaded:7}{cold.tiers['generated']:11}"
        f"{cold.tiers['array tier']:7}{error:9.1g}{cold.seconds:8.1f}"
        f"{statistics.median(start.seconds for start in warm):8.2f}"
        f"{'yes' if warm[-1].hashed else 'no':>8}  {', '.join(filter(faults.get, faults))}",
        flush=True,
    )
    return not any(faults.values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", default=MODELS)
    parser.add_argument("--on", nargs="*", choices=PLATFORMS, default=PLATFORMS)
    parser.add_argument("--rounds", type=int, default=2, help="of warm starts")
    args = parser.parse_args()
    print(f"{'':30}{'target':13}threads  generated  array    error  cold s  warm s  hashes  faults")
    passed = True
    for name in args.names:
        outputs = open_engine(ORACLE, zoo.fetch(name), 1)(zoo.feeds(name))
        native = run_starts(NATIVE, name, args.rounds)
        passed &= check("native", name, native, native[0]._replace(outputs=outputs))
        for label in args.on:
            where = PLATFORMS[label]
            expected = native[0]._replace(target=where.target or native[0].target)
            passed &= check(label, name, run_starts(where, name, args.rounds), expected)
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())

"""A start from a prepared cache, as in a container, beside a normal warm start.

    python dev.py bench prepared_start [NAME ...] [--rounds N]

The cache and the model are copied once prepared, so every inode and time is new. The start from
them has one core, cannot write the cache, and is another user's if this runs as root: that user
must be able to read the project. The two starts take turns, and a figure is the median time from
`import` to the first result. For Linux.
"""

from __future__ import annotations

import argparse
import json
import os
import pickle
import shutil
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import zoo
from benchmarks.startup import SUBJECT, Start

GOAL = 1.2
_NOBODY = 65534


def _python_for_all(scratch: Path) -> dict[str, str]:
    """The variables for a copy of Python's library, if that lies in a private folder.

    Otherwise the other user would silently get the system's Python, whose speed differs.
    """
    home, copy = Path(sys.base_prefix), scratch / "python"
    if all(folder.stat().st_mode & stat.S_IXOTH for folder in (home, *home.parents)):
        return {}
    unused = shutil.ignore_patterns("test", "site-packages", "*.a", "*.opt-?.pyc")
    shutil.copytree(home / "lib", copy / "lib", symlinks=True, ignore=unused)
    return {"PYTHONHOME": str(copy), "LD_LIBRARY_PATH": str(copy / "lib")}


def measure(name: str, rounds: int, scratch: Path) -> tuple[Start, Start]:
    scratch.chmod(0o755)
    model, image = zoo.model_path(name), scratch / "image"
    (feeds := scratch / "feeds").write_bytes(pickle.dumps(zoo.feeds(name)))
    variables = os.environ | _python_for_all(scratch) | {"ORT_CORE_CACHE": "1"}
    variables.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode

    def run(cache: Path, *command: object, **how: object) -> bytes:
        environment = variables | {"ORT_CORE_CACHE_DIR": str(cache)}
        words = [sys.executable, "-m", *map(str, command)]
        return subprocess.check_output(words, env=environment, **how)

    def start(cache: Path, model: Path, **how: object) -> Start:
        printed = run(cache, "benchmarks.first_result", SUBJECT, model, feeds, 0, **how)
        return Start(*json.loads(printed))

    def as_deployed() -> None:
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        if os.geteuid() == 0:
            os.setuid(_NOBODY)

    run(scratch / "built", SUBJECT, "cache", "prepare", model)
    shutil.copytree(model.parent, image, copy_function=shutil.copy)
    shutil.copytree(scratch / "built", image / "cache", copy_function=shutil.copy)
    (image / "cache").chmod(0o555)
    start(scratch / "own", model)
    os.sync()
    deployed = image / "cache", image / model.name
    pairs = [
        (start(scratch / "own", model), start(*deployed, preexec_fn=as_deployed))
        for _ in range(rounds)
    ]
    warm, prepared = map(Start.median, zip(*pairs, strict=True))
    return warm, prepared


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", default=["minilm"])
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()
    for name in args.names:
        with tempfile.TemporaryDirectory() as scratch:
            warm, prepared = measure(name, args.rounds, Path(scratch))
        if prepared.imported_onnx:
            sys.exit(f"{name} was compiled again")
        print(
            f"{name}: warm {warm.seconds:.3f} s, prepared {prepared.seconds:.3f} s, "
            f"{prepared.seconds / warm.seconds:.2f} times (the goal for minilm is {GOAL})"
        )


if __name__ == "__main__":
    main()

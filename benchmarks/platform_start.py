"""A new process that runs a model on two threads, and pickles what `platforms` checks."""

import os
import pickle
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

THREADS = 2


class Start(NamedTuple):
    outputs: list[Any]
    seconds: float  # from `import` to the first result
    compiled: bool
    hashed: bool  # whether it read a large file to tell that it is unchanged
    tiers: Counter[str]
    target: str
    threaded: bool


def start(model: str, feeds: dict[str, Any]) -> Start:
    began = time.perf_counter()
    import ort_core
    from ort_core.cache import digests, entry

    sizes: list[int] = []

    def watch(module: Any, name: str) -> None:
        def watched(stream: Any, *rest: Any, **named: Any) -> Any:
            sizes.append(os.fstat(stream.fileno()).st_size)
            return original(stream, *rest, **named)

        original = getattr(module, name)
        setattr(module, name, watched)

    watch(digests, "fingerprint")
    watch(digests, "secure_digest")
    watch(entry, "is_whole")
    options = ort_core.SessionOptions(intra_op_num_threads=THREADS)
    session = ort_core.InferenceSession(model, options, ["cpu"])
    outputs = session.run(None, feeds)
    seconds, compiled = time.perf_counter() - began, "onnx" in sys.modules

    from ort_cpu.codegen.target import choose_target
    from ort_cpu.runtime.thread_pool import shared_pool

    hashed = max(sizes, default=0) >= digests.WORTH_A_NOTE
    tiers = Counter(node.note.partition(",")[0] for node in session.explain())
    threaded = THREADS - 1 not in shared_pool(THREADS, True).absent
    return Start(outputs, seconds, compiled, hashed, tiers, choose_target("").name, threaded)


if __name__ == "__main__":
    model, scratch = sys.argv[1], Path(sys.argv[2]).absolute()
    os.environ["USERPROFILE"] = str(scratch)  # on Windows, a cache must lie in it
    os.environ.update(ORT_CORE_CACHE="1", ORT_CORE_CACHE_DIR=str(scratch / "cache"))
    result = start(model, pickle.loads((scratch / "feeds").read_bytes()))
    (scratch / "result").write_bytes(pickle.dumps(tuple(result)))

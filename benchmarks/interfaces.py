"""The other ways into a session, timed in turns with onnxruntime, and `ort --help`.

python dev.py bench interfaces
"""

import statistics
import subprocess
import sys
import time
import timeit
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx.parser
import onnxruntime

import ort_core

MODEL = onnx.parser.parse_model("""
<ir_version: 10, opset_import: ["" : 21]>
example (float[n, 64] x) => (float[n, 64] y) { square = Mul(x, x)  y = Add(square, x) }
""").SerializeToString()
THREADS, RUNS_PER_THREAD = 4, 50


def ways_in(ort, rows, pool):
    """Each way's function, and the number of runs that one call of it makes."""
    session, options = ort.InferenceSession(MODEL), ort.RunOptions()
    x = np.random.default_rng(0).standard_normal((rows, 64), np.float32)
    feeds, strided = {"x": x}, {"x": x.repeat(2, axis=1)[:, ::2]}
    allocating, in_place = session.io_binding(), session.io_binding()
    for binding in allocating, in_place:
        binding.bind_cpu_input("x", x)
    allocating.bind_output("y")
    in_place.bind_ortvalue_output("y", ort.OrtValue.ortvalue_from_numpy(np.empty_like(x)))

    def through_dlpack():
        session.run_with_ort_values(["y"], {"x": ort.OrtValue.from_dlpack(x)})

    def repeat(_):
        for _ in range(RUNS_PER_THREAD):
            session.run(None, feeds)

    return {
        "run": (lambda: session.run(None, feeds), 1),
        "run with RunOptions": (lambda: session.run(None, feeds, options), 1),
        "non-contiguous input": (lambda: session.run(None, strided), 1),
        "IOBinding": (lambda: session.run_with_iobinding(allocating), 1),
        "IOBinding into a buffer": (lambda: session.run_with_iobinding(in_place), 1),
        "DLPack": (through_dlpack, 1),
        f"{THREADS} threads": (
            lambda: list(pool.map(repeat, range(THREADS))),
            THREADS * RUNS_PER_THREAD,
        ),
    }


def microseconds(call, runs):
    time.sleep(0.05)  # until the other runtime's threads have stopped spinning
    call()
    count = max(1, int(0.02 / timeit.timeit(call, number=1)))
    return timeit.timeit(call, number=count) / count / runs * 1e6


def main():
    print("| Way in | Values | onnxruntime, µs | ort-core, µs | Speed-up |\n" + "|---" * 5 + "|")
    with ThreadPoolExecutor(THREADS) as pool:
        for rows in 1, 16_384:
            both = [ways_in(ort, rows, pool) for ort in (onnxruntime, ort_core)]
            for name in both[0]:
                rounds = [[microseconds(*ways[name]) for ways in both] for _ in range(5)]
                theirs, ours = map(statistics.median, zip(*rounds, strict=True))
                print(
                    f"| {name} | {rows * 64:,} | {theirs:.1f} | {ours:.1f} | {theirs / ours:.2f} |"
                )
    command = [sys.executable, "-m", "ort_core", "--help"]
    times = timeit.repeat(lambda: subprocess.check_output(command), number=1, repeat=5)
    print(f"\n`ort --help` takes {statistics.median(times):.3f} s.")


if __name__ == "__main__":
    main()

"""Each op alone through `run()`, beside onnxruntime, at a small and a large size.

python dev.py bench ops [--free] [--size large] [--threads 2] [--array-tier] [PATTERN]
"""

import argparse
import os
import re
import statistics

from onnxruntime.capi._pybind_state import get_all_opkernel_def

from benchmarks.op_cases import CASES, LARGE, MICROSOFT, ML, RANDOM, SMALL
from benchmarks.timing import side_by_side
from ort_core.passes.decompositions import decompositions
from ort_cpu.array.builders import ops

SIZES = {"small": SMALL, "large": LARGE}
TOLERANCE = 2e-3  # float16 and requantized results are rounded in different places


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for names")
    parser.add_argument("--size", choices=SIZES, action="append")
    parser.add_argument("--free", action="store_true", help="leave the first axis of inputs free")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--array-tier", action="store_true", help="generate no code (codegen=0)")
    arguments = parser.parse_args()
    options = {"codegen": 0} if arguments.array_tier else {}
    ratios = {size: {} for size in arguments.size or SIZES}
    wrong = []
    print("| Case |", *(f"{size}: onnxruntime, µs | ort-core, µs | speed-up |" for size in ratios))
    print("|---" * (1 + 3 * len(ratios)) + "|")
    for name in filter(re.compile(arguments.pattern).search, CASES):
        cells = []
        for size, column in ratios.items():
            source, feeds = CASES[name](SIZES[size]).model(arguments.free)
            theirs, ours, error = side_by_side(source, feeds, arguments.threads, options)
            if error > TOLERANCE and not name.startswith(RANDOM):
                wrong.append(f"{name}, {size}: outputs differ by {error:.2g}")
            column[name] = theirs / ours
            cells.append(f"{theirs * 1e6:.1f} | {ours * 1e6:.1f} | {theirs / ours:.2f} |")
        print(f"| {name} |", *cells, flush=True)
    for size, column in ratios.items():
        slow = [f"{n} {column[n]:.2f}" for n in sorted(column, key=column.get) if column[n] < 0.5]
        mean = statistics.geometric_mean(column.values())
        print(f"\n{size}: geometric mean {mean:.2f} of {len(column)} cases.", end=" ")
        print("Below 0.5:", ", ".join(slow) or "none")
    everything = (ratio for column in ratios.values() for ratio in column.values())
    print(f"\nAll: geometric mean {statistics.geometric_mean(everything):.2f}")
    print("Not timed:", ", ".join(_not_timed()))
    raise SystemExit("\n".join(wrong) or None)


def _not_timed():
    kernels = {(kernel.domain, kernel.op_name) for kernel in get_all_opkernel_def()}
    theirs = {op_type for domain, op_type in kernels if domain in ("", ML)}
    shared = kernels & {*decompositions.entries, *ops.entries}
    theirs |= {f"{domain}.{op_type}" for domain, op_type in shared if domain == MICROSOFT}
    return sorted(theirs - {name.split()[0] for name in CASES})


if __name__ == "__main__":
    main()

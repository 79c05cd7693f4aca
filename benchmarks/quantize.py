"""DequantizeLinear and QuantizeLinear from 10 thousand to 100 million values, beside onnxruntime.

python dev.py bench quantize [--most 10000000] [PATTERN]
"""

import argparse
import os
import re
import statistics

import numpy as np

import ort_core
from benchmarks.timing import side_by_side, timed
from tests.models import one_op, random

SHAPES = [(100, 96), (100, 992), (1000, 992), (10_000, 992), (10_000, 9984)]  # whole blocks
BLOCK = 32
FORMS = {  # the shape of the parameters, and the attributes
    "per tensor": lambda rows, columns: ((), {}),
    "per row": lambda rows, columns: ((rows,), {"axis": 0}),
    "per column": lambda rows, columns: ((columns,), {"axis": 1}),
    "blocked": lambda rows, columns: ((rows, columns // BLOCK), {"block_size": BLOCK}),
}
CASES = [
    (op_type, dtype, form)
    for op_type in ("DequantizeLinear", "QuantizeLinear")
    for form in FORMS
    for dtype in ("uint8", "int8")[: 2 if form == "per tensor" else 1]
]


def example(op_type, dtype, form, shape):
    parameters, attributes = FORMS[form](*shape)
    x = np.resize(random(100_003, dtype=dtype if op_type.startswith("De") else "f4"), shape)
    scale = np.resize(0.01 + abs(random(1009)) / 50, parameters)
    zero_point = np.resize(random(1009, dtype=dtype) // 2, parameters)
    return one_op(op_type, x, scale, zero_point, constant=(1, 2), **attributes)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for cases")
    parser.add_argument("--most", type=int, default=10**8, help="values in the largest tensor")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    arguments = parser.parse_args()
    print("| Case | Values | onnxruntime, µs | ort-core, µs | Speed-up |", end=" ")
    print("Gain over one thread: server | client |\n" + "|---" * 7 + "|")
    means = {}
    for case in CASES:
        if not re.search(arguments.pattern, name := ", ".join(case)):
            continue
        ratios = []
        for shape in (shape for shape in SHAPES if np.prod(shape) <= arguments.most):
            source, feeds = example(*case, shape)
            theirs, server, error = side_by_side(source, feeds, arguments.threads)
            if error > 1e-6:
                raise SystemExit(f"{name}, {shape}: outputs differ by {error:.2g}")
            client = timed(ort_core, source, feeds, arguments.threads, "client")[0]
            alone = timed(ort_core, source, feeds, 1)[0]
            ratios.append(theirs / server)
            print(
                f"| {name} | {np.prod(shape):,} | {theirs * 1e6:,.1f} | {server * 1e6:,.1f} |",
                f"{theirs / server:.2f} | {alone / server:.2f} | {alone / client:.2f} |",
                flush=True,
            )
        means[name] = statistics.geometric_mean(ratios), min(ratios)
    print()
    for name, (mean, least) in means.items():
        print(f"{name}: geometric mean {mean:.2f}, least {least:.2f}")


if __name__ == "__main__":
    main()

"""How near each product's inner loop comes to the peak of CPUs that are not at hand, by llvm-mca.

The figures are modelled: everything is in the first-level cache, and LLVM's tables are trusted.
It needs llvm-mca 19 or later, which `LLVM_MCA` may name.
"""

from __future__ import annotations

import os
import re
import statistics
import subprocess
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ort_core.provider.qdq import block_weights
from ort_cpu.arithmetic.choice import choose_arithmetic
from ort_cpu.codegen.jit import assembly
from ort_cpu.codegen.target import TARGETS, Target
from ort_cpu.kernels.arithmetic import Operands
from ort_cpu.kernels.tile import Tile

CORES = {
    "skylake": "avx2",
    "alderlake": "avx2-vnni",
    "sapphirerapids": "avx512-vnni",
    "znver3": "avx2",
    "neoverse-n1": "neon-dot",
    "neoverse-v2": "neon-i8mm",
    "oryon-1": "neon-i8mm",
    "apple-m1": "neon-dot",
}
MULTIPLIES = re.compile(r"vfmadd|vpdpbusd|vpmaddubsw|fmla|sdot|usmmla")
_ROUNDS, _SIZE = 100, 256


def products(target: Target) -> Iterator[tuple[str, Operands]]:
    values = np.random.default_rng(0).standard_normal((1, _SIZE, _SIZE), np.float32)
    yield "float32", Operands.of(target, values)
    yield "int8", Operands.of(target, (values * 19).astype(np.int8))
    if target.architecture == "aarch64":
        yield "float32, 192 columns", Operands.of(target, values[:, :192])
        yield "int8, 192 columns", Operands.of(target, (values[:, :192] * 19).astype(np.int8))
    levels, scales = np.zeros((_SIZE, _SIZE // 32, 16), np.uint8), values[0, :, : _SIZE // 32]
    blocks = block_weights(levels, scales, None, K=_SIZE, N=_SIZE, block_size=32)
    yield "int8 by 4 bits", Operands(target, _SIZE, np.dtype(np.uint8), blocks=[blocks])


def inner_loop(text: str) -> list[str]:
    """The loop of one basic block that multiplies most."""
    loops = re.findall(r"^(\.LBB\w+):[^\n]*\n((?:\t[^\n]*\n)*?)\t\S+\t[^\n]*\1\n", text, re.M)
    return max((body.splitlines() for _, body in loops), key=lambda body: len(multiplies(body)))


def multiplies(lines: list[str]) -> list[str]:
    """The lines with the most frequent of those instructions."""
    name = statistics.mode(MULTIPLIES.findall(" ".join(lines)) or ["none"])
    return [line for line in lines if name in line]


def modelled(lines: list[str], target: Target, core: str) -> str:
    """The report, which is empty if the core's table has none of the instructions."""
    features = ",".join(f"+{feature}" for feature in target.features)
    command = [os.environ.get("LLVM_MCA", "llvm-mca"), f"-mtriple={target.architecture}"]
    command += [f"-mcpu={core}", f"-mattr={features}", f"-iterations={_ROUNDS}"]
    command += ["-skip-unsupported-instructions=lack-sched"]  # some tables lack prefetches
    return subprocess.run(command, input="\n".join(lines), text=True, capture_output=True).stdout


def share_of_peak(loop: list[str], target: Target, core: str) -> str:
    """The peak is the throughput of the loop's multiplying instruction, on registers."""
    own = multiplies(loop)
    alone = modelled([min(own, key=len)] * 24, target, core)
    if not (peak := re.search(r"Block RThroughput: +([\d.]+)", alone)):
        return "not in LLVM's table"
    (cycles,) = re.findall(r"Total Cycles: +(\d+)", modelled(loop, target, core))
    return f"{float(peak[1]) / 24 * len(own) * _ROUNDS / int(cycles):.0%}"


def main() -> None:
    print(
        "| Core, modelled | Target | Product | Instruction | Share of its peak |\n"
        + "|---" * 5
        + "|"
    )
    for core, name in CORES.items():
        target = replace(next(t for t in TARGETS if t.name == name), on_windows=False)
        for product, operands in products(target):
            loop = inner_loop(assembly(Tile.of(choose_arithmetic(operands)), target))
            instruction, share = (
                MULTIPLIES.findall(multiplies(loop)[0])[0],
                share_of_peak(loop, target, core),
            )
            print(f"| {core} | {name} | {product} | {instruction} | {share} |")


if __name__ == "__main__":
    main()

"""The table and the chart of docs/performance.md, from the scoreboard's JSON file.

python dev.py bench --json all.json
python dev.py bench report all.json --chart docs/performance.svg
"""

from __future__ import annotations

import argparse
import json
import math
import statistics
from pathlib import Path

from benchmarks.engines import ORACLE, PEERS
from benchmarks.scoreboard import speedup

SUBJECT = "ort_core"
_LEFT, _PER_DOUBLING, _ROW, _TOP = 230, 100, 16, 44


def table(rows: list[dict]) -> str:
    lines = [
        "| Workload | Size | ort-core, ms | onnxruntime, ms | OpenVINO, ms "
        "| Times onnxruntime | Times the fastest peer |",
        "|---|---|--:|--:|--:|--:|--:|",
    ]
    ratios = [[speedup(row, SUBJECT, peers) for row in rows] for peers in ((ORACLE,), PEERS)]
    for row, *figures in zip(rows, *ratios, strict=True):
        times = (row["engines"][engine].get("ms") for engine in (SUBJECT, *PEERS))
        cells = [f"{ms:.3g}" if ms else "" for ms in times] + [f"{x:.2f}" for x in figures]
        lines.append(f"| {row['workload']} | {row['size']} | {' | '.join(cells)} |")
    means = " | ".join(f"**{statistics.geometric_mean(column):.2f}**" for column in ratios)
    return "\n".join([*lines, f"| **Geometric mean** | | | | | {means} |"])


def chart(rows: list[dict]) -> str:
    """A bar for each row, on a logarithmic scale that starts at onnxruntime's speed."""
    bars = sorted(((speedup(row, SUBJECT, (ORACLE,)), row) for row in rows), key=lambda b: -b[0])
    doublings, bottom = math.ceil(math.log2(bars[0][0])), _TOP + _ROW * len(bars)
    parts = [
        f'<text x="{_LEFT}" y="16" font-weight="bold">Speed, as a multiple of onnxruntime\'s</text>'
    ]
    for doubling in range(doublings + 1):
        x = _LEFT + _PER_DOUBLING * doubling
        parts.append(f'<path d="M{x} {_TOP - 4}V{bottom}" stroke="#ccc"/>')
        parts.append(f'<text x="{x}" y="{_TOP - 8}" text-anchor="middle">{2**doubling}x</text>')
    for number, (ratio, row) in enumerate(bars):
        y, length = _TOP + _ROW * number, _PER_DOUBLING * math.log2(ratio)
        label = f"{row['workload']}, {row['size']}"
        parts.append(f'<text x="{_LEFT - 30}" y="{y + 11}" text-anchor="end">{label}</text>')
        parts.append(
            f'<path d="M{_LEFT} {y + 7}h{length:.0f}" stroke="#2b6cb0" stroke-width="11"/>'
        )
        parts.append(f'<text x="{_LEFT + max(length, 0) + 4:.0f}" y="{y + 11}">{ratio:.2f}</text>')
    size = f'width="{_LEFT + _PER_DOUBLING * doublings + 40}" height="{bottom + 8}"'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="11">'
    )
    return "\n".join([head, '<rect width="100%" height="100%" fill="white"/>', *parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("results", type=Path)
    parser.add_argument("--chart", type=Path)
    args = parser.parse_args()
    rows = json.loads(args.results.read_text())
    print(table(rows))
    if args.chart:
        args.chart.write_text(chart(rows))


if __name__ == "__main__":
    main()

"""The directml back end on zoo models, through the tests' stand-in: its graphs and its agreement.

    python dev.py bench directml [--level 0x6200] [NAME ...]

The stand-in computes in NumPy, so this times nothing. Fallback is off.
"""

from __future__ import annotations

from collections import Counter

import click

import ort_core
from benchmarks import zoo
from benchmarks.agreement import relative_error
from benchmarks.oracle import optimized_session
from plugins.dml.tests.stand_in.windows import directml, standing_in

MODELS = ("minilm", "smollm2-q4-prefill", "smollm2-q4-decode")


def outputs_of(name: str, feeds: zoo.Feeds) -> list[object]:
    options = ort_core.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    return ort_core.InferenceSession(zoo.fetch(name), options, directml()).run(None, feeds)


@click.command(help=__doc__)
@click.argument("names", nargs=-1)
@click.option("--level", default="0x6400", help="The stand-in's feature level.")
@click.option("--operators", is_flag=True, help="Count the operators by kind.")
def main(names: tuple[str, ...], level: str, operators: bool) -> None:
    holds = True
    for name in names or MODELS:
        expected = optimized_session(zoo.fetch(name)).run(None, feeds := zoo.feeds(name, "small"))
        with standing_in(level=int(level, 16)) as windows:
            error = max(map(relative_error, outputs_of(name, feeds), expected))
        holds &= error <= zoo.tolerance(name) and len(windows.graphs) == 1
        line = f"{name:20} error {error:.1e} of {zoo.tolerance(name):.0e}; "
        print(f"{line}{len(windows.operators)} operators in {len(windows.graphs)} graph(s)")
        if operators:
            print(dict(Counter(operator.name for operator in windows.operators).most_common()))
    if not holds:
        raise click.ClickException("a model is out of tolerance, or is not one graph")


if __name__ == "__main__":
    main()

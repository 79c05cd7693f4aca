"""`ort bench`"""

from __future__ import annotations

import tempfile
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path

import click

from ort_core.cli.arguments import (
    SessionRecipe,
    blaming,
    describe_shapes,
    input_options,
    model_argument,
    session_options,
)
from ort_core.cli.output import Table, duration, json_option, megabytes, progress, show
from ort_core.inspection.inputs import InputRecipe
from ort_core.inspection.latency import Contender, Measurement, measure
from ort_core.inspection.steps import timed_steps
from ort_core.plugins.discovery import CPU

_PEER = "onnxruntime"


@click.command()
@model_argument
@session_options
@input_options
@click.option("--seconds", type=click.FloatRange(0), default=2.0, help="For each runtime.")
@click.option("--steps", "shown", type=click.IntRange(0), default=10, help="How many to list.")
@click.option("--peer/--no-peer", default=True, help="Also time onnxruntime, if it is installed.")
@json_option
def bench(
    model: Path, recipe: SessionRecipe, inputs: InputRecipe, seconds: float, shown: int, peer: bool
) -> None:
    """Measure the latency, memory and costliest steps of MODEL, beside onnxruntime's CPU."""
    with progress(f"Loading {model}") as now, tempfile.TemporaryDirectory() as scratch:
        session = recipe.load(model, Path(scratch, "profile"))
        try:
            feeds, generated = inputs.feeds(session)
            now("Profiling")
            with blaming(generated):
                steps = timed_steps(session, feeds, seconds / 4)
        finally:
            session.end_profiling()
        del session
        shared = recipe.threads, recipe.dims
        contenders = [Contender("ort_core", recipe.providers, recipe.config, *shared)]
        if peer and find_spec(_PEER):
            contenders.append(Contender(_PEER, [(CPU, {})], {}, *shared))
        results = measure(model, contenders, feeds, seconds, now)
    ours, *others = results
    total = sum(step.seconds for step in steps) or 1
    rows = [
        (s.name, s.op_type, s.provider, duration(s.seconds), f"{s.seconds / total:.0%}")
        for s in steps[:shown]
    ]
    show(
        {"runtimes": list(map(asdict, results)), "steps": list(map(asdict, steps[:shown]))},
        f"Inputs: {describe_shapes(feeds)}." if feeds else "",
        Table(
            ["Runtime", ">Median", ">Least", ">90%", ">Runs", ">Start-up", ">Peak memory"],
            [_row(result) for result in results if not result.error],
        ),
        *(_relation(ours, other) for other in others),
        Table(["Step", "Op", "Provider", ">Time", ">Share"], rows),
    )


def _row(result: Measurement) -> tuple[object, ...]:
    times = map(duration, (result.median, result.least, result.ninetieth))
    memory = megabytes(result.peak_bytes) if result.peak_bytes else ""
    return result.runtime, *times, result.runs, duration(result.start_up), memory


def _relation(ours: Measurement, other: Measurement) -> str:
    if other.error:
        return f"{other.runtime} cannot run it: {other.error}"
    return f"ort-core runs at {other.median / ours.median:.2f} times the speed of {other.runtime}."

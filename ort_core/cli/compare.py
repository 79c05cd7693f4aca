"""`ort compare`"""

from __future__ import annotations

from dataclasses import asdict, replace
from pathlib import Path

import click

from ort_core.cli.arguments import (
    SessionRecipe,
    blaming,
    input_options,
    model_argument,
    session_options,
)
from ort_core.cli.output import Table, json_option, progress, show
from ort_core.inspection.differences import Difference, output_differences, value_differences
from ort_core.inspection.inputs import InputRecipe
from ort_core.loading.files import FOLDER_KEY
from ort_core.plugins.discovery import CPU


@click.command()
@model_argument
@session_options
@input_options
@click.option(
    "--tolerance",
    type=click.FloatRange(0),
    default=1e-3,
    help="The error allowed, as a share of the value's norm.",
)
@json_option
def compare(model: Path, recipe: SessionRecipe, inputs: InputRecipe, tolerance: float) -> None:
    """Compare each value in MODEL with the cpu provider's, and find where they first part.

    Exits with 1 if an output of the model differs by more than the tolerance.
    """
    if recipe.providers == [(CPU, {})]:
        raise click.UsageError("name the provider to compare, with --provider")
    weights = {key: value for key, value in recipe.config.items() if key == FOLDER_KEY}
    reference = replace(recipe, providers=[], config=weights)
    with progress(f"Loading {model}") as now:
        session = recipe.load(model)
        feeds, generated = inputs.feeds(session)
        with blaming(generated):
            now("Comparing the outputs")
            outputs = output_differences(session, reference.load(model), feeds)
            now("Comparing every value")
            values = value_differences(session, recipe.load, reference.load, feeds)
    first = next((value for value in values if value.error > tolerance), None)
    agree = all(output.error <= tolerance for output in outputs)
    provider = recipe.providers[0][0]
    taken = session.explain().counts().get(provider, 0)
    show(
        {
            "agree": agree,
            "tolerance": tolerance,
            "nodes_taken": taken,
            "first_difference": first and asdict(first),
            "outputs": list(map(asdict, outputs)),
            "values": list(map(asdict, values)),
        },
        Table(
            ["Value", "Op", "Provider", ">Error", ">Largest", ""],
            [(v.value, v.op_type, v.provider or "", *_figures(v, tolerance)) for v in values],
        ),
        Table(
            ["Output", ">Error", ">Largest", ""],
            [(output.value, *_figures(output, tolerance)) for output in outputs],
        ),
        f"{provider} took {taken} of {len(session.explain())} nodes.",
        _verdict(first, agree, tolerance),
    )
    if not agree:
        raise SystemExit(1)


def _figures(difference: Difference, tolerance: float) -> tuple[str, str, str]:
    remark = difference.remark or ("differs" if difference.error > tolerance else "")
    return f"{difference.error:.1e}", f"{difference.largest:.1e}", remark


def _verdict(first: Difference | None, agree: bool, tolerance: float) -> str:
    outputs = f"The outputs {'agree within' if agree else 'differ by more than'} {tolerance:g}."
    if first:
        return (
            f"{outputs} The values first part at node {first.node!r} ({first.op_type}), "
            f"on {first.provider}, with an error of {first.error:.1e}."
        )
    if agree:
        return outputs
    return f"{outputs} No value does when each is made an output, so suspect a fusion."

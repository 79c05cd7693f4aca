"""`ort dump`"""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import click

from ort_core.cli.arguments import (
    SessionRecipe,
    blaming,
    input_options,
    model_argument,
    session_options,
)
from ort_core.cli.output import json_option, progress, show
from ort_core.errors import InvalidArgument
from ort_core.inspection.inputs import InputRecipe
from ort_core.partitioning.build_context import stage_listener


class _Stages:
    """What each provider has `offered`, and the `texts` of the stage that is wanted."""

    def __init__(self, wanted: str) -> None:
        self.wanted = wanted
        self.offered: dict[str, dict[str, None]] = defaultdict(dict)
        self.texts: list[tuple[str, str]] = []

    def __call__(self, provider: str, stage: str, render: Callable[[], str]) -> None:
        self.offered[provider][stage] = None
        if stage == self.wanted:
            self.texts.append((provider, render()))

    def lacking(self) -> dict[str, str]:
        return {
            provider: f"{provider} has no stage {self.wanted!r}: it has {', '.join(stages)}"
            for provider, stages in self.offered.items()
            if self.wanted not in stages
        }


@click.command()
@model_argument
@click.option(
    "--stage",
    default="fused",
    help="graph, loops, fused, plan or source; assembly; or a pass, for the graph after it.",
)
@click.option(
    "--disable-pass", metavar="NAME", multiple=True, help="Leave out a pass of the first provider."
)
@session_options
@input_options
@json_option
def dump(
    model: Path,
    stage: str,
    disable_pass: tuple[str, ...],
    recipe: SessionRecipe,
    inputs: InputRecipe,
) -> None:
    """Compile MODEL, and print one stage of each partition.

    If a provider compiles for each shape, the model is run once.
    """
    if disable_pass:
        recipe.providers[0][1]["disable_passes"] = ",".join(disable_pass)
    os.environ["ORT_CORE_CACHE"] = "0"  # a cached program has no stages
    token = stage_listener.set(stages := _Stages(stage))
    try:
        with progress(f"Compiling {model}"):
            session = recipe.load(model)
            if any(len(stages.offered[provider]) == 1 for provider in stages.lacking()):
                feeds, generated = inputs.feeds(session)
                with blaming(generated):
                    session.run(None, feeds)
    finally:
        stage_listener.reset(token)
    messages = stages.lacking().values()
    if not stages.texts:
        raise InvalidArgument("; ".join(messages) or "nothing is left to compile: it all folds")
    for message in messages:
        click.echo(message, err=True)
    parts = (
        f"# {provider}: {stage}, {number} of {len(stages.texts)}\n{text.expandtabs()}"
        for number, (provider, text) in enumerate(stages.texts, 1)
    )
    show([{"provider": provider, "text": text} for provider, text in stages.texts], *parts)

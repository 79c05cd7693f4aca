"""`ort explain`"""

from __future__ import annotations

import tempfile
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from ort_core.cli.arguments import (
    SessionRecipe,
    blaming,
    input_options,
    model_argument,
    session_options,
)
from ort_core.cli.output import Table, json_option, printable, progress, show
from ort_core.errors import Fail, InvalidArgument
from ort_core.inspection.inputs import InputRecipe
from ort_core.inspection.steps import Step, timed_steps
from ort_core.partitioning.explanation import Explanation, Placement
from ort_core.session.inference_session import InferenceSession

_ROWS_SHOWN, _OPS_SHOWN = 20, 5


@click.command()
@model_argument
@session_options
@click.option("--nodes", "every_node", is_flag=True, help="List every node.")
@click.option(
    "--html",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write a page that draws the graph.",
)
@click.option("--times/--no-times", default=True, help="Run the model, for the page's times.")
@input_options
@json_option
def explain(
    model: Path,
    recipe: SessionRecipe,
    inputs: InputRecipe,
    every_node: bool,
    html: Path | None,
    times: bool,
) -> None:
    """Show the partitions of MODEL, and each provider's refusals, grouped by reason."""
    with progress(f"Loading {model}") as now, tempfile.TemporaryDirectory() as scratch:
        is_timed = html is not None and times
        session = recipe.load(model, Path(scratch, "profile") if is_timed else None)
        explanation = session.explain()
        if html:
            from ort_core.inspection.page import draw_page

            now("Running")
            steps = _steps_if_it_runs(session, inputs) if is_timed else []
            now("Drawing")
            html.write_text(draw_page(session, steps), "utf-8")
    show(_as_data(explanation), *_tables(explanation, every_node), f"Wrote {html}." if html else "")


def _steps_if_it_runs(session: InferenceSession, inputs: InputRecipe) -> list[Step]:
    try:
        feeds, generated = inputs.feeds(session)
        with blaming(generated):
            return timed_steps(session, feeds, seconds=0.5)
    except (Fail, InvalidArgument) as error:
        if inputs.given or inputs.shapes:
            raise
        reason = " ".join([str(error), *getattr(error, "__notes__", ())])
        click.echo(f"The page has no times: {printable(reason)}", err=True)
        return []
    finally:
        session.end_profiling()


def _partitions(explanation: Explanation) -> dict[int, list[Placement]]:
    groups = defaultdict(list)
    for node in explanation:
        if node.partition is not None:
            groups[node.partition].append(node)
    return dict(sorted(groups.items()))


def _as_data(explanation: Explanation) -> dict[str, Any]:
    partitions = [
        {"number": number, "provider": nodes[0].provider, "nodes": [node.name for node in nodes]}
        for number, nodes in _partitions(explanation).items()
    ]
    refusals = [
        {"provider": provider, "reason": reason, "nodes": [node.name for node in nodes]}
        for (provider, reason), nodes in explanation.refusals().items()
    ]
    return {"partitions": partitions, "refusals": refusals, **explanation.to_dict()}


def _tables(explanation: Explanation, every_node: bool) -> list[Table | str]:
    by_provider = defaultdict(list)
    for node in explanation:
        label = node.provider or "(folded or removed)"
        by_provider[f"{label}, {node.note}" if node.note else label].append(node)
    totals = [
        (label, len(nodes), len({node.partition for node in nodes} - {None}) or "", _ops(nodes))
        for label, nodes in sorted(by_provider.items(), key=lambda group: -len(group[1]))
    ]
    parts: list[Table | str] = [Table(["Provider", ">Nodes", ">Partitions", "Ops"], totals)]
    partitions = [
        (n, ps[0].provider, len(ps), _ops(ps)) for n, ps in _partitions(explanation).items()
    ]
    if len(partitions) > 1:
        shown = partitions if every_node else sorted(partitions, key=lambda r: -r[2])[:_ROWS_SHOWN]
        parts.append(Table([">Partition", "Provider", ">Nodes", "Ops"], sorted(shown)))
        if hidden := len(partitions) - len(shown):
            parts.append(f"--nodes shows {hidden} smaller partitions too.")
    refusals = [
        (provider, len(nodes), reason, nodes[0].name)
        for (provider, reason), nodes in explanation.refusals().items()
    ]
    parts.append(Table(["Refused by", ">Nodes", "Reason", "First node"], refusals))
    if every_node:
        rows = [
            (n.name, n.op_type, n.provider or "", n.note, "; ".join(n.refusals.values()))
            for n in explanation
        ]
        parts.append(Table(["Node", "Op", "Provider", "Note", "Refusals"], rows))
    return parts


def _ops(nodes: Sequence[Placement]) -> str:
    counts = Counter(node.op_type for node in nodes).most_common()
    shown = [f"{op} {count}" for op, count in counts[:_OPS_SHOWN]]
    return ", ".join(shown + ["..."] * (len(counts) > _OPS_SHOWN))

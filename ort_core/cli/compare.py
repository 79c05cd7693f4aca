"""`ort compare`"""

from __future__ import annotations

from dataclasses import asdict, dataclass, replace
from pathlib import Path

import click

from ort_core.cli.arguments import (
    SessionRecipe,
    blaming,
    describe_shapes,
    input_options,
    model_argument,
    pairs,
    session_options,
)
from ort_core.cli.output import Table, json_option, progress, show
from ort_core.errors import InvalidArgument
from ort_core.inspection.comparison import Comparison, Side, compare_runs
from ort_core.inspection.inputs import InputRecipe
from ort_core.inspection.probing import Values, outputs_of
from ort_core.loading.files import FOLDER_KEY
from ort_core.plugins.discovery import CPU, full_name
from ort_core.quantize.differences import Difference, difference, distance
from ort_core.session.inference_session import InferenceSession

_RANKED = 10
_EXPLAINED = 0.3  # of an error: a run that has less of it does not show its cause


@click.command()
@model_argument
@click.argument("other", type=click.Path(path_type=Path), required=False)
@session_options
@click.option("--against", metavar="NAME", default="cpu", help="The reference's provider.")
@pairs("--against-option", "KEY=VALUE", "An option of the reference's provider.")
@input_options
@click.option(
    "--tolerance",
    type=click.FloatRange(0),
    default=1e-3,
    help="The error allowed, as a share of the value's norm.",
)
@click.option(
    "--html",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write a page that colours the nodes by their error.",
)
@json_option
def compare(
    model: Path,
    other: Path | None,
    recipe: SessionRecipe,
    against: str,
    against_option: dict[str, str],
    inputs: InputRecipe,
    tolerance: float,
    html: Path | None,
) -> None:
    """Find the nodes that make two runs differ, and why.

    MODEL on the cpu provider is the reference. It is compared with MODEL on --provider, or with
    OTHER: its quantized form or its context model. Exits with 1 if an output differs by more than
    the tolerance.
    """
    weights = {key: value for key, value in recipe.config.items() if key == FOLDER_KEY}
    providers = [(full_name(against), against_option)]
    if full_name(against) != CPU:
        providers.append((CPU, {}))
    reference_recipe = replace(recipe, providers=providers, config=weights)
    if other is None and recipe.providers == providers:
        raise click.UsageError("name a second model, or the provider to compare with --provider")
    with progress(f"Loading {model}") as now:
        first, second = sorted(map(_File.of, (model, other or model)), key=lambda f: f.derivation)
        if other and recipe.providers == [(CPU, {})]:
            recipe = replace(
                recipe, providers=[(n, {}) for n in dict.fromkeys([*second.sources, CPU])]
            )
        reference, candidate = first.side(reference_recipe, second), second.side(recipe, first)
        _check_inputs(reference.session, candidate.session)
        feeds, generated = inputs.feeds(min(reference.session, candidate.session, key=_freedom))
        context = candidate.session if second.sources and not first.sources else None
        if context:  # it shows no values, so the model is compiled again
            candidate = first.side(recipe, second)
        with blaming(generated):
            found, drift = compare_runs(reference, candidate, feeds, tolerance / 10, now), 0.0
            if context:
                found, drift = _with_context(found, reference, candidate, context, feeds)
        error = max((output.error for output in found.outputs), default=0.0)
        if error > tolerance and (drift or found.traced_error <= tolerance):
            found = replace(found, ranking=[])
        verdict = _verdict(found, error, tolerance, drift)
        explanation = candidate.session.explain()
        if html:
            from ort_core.inspection.page import draw_page

            now("Drawing")
            html.write_text(draw_page(candidate.session, [], found, verdict), "utf-8")
    provider = recipe.providers[0][0]
    taken = explanation.counts().get(provider, 0)
    parted = next((value for value in found.values if value.error > tolerance), None)
    made_up = (
        f"These inputs were generated: {describe_shapes(generated)}. Real ones test ranges better."
    )
    show(
        {
            "verdict": verdict,
            "agree": error <= tolerance,
            "tolerance": tolerance,
            "nodes_taken": taken,
            "ranking": list(map(asdict, found.ranking)),
            "first_difference": parted and asdict(parted),
            "outputs": list(map(asdict, found.outputs)),
            "values": list(map(asdict, found.values)),
        },
        verdict,
        _values_table(found),
        Table(
            ["Output", ">Error", ">Largest", ""], [(o.value, *_figures(o)) for o in found.outputs]
        ),
        f"{provider} took {taken} of {len(explanation)} nodes.{_parting(parted)}",
        made_up if generated and other and not context else "",
        _ranking_table(found),
        f"Wrote {html}." if html else "",
        verdict if len(found.values) > _RANKED else "",  # the first line has scrolled away
    )
    if error > tolerance:
        raise SystemExit(1)


@dataclass(frozen=True)
class _File:
    """`sources` are the providers whose contexts it holds, and `dims` its inputs' free ones."""

    path: Path
    sources: list[str]
    is_quantized: bool
    dims: set[str]

    @staticmethod
    def of(path: Path) -> _File:
        import onnx
        from google.protobuf.message import DecodeError

        try:
            graph = onnx.ModelProto.FromString(path.read_bytes()).graph
        except (OSError, DecodeError):
            graph = onnx.GraphProto()  # the session will say what is wrong with it
        contexts = (a for node in graph.node if node.op_type == "EPContext" for a in node.attribute)
        return _File(
            path,
            [a.s.decode(errors="replace") for a in contexts if a.name == "source"],
            any("quantize" in node.op_type.lower() for node in graph.node),
            {dim.dim_param for info in graph.input for dim in info.type.tensor_type.shape.dim},
        )

    @property
    def derivation(self) -> tuple[bool, bool]:
        """The lesser of two files is the reference, in whichever order they were named."""
        return bool(self.sources), self.is_quantized

    def side(self, recipe: SessionRecipe, other: _File) -> Side:
        """A dimension may be free in one model, and fixed already in the other."""
        dims = {n: size for n, size in recipe.dims.items() if n in self.dims or n not in other.dims}
        load = replace(recipe, dims=dims).load
        return Side(load(self.path), load)


def _with_context(
    found: Comparison, reference: Side, fresh: Side, context: InferenceSession, feeds: Values
) -> tuple[Comparison, float]:
    """The context's own outputs, and their distance from `fresh` if they are clearly worse.

    Two compilations of one quantized model may round differently, and be equally good.
    """
    want, now, got = (outputs_of(s, feeds) for s in (reference.session, fresh.session, context))
    outputs = [difference(name, got.get(name), want[name]) for name in want]
    is_worse = distance(now, want, want) < _EXPLAINED * distance(got, want, want)
    return replace(found, outputs=outputs), distance(got, now, want) if is_worse else 0.0


def _check_inputs(*sessions: InferenceSession) -> None:
    first, second = (sorted(arg.name for arg in session.get_inputs()) for session in sessions)
    if first != second:
        raise InvalidArgument(f"the models have other inputs: {first} and {second}")


def _freedom(session: InferenceSession) -> int:
    return sum(not isinstance(dim, int) for arg in session.get_inputs() for dim in arg.shape)


def _verdict(found: Comparison, error: float, tolerance: float, drift: float) -> str:
    if error <= tolerance:
        return f"The outputs agree within {tolerance:g}."
    outputs = f"The outputs differ by {error:.2g}, which is more than {tolerance:g}."
    if drift:
        return (
            f"The context is the culprit: it is {drift:.2g} from the model compiled now, so it was "
            f"made from another model, or with other options or libraries. {outputs}"
        )
    if found.traced_error <= tolerance:
        return f"{outputs} They agree when each value is made an output, so suspect a fusion."
    if not found.ranking:
        return f"{outputs} No single node stands out."
    top = found.ranking[0]
    verdict = (
        f"Node {top.node!r} ({top.op_type}) is the likely culprit, by {top.cause}: {top.evidence}. "
        f"{outputs} This node moves them by {top.effect:.2g}."
    )
    if found.traced_error < _EXPLAINED * error:
        return (
            f"{verdict} Most of the error goes when values are made outputs, so suspect a fusion."
        )
    return verdict + " The error is spread over many nodes." * (top.effect < error / 2)


def _parting(first: Difference | None) -> str:
    if first is None:
        return ""
    return (
        f" The values first part at node {first.node!r} ({first.op_type}), "
        f"on {first.provider}, with an error of {first.error:.1e}."
    )


def _values_table(found: Comparison) -> Table:
    rows = [(v.value, v.op_type, v.provider or "", *_figures(v)) for v in found.values]
    return Table(["Value", "Op", "Provider", ">Error", ">Largest", ""], rows)


def _ranking_table(found: Comparison) -> Table:
    rows = [
        (f"{s.effect:.1e}", s.node, s.op_type, f"{s.error:.1e}", f"{s.cause}: {s.evidence}")
        for s in found.ranking[:_RANKED]
    ]
    return Table([">Effect", "Node", "Op", ">Own error", "Likely cause"], rows)


def _figures(row: Difference) -> tuple[str, str, str]:
    return f"{row.error:.1e}", f"{row.largest:.1e}", row.remark

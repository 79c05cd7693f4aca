"""`ort quantize`"""

from __future__ import annotations

import sys
from dataclasses import asdict
from pathlib import Path

import click

from ort_core.cli.arguments import dim_option, model_argument, pairs
from ort_core.cli.output import Table, json_option, megabytes, progress, show
from ort_core.quantize import Report, quantize

_FLOAT_BITS = 32


@click.command("quantize")
@model_argument
@click.option("-p", "--provider", metavar="NAME", required=True, help="The provider to run it on.")
@pairs("--option", "KEY=VALUE", "An option of the provider.")
@click.option(
    "--data", metavar="FOLDER", required=True, help="Calibration feeds, a .npz file for each."
)
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    help="By default NAME_qdq.onnx, beside the model.",
)
@click.option("--activations", metavar="8|16", default=8, help="Bits of the activations.")
@click.option("--weights", metavar="8|4", default=8, help="Bits of the weights.")
@dim_option
@click.option(
    "--max-error",
    type=float,
    metavar="E",
    help="Widen nodes until the error on the provider is at most this share of the outputs' norm.",
)
@click.option("--allow-fallback", is_flag=True, help="Let refused nodes run on the cpu provider.")
@click.option("--force", is_flag=True, help="Overwrite an existing file.")
@json_option
def quantize_model(
    model: Path,
    provider: str,
    option: dict[str, str],
    data: str,
    output: Path | None,
    activations: int,
    weights: int,
    dim: dict[str, int],
    max_error: float | None,
    allow_fallback: bool,
    force: bool,
) -> None:
    """Write MODEL as a QDQ model that runs on a provider's integer units."""
    output = output or model.parent / f"{model.stem}_qdq.onnx"
    stages: set[str] = set()
    with progress("Starting the provider") as now:

        def tell(task: str) -> None:
            """Where there is no terminal, a log gets one line for each stage."""
            now(task)
            if (stage := task.partition(",")[0]) not in stages and not sys.stderr.isatty():
                stages.add(stage)
                click.echo(stage, err=True)

        report = quantize(
            model,
            output,
            data,
            provider=provider,
            provider_options=option,
            activations=activations,
            weights=weights,
            dims=dim,
            max_error=max_error,
            allow_fallback=allow_fallback,
            overwrite=force,
            progress=tell,
        )
    widened = [
        (name, "float" if bits == _FLOAT_BITS else f"{bits} bits")
        for name, bits in report.widened.items()
    ]
    show(
        {"path": str(output), **asdict(report)},
        Table(["Widened node", "To"], widened),
        Table(["On the cpu provider"], [[name] for name in report.fallback]),
        _summary(report, output),
    )


def _summary(report: Report, output: Path) -> str:
    how = f"simulated with the {report.calibration_feeds} calibration feeds"
    if report.held_out_feeds:
        how = (
            f"on the provider, with {report.held_out_feeds} feeds that calibration did not use, "
            f"and {len(report.widened)} nodes widened"
        )
    sizes = f"{megabytes(report.quantized_bytes)}, from {megabytes(report.float_bytes)}"
    return f"Wrote {output}: {sizes}.\nThe error is {report.error:.3g}, {how}."

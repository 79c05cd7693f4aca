"""`ort new-provider`"""

from __future__ import annotations

import re
from pathlib import Path
from string import Template

import click

from ort_core.cli.output import json_option, show

_TEMPLATE = Path(__file__).with_name("template")
_TAKEN = ("core", "cpu")  # ort-core ships the packages ort_core and ort_cpu


@click.command("new-provider")
@click.argument("name")
@click.option(
    "--folder",
    type=click.Path(file_okay=False, path_type=Path),
    default=".",
    help="Where the package's own folder goes.",
)
@json_option
def new_provider(name: str, folder: Path) -> None:
    """Write the package ort-NAME-plugin: a working provider, with tests and a README."""
    stem = name.removesuffix("ExecutionProvider")
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9]*([-_][A-Za-z0-9]+)*", stem):
        raise click.BadParameter(
            f"{name!r} must be letters and digits, such as acme or my-npu", param_hint="NAME"
        )
    words = re.split("[-_]", stem)
    if (short := "".join(words).lower()) in _TAKEN:
        raise click.BadParameter(f"{name!r} belongs to ort-core itself", param_hint="NAME")
    fields = {
        "name": short,
        "provider": "".join(word[0].upper() + word[1:] for word in words) + "ExecutionProvider",
        "package": "_".join(["ort", *words]).lower(),
        "distribution": "-".join(["ort", *words, "plugin"]).lower(),
    }
    home = folder / fields["distribution"]
    if home.exists():
        raise click.UsageError(f"{home} exists already")
    for source in _TEMPLATE.rglob("*.tmpl"):
        parts = source.relative_to(_TEMPLATE).with_suffix("").parts
        target = home.joinpath(*(fields["package"] if p == "package" else p for p in parts))
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(Template(source.read_text("utf-8")).substitute(fields), "utf-8")
    show(
        {"folder": str(home), **fields},
        f"Wrote {home}, with the provider {fields['provider']}. Next:",
        f'  cd {home}\n  pip install -e ".[test]"\n  pytest\n  ort providers {short}',
    )

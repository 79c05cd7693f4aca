"""`ort cache`"""

from __future__ import annotations

import time
from dataclasses import asdict, replace
from pathlib import Path

import click

from ort_core.cache.folder import CacheFolder, EntryInfo
from ort_core.cache.keys import PREPARE
from ort_core.cli.arguments import SessionRecipe, session_options
from ort_core.cli.output import Table, json_option, megabytes, progress, show
from ort_core.plugins.discovery import CPU


@click.group(invoke_without_command=True)
@json_option
@click.pass_context
def cache(context: click.Context) -> None:
    """The start-up cache, which holds compiled models and copies of their weights."""
    if not context.invoked_subcommand:
        _show_entries()


@cache.command("show")
@json_option
def show_entries() -> None:
    """List the models. This is the default."""
    _show_entries()


@cache.command()
@json_option
def clear() -> None:
    """Remove the models."""
    folder = CacheFolder.from_environment()
    freed = folder.clear()
    left = sum(entry.size for entry in folder.entries())
    show(
        {"path": str(folder.path), "freed": freed, "left": left},
        f"Freed {megabytes(freed)}.",
        f"{megabytes(left)} are in use or read-only, and remain in {folder.path}." if left else "",
    )


@cache.command()
@click.argument("models", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option(
    "-t",
    "--target",
    "targets",
    metavar="NAME",
    multiple=True,
    help="A CPU target, such as avx2, or several with commas. By default, this CPU's best.",
)
@session_options
@json_option
def prepare(models: tuple[Path, ...], targets: tuple[str, ...], recipe: SessionRecipe) -> None:
    """Compile MODELS into the cache for every user, as when an image is built.

    A session then takes the best of the targets that its CPU can run.
    """
    names = dict.fromkeys(name.strip() for given in targets for name in given.split(","))
    chosen = dict(recipe.providers)
    with progress("Compiling") as now:
        for model, name in ((model, name) for model in models for name in names or [""]):
            now(f"Compiling {model} for {name or 'this CPU'}")
            providers = chosen | {CPU: chosen[CPU] | ({"target": name} if name else {})}
            config = recipe.config | {PREPARE: "1"}
            replace(recipe, providers=list(providers.items()), config=config).load(model)
    _show_entries()


def _show_entries() -> None:
    folder = CacheFolder.from_environment()
    entries, problem = folder.entries(), folder.problem()
    size = sum(entry.size for entry in entries)
    summary = {"path": str(folder.path), "size": size, "limit": folder.limit, "problem": problem}
    show(
        {**summary, "entries": list(map(asdict, entries))},
        f"{folder.path} holds {megabytes(size)}, of at most {megabytes(folder.limit)}.",
        f"It is not in use: {problem}." if problem else "",
        Table(
            ["Model", "Providers", "Target", ">Shapes", ">Size", "Last used"], map(_row, entries)
        ),
    )


def _row(entry: EntryInfo) -> tuple[object, ...]:
    labels = entry.model, ", ".join(entry.providers), entry.target
    return *labels, entry.shapes, megabytes(entry.size), time.ctime(entry.last_used)

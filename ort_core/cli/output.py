"""Results on standard output, as text or JSON, and progress on standard error."""

from __future__ import annotations

import json
import math
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import click

_JSON = "ort.json"


def _remember_json(context: click.Context, _: click.Parameter, value: bool) -> None:
    if value:
        context.meta[_JSON] = True
    if value and sys.stdout is sys.__stdout__:
        _keep_libraries_off_stdout()


def _keep_libraries_off_stdout() -> None:
    """Vendors' libraries print to descriptor 1, which now leads to standard error.

    It is never restored, since C flushes what they print as late as the process's exit.
    """
    sys.stdout = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)


json_option = click.option(
    "--json", is_flag=True, expose_value=False, callback=_remember_json, help="Print JSON."
)


def wants_json() -> bool:
    return bool(click.get_current_context().meta.get(_JSON))


@dataclass(frozen=True)
class Table:
    """A column whose heading starts with ">" is aligned to the right."""

    headings: Sequence[str]
    rows: Iterable[Sequence[object]]


def show(data: object, *parts: Table | str) -> None:
    """Print `data` if the command was given --json, and otherwise `parts`."""
    if wants_json():
        click.echo(json.dumps(_finite(data), indent=1))
    else:
        click.echo("\n\n".join(filter(None, map(_rendered, parts))))


@contextmanager
def progress(task: str) -> Iterator[Callable[[str], None]]:
    """Show a spinner and the time spent, on a terminal only. Yields a way to name the next task."""
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    console = Console(stderr=True)
    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as p:
        line = p.add_task(printable(task))
        yield lambda text: p.update(line, description=printable(text))


def printable(text: object) -> str:
    """`text` with its control characters spelt out, since a model's names could hold any."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("us", 1e6)
    return f"{seconds * scale:.{0 if seconds * scale >= 100 else 2}f} {unit}"


def megabytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB"


def _rendered(part: Table | str) -> str:
    if isinstance(part, str):
        return "\n".join(map(printable, part.split("\n")))
    from rich import table
    from rich.console import Console
    from rich.text import Text

    columns = (
        table.Column(h.lstrip(">"), justify="right" if h[:1] == ">" else "left", overflow="fold")
        for h in part.headings
    )
    drawn = table.Table(*columns, box=None, pad_edge=False)
    for row in part.rows:
        drawn.add_row(*(Text(printable(cell)) for cell in row))
    console = Console()
    if not console.is_terminal:
        console.width = 10_000  # one row on each line, for other programs
    with console.capture() as captured:
        console.print(drawn)
    return "\n".join(line.rstrip() for line in captured.get().splitlines()) if drawn.rows else ""


def _finite(data: Any) -> Any:
    """JSON has no NaN or infinity, so they become strings."""
    if isinstance(data, dict):
        return {key: _finite(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return list(map(_finite, data))
    return str(data) if isinstance(data, float) and not math.isfinite(data) else data

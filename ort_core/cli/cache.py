"""`ort cache`"""

from __future__ import annotations

import time
from dataclasses import asdict

import click

from ort_core.cache.folder import CacheFolder
from ort_core.cli.output import Table, json_option, megabytes, show


@click.command()
@click.argument("action", type=click.Choice(["show", "clear"]), default="show")
@json_option
def cache(action: str) -> None:
    """Show the start-up cache, which holds compiled models and copies of weights, or clear it."""
    folder = CacheFolder.from_environment()
    if action == "clear":
        freed = folder.clear()
        show({"path": str(folder.path), "freed": freed}, f"Freed {megabytes(freed)}.")
        return
    entries, problem = folder.entries(), folder.problem()
    size = sum(entry.size for entry in entries)
    rows = [
        (e.model, ", ".join(e.providers), str(e.shapes), megabytes(e.size), time.ctime(e.last_used))
        for e in entries
    ]
    summary = {"path": str(folder.path), "size": size, "limit": folder.limit, "problem": problem}
    show(
        {**summary, "entries": list(map(asdict, entries))},
        f"{folder.path} holds {megabytes(size)}, of at most {megabytes(folder.limit)}.",
        f"It is not in use: {problem}." if problem else "",
        Table(["Model", "Providers", ">Shapes", ">Size", "Last used"], rows),
    )

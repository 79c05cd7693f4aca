"""`ort exec`"""

from __future__ import annotations

import os
import subprocess
import sys

import click

from ort_core.compat.drop_in import child_search_path


@click.command(
    "exec",
    context_settings={
        "ignore_unknown_options": True,
        "allow_interspersed_args": False,
        "help_option_names": ["--help"],
    },
)
@click.option(
    "--profile",
    type=click.Choice(["server", "client"]),
    help="With client, idle threads never spin.",
)
@click.argument(
    "arguments", metavar="(SCRIPT | -m MODULE) [ARGS]...", nargs=-1, type=click.UNPROCESSED
)
def execute(profile: str | None, arguments: tuple[str, ...]) -> None:
    """Run a Python program in which, as in its child processes, onnxruntime is ort-core.

    The arguments go to python as they are, and the exit code is the program's.
    """
    if not arguments:
        raise click.UsageError("name a script, or a module after -m")
    environment = {**os.environ, "PYTHONPATH": child_search_path()}
    if profile:
        environment["ORT_CORE_PROFILE"] = profile
    command = [sys.executable, *arguments]
    if os.name == "nt":  # where exec does not wait for the program
        raise SystemExit(subprocess.call(command, env=environment))
    os.execve(sys.executable, command, environment)

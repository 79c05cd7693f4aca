"""The command group. A command's module is imported only when it is run."""

from __future__ import annotations

import io
import json
import sys
from importlib import import_module
from typing import Any

import click

from ort_core import __version__, errors
from ort_core.cli.output import printable, wants_json

# Each is the click command of that name, in the module of that name.
COMMANDS = {
    "providers": "List the installed providers and their devices.",
    "run": "Run a model once.",
    "chat": "Chat with a language model.",
    "explain": "Show which provider takes each node, and why.",
    "dump": "Print a stage of the compiler.",
    "compare": "Find the nodes that make two runs differ, and why.",
    "bench": "Measure latency, memory and the costliest steps.",
    "quantize": "Quantize a model for a provider.",
    "compile": "Write context models.",
    "cache": "Show, clear or prepare the start-up cache.",
    "exec": "Run a Python program with ort-core as its onnxruntime.",
    "new-provider": "Write the package for a new provider.",
}

# 1 says that a comparison found a difference.
_EXIT_CODES: dict[type[BaseException], int] = {
    errors.InvalidArgument: 2,
    errors.NoSuchFile: 3,
    errors.InvalidProtobuf: 3,
    errors.InvalidGraph: 3,
    errors.NotImplemented: 3,
    errors.EPFail: 4,
    errors.Fail: 5,
    errors.RuntimeException: 5,
    OSError: 5,
    MemoryError: 5,
    KeyboardInterrupt: 130,
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        members = vars(import_module(f"ort_core.cli.{cmd_name.replace('-', '_')}")).values()
        return next(m for m in members if isinstance(m, click.Command) and m.name == cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):  # on Windows, a pipe has a code page
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except tuple(_EXIT_CODES) as error:
            kind = next(kind for kind in _EXIT_CODES if isinstance(error, kind))
            lines = [str(error) or kind.__name__, *getattr(error, "__notes__", ())]
            click.echo("Error: " + "\n".join(map(printable, lines)), err=True)
            if wants_json():
                click.echo(json.dumps({"error": kind.__name__, "message": "\n".join(lines)}))
            ctx.exit(_EXIT_CODES[kind])


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
    epilog="Exit codes: 1 values differ, 2 a wrong argument or input, 3 the model cannot be "
    "loaded, 4 a provider cannot start, 5 the work failed.",
)
@click.version_option(__version__, prog_name="ort-core")
def main() -> None:
    """Run, inspect and compile ONNX models."""

"""`ort providers`"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict
from importlib import metadata
from typing import Any

import click

from ort_core.cli.output import json_option, progress, show
from ort_core.plugins.discovery import full_name, installed_providers, provider_status, short_name


@click.command()
@click.argument("names", nargs=-1)
@json_option
def providers(names: tuple[str, ...]) -> None:
    """List the installed providers, their devices and libraries, and why any cannot start.

    With NAMES, list only those, and exit with 4 if one of them cannot start.
    """
    with progress("Looking for devices"):
        found = [_described(name) for name in list(map(full_name, names)) or installed_providers()]
    show({"providers": found}, *("\n".join(_lines(provider)) for provider in found))
    if names and any(provider["problem"] for provider in found):
        raise SystemExit(4)


def _described(name: str) -> dict[str, Any]:
    status = provider_status(name)
    if status.problem:
        state = "broken" if status.is_broken else "cannot start"
    else:
        state = "available" if status.is_available else "works when it is named"
    extensions = metadata.entry_points(group=f"ort.extensions.{short_name(name)}")
    return {
        "name": name,
        "short_name": short_name(name),
        "state": state,
        "package": "".join(_packages(metadata.entry_points(group="ort.providers", name=name))[:1]),
        "extensions": _packages(extensions),
        "devices": [asdict(device) for device in status.devices],
        "problem": status.problem,
    }


def _packages(entries: metadata.EntryPoints) -> list[str]:
    return [f"{entry.dist.name} {entry.dist.version}" for entry in entries if entry.dist]


def _lines(provider: dict[str, Any]) -> Iterator[str]:
    yield "{name} ({short_name}): {state}".format_map(provider)
    if provider["package"]:
        yield f"  package: {provider['package']}"
    yield from (f"  extension: {package}" for package in provider["extensions"])
    for device in provider["devices"]:
        yield f"  device: {device['name']} ({'emulated ' * device['emulated']}{device['kind']})"
        yield from (f"    {key}: {value}" for key, value in device["details"].items())
    if provider["problem"]:
        yield f"  problem: {provider['problem']}"

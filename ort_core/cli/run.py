"""`ort run`"""

from __future__ import annotations

import reprlib
import time
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import numpy as np

from ort_core.cli.arguments import (
    SessionRecipe,
    blaming,
    describe_shapes,
    input_options,
    model_argument,
    session_options,
)
from ort_core.cli.output import Table, duration, json_option, progress, show, wants_json
from ort_core.graph.types import Array, is_float
from ort_core.inspection.inputs import InputRecipe

_VALUES_SHOWN = 6


@click.command()
@model_argument
@session_options
@input_options
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Save the outputs in this .npz file.",
)
@json_option
def run(model: Path, recipe: SessionRecipe, inputs: InputRecipe, output: Path | None) -> None:
    """Run MODEL once, and describe its outputs. With --json, print all their values."""
    with progress(f"Loading {model}") as now:
        session = recipe.load(model)
        feeds, generated = inputs.feeds(session)
        now("Running")
        with blaming(generated):
            start = time.perf_counter()
            results = session.run(None, feeds)
            seconds = time.perf_counter() - start
    outputs = list(zip(session.get_outputs(), results, strict=True))
    if output:
        _save(output, [part for arg, value in outputs for part in _arrays(arg.name, value)])
    described = [
        {"name": arg.name, "type": arg.type, "shape": _shape(value)}
        | ({"values": _plain(value)} if wants_json() and not output else {})
        for arg, value in outputs
    ]
    rows = [(arg.name, arg.type, _shape(value), _preview(value)) for arg, value in outputs]
    show(
        {"outputs": described, "generated": list(generated), "seconds": seconds},
        f"Generated {describe_shapes(generated)}." if generated else "",
        Table(["Output", "Type", "Shape", "Values"], rows),
        f"The run took {duration(seconds)}." + (f" Wrote {output}." if output else ""),
    )


def _shape(value: Any) -> list[int]:
    return [len(value)] if isinstance(value, list | dict) else list(np.shape(value))


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return (value.astype(np.float64) if is_float(value.dtype) else value).tolist()
    return list(map(_plain, value)) if isinstance(value, list) else value


def _preview(value: Any) -> str:
    if not isinstance(value, np.ndarray):
        return reprlib.repr(value)
    first = _plain(value.ravel()[:_VALUES_SHOWN])
    shown = [f"{item:.5g}" if isinstance(item, float) else repr(item) for item in first]
    return " ".join(shown + ["..."] * (value.size > _VALUES_SHOWN))


def _arrays(name: str, value: Any) -> Iterator[tuple[str, Array]]:
    """A sequence is saved as "name/0", "name/1" and so on, and a map likewise by its keys."""
    if isinstance(value, list | dict):
        for key, item in enumerate(value) if isinstance(value, list) else value.items():
            yield from _arrays(f"{name}/{key}", item)
    elif value is not None:
        array = np.asarray(value)
        if array.dtype == object:
            array = array.astype(str)
        elif array.dtype.isbuiltin == 2:  # NumPy's files cannot name the types of ml_dtypes
            array = array.astype(np.float32 if is_float(array.dtype) else np.int8)
        yield name, array


def _save(path: Path, arrays: list[tuple[str, Array]]) -> None:
    """Unlike `np.savez`, this takes any name, such as "file"."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)

"""Feeds from files, and generated ones."""

from __future__ import annotations

import json
import os
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ort_core.errors import InvalidArgument
from ort_core.graph.description import NodeArg
from ort_core.graph.types import Array, DType, OptionalType, SequenceType, TensorType, is_float
from ort_core.session.inference_session import InferenceSession

_FREE_SIZE = 32  # of a free axis other than the first, which is taken for the batch


@dataclass(frozen=True)
class InputRecipe:
    """Each of `given` is a file, or NAME= followed by a file or a JSON value."""

    given: Sequence[str] = ()
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    seed: int = 0

    def feeds(self, session: InferenceSession) -> tuple[dict[str, Any], dict[str, Any]]:
        """All the feeds, and those of them that were generated."""
        inputs = {arg.name: arg for arg in session.get_inputs()}
        known = [*inputs, *(arg.name for arg in session.get_overridable_initializers())]
        given: dict[str, Any] = {}
        for text in self.given:
            given |= _read(text, inputs)
        for name in {*given, *self.shapes}.difference(known):
            raise InvalidArgument(f"the model has no input {name!r}: its inputs are {known}")
        shapes = {**self.shapes, **{name: getattr(v, "shape", ()) for name, v in given.items()}}
        sizes = {
            dim: size
            for name in shapes.keys() & inputs.keys()
            for dim, size in zip(inputs[name].shape, shapes[name], strict=False)
            if isinstance(dim, str) and dim != "?"
        }
        generator = np.random.default_rng(self.seed)
        generated = {
            name: _generated(arg, self.shapes.get(name), sizes, generator)
            for name, arg in inputs.items()
            if name not in given and not isinstance(arg.value_type, OptionalType)
        }
        return given | generated, generated


def _read(text: str, inputs: Mapping[str, NodeArg]) -> dict[str, Any]:
    name, _, source = ("", "", text) if os.path.isfile(text) else text.partition("=")
    if not source:
        raise InvalidArgument(f"the input file {text!r} does not exist")
    if name and not os.path.isfile(source):
        return {name: _literal(name, source, inputs)}
    try:
        loaded = np.load(source, allow_pickle=False)
        if not isinstance(loaded, np.ndarray):
            with loaded:
                loaded = dict(loaded)
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InvalidArgument(
            f"{source!r} is not a .npy or .npz file of plain arrays, or it is damaged"
        ) from error
    if isinstance(loaded, dict):
        if name:
            if name not in loaded and len(loaded) != 1:
                raise InvalidArgument(f"{source!r} has no array {name!r}: it has {list(loaded)}")
            return {name: loaded.get(name, next(iter(loaded.values())))}
        # np.savez names its positional arguments arr_0, arr_1 and so on.
        names = {f"arr_{i}": name for i, name in enumerate(inputs) if f"arr_{i}" not in inputs}
        return {names.get(key) or key: array for key, array in loaded.items()}
    name = name or (next(iter(inputs)) if len(inputs) == 1 else Path(source).stem)
    return {name: loaded}


def _literal(name: str, text: str, inputs: Mapping[str, NodeArg]) -> Any:
    try:
        value = json.loads(text)
        kind = inputs[name].value_type if name in inputs else None
        return np.asarray(value, kind.dtype) if isinstance(kind, TensorType) else value
    except (ValueError, TypeError, OverflowError) as error:
        raise InvalidArgument(
            f"input {name!r}: {text!r} is neither a file nor a JSON value of the input's type"
        ) from error


def _generated(
    arg: NodeArg,
    shape: tuple[int, ...] | None,
    sizes: Mapping[str, int],
    generator: np.random.Generator,
) -> Any:
    declared = arg.value_type
    kind = declared.element if isinstance(declared, SequenceType) else declared
    if not isinstance(kind, TensorType) or kind.dtype is None:
        raise InvalidArgument(f"input {arg.name!r}, a {arg.type}, cannot be generated: use --input")
    if shape is None:
        shape = tuple(
            dim if isinstance(dim, int) else sizes.get(dim or "", _FREE_SIZE if axis else 1)
            for axis, dim in enumerate(NodeArg(arg.name, kind).shape)
        )
    array = np.asarray(_random(kind.dtype, shape, generator)).astype(kind.dtype)
    return [array] if isinstance(declared, SequenceType) else array


def _random(dtype: DType, shape: tuple[int, ...], generator: np.random.Generator) -> Array:
    if is_float(dtype) or dtype.kind == "c":
        return generator.standard_normal(shape)
    if dtype.kind == "O":
        return np.full(shape, "text")
    if dtype in (np.uint8, np.int8):
        return generator.integers(256, size=shape)
    return np.ones(shape)  # valid as an index, a mask and a length

"""The options that commands share: how to make the session, and what to feed it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

import click

from ort_core.errors import Fail, InvalidArgument
from ort_core.inspection.inputs import InputRecipe
from ort_core.plugins.discovery import CPU, full_name
from ort_core.session.inference_session import InferenceSession
from ort_core.session.options import SessionOptions

Command: TypeAlias = Callable[..., None]

model_argument = click.argument("model", type=click.Path(path_type=Path))


@dataclass(frozen=True)
class SessionRecipe:
    providers: list[tuple[str, dict[str, str]]] = field(default_factory=list)
    config: dict[str, str] = field(default_factory=dict)
    dims: dict[str, int] = field(default_factory=dict)
    threads: int = 0

    def load(self, model: Path | bytes, profile_prefix: Path | None = None) -> InferenceSession:
        options = SessionOptions(
            self.threads,
            config_entries=self.config,
            free_dimensions=self.dims,
            enable_profiling=profile_prefix is not None,
            profile_file_prefix=profile_prefix or "",
        )
        session = InferenceSession(model, options, self.providers, enable_fallback=False)
        if self.dims:
            self._check_dims(model)
        return session

    def _check_dims(self, model: Path | bytes) -> None:
        import onnx

        proto = onnx.ModelProto.FromString(
            model if isinstance(model, bytes) else model.read_bytes()
        )
        dims = (dim for info in proto.graph.input for dim in info.type.tensor_type.shape.dim)
        names = sorted({dim.dim_param for dim in dims} - {""})
        for name in self.dims.keys() - names:
            raise InvalidArgument(f"no input has a free dimension {name!r}: they have {names}")


def pairs(
    flag: str, metavar: str, text: str, read: Callable[[str], Any] = str
) -> Callable[[Command], Command]:
    def parse(_context: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> Any:
        try:
            return {key: read(value) for key, value in (entry.split("=", 1) for entry in given)}
        except ValueError:
            raise click.BadParameter(f"write {metavar}, not {' '.join(given)}") from None

    return click.option(flag, metavar=metavar, multiple=True, callback=parse, help=text)


def _size(text: str) -> int:
    if (size := int(text)) < 0:
        raise ValueError(text)
    return size


def _shape(text: str) -> tuple[int, ...]:
    return tuple(map(_size, filter(None, text.replace("x", ",").split(","))))


dim_option = pairs("--dim", "NAME=SIZE", "Fix a free dimension of the model.", _size)


def session_options(command: Command) -> Command:
    """Adds the options from which the command's argument `recipe` is made."""

    @click.option(
        "-p", "--provider", metavar="NAME", multiple=True, help="Providers, in order, before cpu."
    )
    @pairs("--option", "KEY=VALUE", "An option of the first provider; NAME:KEY=VALUE for others.")
    @pairs("--config", "KEY=VALUE", "A session config entry.")
    @dim_option
    @click.option("--threads", type=click.IntRange(0), default=0, help="0 is one for each core.")
    @functools.wraps(command)
    def with_recipe(
        provider: tuple[str, ...],
        option: dict[str, str],
        config: dict[str, str],
        dim: dict[str, int],
        threads: int,
        **others: Any,
    ) -> None:
        chosen: dict[str, dict[str, str]] = {full_name(name): {} for name in (*provider, CPU)}
        for key, value in option.items():
            owner, _, key = key.rpartition(":")
            name = full_name(owner) if owner else next(iter(chosen))
            if name not in chosen:
                raise InvalidArgument(f"{name} has an option, but is not named by --provider")
            chosen[name][key] = value
        command(recipe=SessionRecipe(list(chosen.items()), config, dim, threads), **others)

    return with_recipe


def input_options(command: Command) -> Command:
    """Adds the options from which the command's argument `inputs` is made."""

    @click.option(
        "-i",
        "--input",
        "given",
        metavar="[NAME=]SOURCE",
        multiple=True,
        help="A .npy or .npz file, or a JSON value. Inputs that are not given are generated.",
    )
    @pairs("--shape", "NAME=1,3,8", "The shape of a generated input.", _shape)
    @click.option("--seed", type=click.IntRange(0), default=0, help="For generated inputs.")
    @functools.wraps(command)
    def with_inputs(
        given: tuple[str, ...], shape: dict[str, tuple[int, ...]], seed: int, **others: Any
    ) -> None:
        command(inputs=InputRecipe(given, shape, seed), **others)

    return with_inputs


@contextmanager
def blaming(generated: dict[str, Any]) -> Iterator[None]:
    """If a run fails, say which inputs were made up: they are the likeliest cause."""
    try:
        yield
    except (Fail, InvalidArgument) as error:
        if generated:
            error.add_note(
                f"These inputs were generated: {describe_shapes(generated)}. "
                "If they do not suit the model, use --input, --shape or --dim."
            )
        raise


def describe_shapes(feeds: dict[str, Any], most: int = 6) -> str:
    shapes = [f"{name} {list(getattr(value, 'shape', ()))}" for name, value in feeds.items()]
    return ", ".join(shapes[:most] + [f"and {len(shapes) - most} more"] * (len(shapes) > most))

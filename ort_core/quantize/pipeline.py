"""The steps of quantizing, in order."""

from __future__ import annotations

import math
import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ort_core.context.publishing import publish
from ort_core.errors import InvalidArgument, naming_model
from ort_core.loading.model import load_model
from ort_core.plugins.discovery import CPU
from ort_core.quantize.calibration import FITTING_FEEDS, Calibration
from ort_core.quantize.data import Data, Feed, spread, stored_feeds
from ort_core.quantize.insertion import with_qdq
from ort_core.quantize.interpreter import Interpreter
from ort_core.quantize.preparation import fixed_description, prepared
from ort_core.quantize.target import Target
from ort_core.quantize.trials import Trials
from ort_core.quantize.writing import model_files, weights_file

_HELD_OUT_FEEDS = 16


@dataclass(frozen=True)
class Report:
    """`error` is a share of the float outputs' norm.

    It is measured on the provider with `held_out_feeds` if there are any, and is otherwise
    simulated with the calibration feeds. `widened` has the bits of each node that got more than
    were asked for, where 32 means float. `fallback` has the nodes that run on the cpu provider.
    """

    error: float
    calibration_feeds: int
    held_out_feeds: int
    float_bytes: int
    quantized_bytes: int
    widened: Mapping[str, int]
    fallback: Sequence[str]


def quantize(
    model: str | os.PathLike[str] | bytes,
    output: str | os.PathLike[str],
    data: Data,
    *,
    provider: str,
    provider_options: Mapping[str, str] | None = None,
    activations: int = 8,
    weights: int = 8,
    dims: Mapping[str, int] | None = None,
    max_error: float | None = None,
    allow_fallback: bool = False,
    overwrite: bool = False,
    progress: Callable[[str], None] = lambda task: None,
) -> Report:
    """Write a QDQ model for `provider`, calibrated on `data`.

    `data` is a folder of .npz files, or an iterable of feeds or of such files, which is read once.
    """
    source, path = model if isinstance(model, bytes) else Path(model), Path(output)
    if max_error is not None and not 0 < max_error < math.inf:
        raise InvalidArgument(f"the largest error is {max_error}, and must be above 0")
    target = Target(provider, provider_options or {}, allow_fallback)
    target.check_widths(activations, weights)
    with (
        naming_model(source, "quantize"),
        tempfile.TemporaryDirectory(prefix="ort-quantize-") as scratch,
    ):
        progress("Loading the model")
        loaded = load_model(source)
        files = [*([source] if isinstance(source, Path) else []), *loaded.external_files.values()]
        _check_output(path, files, overwrite)
        float_bytes = _size(files) + (len(source) if isinstance(source, bytes) else 0)
        description = fixed_description(loaded, dims or {})
        graph = prepared(loaded, description.inputs, target.rules.ops, Interpreter().policy)
        del loaded
        feeds: list[Feed] = []
        for feed in stored_feeds(data, description, Path(scratch)):
            feeds.append(feed)
            progress(f"Reading feeds, {len(feeds)} so far")
        feeds, held_out = _split(feeds) if max_error else (feeds, [])
        calibration = Calibration(target.rules, activations, weights, Path(scratch), progress)
        encodings = calibration.encodings(graph, feeds)
        del graph
        if not (encodings.coverage.roots or encodings.bodies):
            raise InvalidArgument("it has no float op that the provider runs on integers")
        fitting, draft_path = spread(feeds, FITTING_FEEDS), Path(scratch, "draft.onnx")
        trials = Trials(
            encodings, description, target, weights, fitting, held_out, draft_path, progress
        )
        if max_error:
            draft, error = trials.within(max_error, activations)
        else:
            draft = trials.fitted(trials.uniform(activations))
            error = draft.fit.error
        progress(f"Compiling for {target.name}")
        placements = trials.compiled(draft).explanation
        graph = with_qdq(encodings, draft.widths, draft.fit.weights)
        publish(written := model_files(graph, description, path), overwrite)
    return Report(
        error,
        len(feeds),
        len(held_out),
        float_bytes,
        _size(list(written)),
        {node.name: bits for node, bits in draft.widths.items() if bits > activations},
        [node.name for node in placements if node.provider == CPU != target.name],
    )


def _split(feeds: Sequence[Feed]) -> tuple[list[Feed], list[Feed]]:
    """Those to calibrate with, and a quarter to measure with."""
    if len(feeds) < 2:
        raise InvalidArgument("a largest error needs 2 feeds or more, to keep some for measuring")
    held_out = spread(feeds[::-1], min(math.ceil(len(feeds) / 4), _HELD_OUT_FEEDS))
    return [feed for feed in feeds if feed not in held_out], held_out


def _check_output(path: Path, sources: Sequence[Path], overwrite: bool) -> None:
    if not path.parent.is_dir() or path.is_dir():
        raise InvalidArgument(f"{str(path)!r} is not a file in a folder that exists")
    for file in filter(Path.exists, (path, weights_file(path))):
        if any(map(file.samefile, sources)):
            raise InvalidArgument(f"{str(file)!r} belongs to the float model: give another output")
        if not overwrite:
            raise InvalidArgument(f"{str(file)!r} exists: pass --force, or overwrite=True")


def _size(files: Sequence[Path]) -> int:
    return sum(file.stat().st_size for file in files)

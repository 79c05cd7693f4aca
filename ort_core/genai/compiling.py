"""Writing a model's folder with its two graphs of fixed shapes compiled."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from ort_core.context.publishing import Chunks, publish
from ort_core.context.request import PATH_KEY, WEIGHTS_KEY
from ort_core.genai.config import Config
from ort_core.genai.errors import BadValue
from ort_core.genai.fixed_engine import needs_fixed_shapes, step_session
from ort_core.genai.folders import GENAI_CONFIG
from ort_core.genai.spec import ModelSpec
from ort_core.partitioning.explanation import Explanation

_TOKEN, _CHUNK, _WEIGHTS = "token_ctx.onnx", "chunk_ctx.onnx", "host_weights.bin"
_TEXT_FILES = ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja")
_BLOCK = 1 << 24  # bytes


def compile_folder(
    config: Config, target: Path, may_overwrite: bool = False
) -> tuple[list[Path], Explanation]:
    """The files, which appear together, and where the nodes run that compute one token."""
    spec = config.spec()
    writing = {**spec.session.config_entries, "ep.context_enable": "1", WEIGHTS_KEY: _WEIGHTS}
    spec = replace(spec, session=replace(spec.session, config_entries=writing))
    _check(spec, target, may_overwrite)
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".") as scratch:
        for name, tokens in ((_CHUNK, spec.fixed.chunk_size), (_TOKEN, 1)):
            entries = {PATH_KEY: str(Path(scratch, name)), "ep.share_ep_contexts": "1"}
            entries["ep.stop_share_ep_contexts"] = str(int(name == _TOKEN))
            explanation = step_session(spec, tokens, entries).explain()
        texts = filter(Path.exists, (spec.folder / name for name in _TEXT_FILES))
        sources = sorted([*Path(scratch).iterdir(), *texts])
        files: dict[Path, Chunks] = {target / path.name: _blocks(path) for path in sources}
        files[target / GENAI_CONFIG] = [_config_text(config, spec).encode()]
        target.mkdir(exist_ok=True)
        publish(files, may_overwrite)
    return [*files], explanation


def _check(spec: ModelSpec, target: Path, may_overwrite: bool) -> None:
    if spec.fixed.chunk_file:
        raise BadValue(f"{spec.folder} is compiled already: compile the original folder instead")
    if not needs_fixed_shapes(spec):
        raise BadValue("a chat model is compiled only for a provider of fixed shapes, such as qnn")
    if target.exists() and target.samefile(spec.folder):
        raise BadValue(f"{str(target)!r} is the model's own folder: give another")
    if target.exists() and any(target.iterdir()) and not may_overwrite:
        raise BadValue(f"{str(target)!r} is not empty: pass --force to overwrite its files")


def _blocks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from iter(partial(file.read, _BLOCK), b"")


def _config_text(config: Config, spec: ModelSpec) -> str:
    """The providers' options are left out, since those for compiling may not suit a run."""
    values, fixed = config.values(), spec.fixed
    sizes = {"capacity": fixed.capacity, "chunk_size": fixed.chunk_size, "chunk_filename": _CHUNK}
    session: dict[str, object] = {"provider_options": [{name: {}} for name in spec.providers]}
    decoder = {"filename": _TOKEN, "fixed_shapes": sizes, "session_options": session}
    values["model"]["decoder"] |= decoder
    return json.dumps(values, indent=4) + "\n"

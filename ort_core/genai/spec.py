"""What a config says of a model, checked."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from ort_core.genai.errors import BadValue
from ort_core.genai.fields import Fields
from ort_core.genai.search import SearchOptions
from ort_core.session.options import SessionOptions

_OTHER_PARTS = ("encoder", "vision", "speech", "embedding")
_CAPACITY, _CHUNK = 2048, 64  # tokens, on providers of fixed shapes
_SHORT_CONTEXTS = {"phi3": 4096, "phimoe": 4096, "phi3small": 8192}  # their configs do not say


@dataclass(frozen=True)
class DecoderNames:
    """The model's inputs and outputs. `caches` has a past and its present, with %d for a layer."""

    input_ids: str
    attention_mask: str
    position_ids: str
    logits: str
    caches: tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class FixedSizes:
    """For providers of fixed shapes. A compiled folder has a `chunk_file` beside the token's."""

    capacity: int
    chunk_size: int
    chunk_file: Path | None


@dataclass(frozen=True)
class ModelSpec:
    """`key_heads` and `head_size` are 0 if the config does not give them.

    A model with LongRoPE encodes all its positions anew once it has more than `short_context`.
    """

    folder: Path
    file: Path
    type: str
    vocab_size: int
    context_length: int
    short_context: int
    bos_token: int
    eos_tokens: tuple[int, ...]
    pad_token: int
    key_heads: int
    head_size: int
    names: DecoderNames
    fixed: FixedSizes
    search: SearchOptions
    session: SessionOptions
    providers: Mapping[str, Mapping[str, str]]


def read_spec(config: Fields, folder: Path) -> ModelSpec:
    model = config.section("model")
    decoder, kind = model.section("decoder"), model.get("type", str)
    if parts := [name for name in _OTHER_PARTS if name in model]:
        raise BadValue(f"{config.origin} has model.{parts[0]}, and only text models are run")
    if "pipeline" in decoder:
        raise BadValue(f"{config.origin} has model.decoder.pipeline, and must name one ONNX file")
    context, eos = model.count("context_length"), model.tokens("eos_token_id")
    search = SearchOptions(max_length=context).updated(config.section("search", optional=True))
    session = decoder.section("session_options", optional=True)
    short = model.get("short_context_length", int, _SHORT_CONTEXTS.get(kind, 0))
    return ModelSpec(
        folder=folder,
        file=_file(decoder, folder),
        type=kind,
        vocab_size=model.count("vocab_size"),
        context_length=context,
        short_context=short,
        bos_token=(*model.tokens("bos_token_id"), 0)[0],
        eos_tokens=eos,
        pad_token=(*model.tokens("pad_token_id"), *eos, 0)[0],
        key_heads=decoder.count("num_key_value_heads", 0),
        head_size=decoder.count("head_size", 0),
        names=_names(decoder),
        fixed=_fixed(decoder.section("fixed_shapes", optional=True), folder, short or context),
        search=search,
        session=_session_options(session),
        providers=read_providers(session),
    )


def _fixed(sizes: Fields, folder: Path, most: int) -> FixedSizes:
    capacity = max(min(sizes.count("capacity", _CAPACITY), most), 2)
    file = _file(sizes, folder, "chunk_filename") if "chunk_filename" in sizes else None
    return FixedSizes(capacity, min(sizes.count("chunk_size", _CHUNK), capacity // 2), file)


def _file(decoder: Fields, folder: Path, field: str = "filename") -> Path:
    name = PureWindowsPath(decoder.get(field, str))
    if name.anchor or ".." in name.parts or not name.parts:
        decoder.refuse(field, "a file within the model's folder")
    return folder.joinpath(*name.parts)


def _names(decoder: Fields) -> DecoderNames:
    inputs, outputs = (decoder.section(name, optional=True) for name in ("inputs", "outputs"))
    caches = [
        (
            inputs.get(f"past_{part}_names", str, f"past_key_values.%d.{part}"),
            outputs.get(f"present_{part}_names", str, f"present.%d.{part}"),
        )
        for part in ("key", "value")
    ]
    ids, mask, positions = (
        inputs.get(name, str, name) for name in ("input_ids", "attention_mask", "position_ids")
    )
    return DecoderNames(ids, mask, positions, outputs.get("logits", str, "logits"), tuple(caches))


def _session_options(session: Fields) -> SessionOptions:
    entries = {key: value for key, value in session.values.items() if "." in key}
    entries |= session.get("config_entries", dict, {})
    return SessionOptions(
        session.get("intra_op_num_threads", int, 0),
        config_entries={key: str(value) for key, value in entries.items()},
        enable_cpu_mem_arena=session.get("enable_cpu_mem_arena", bool, True),
        enable_profiling="enable_profiling" in session,
        profile_file_prefix=session.get("enable_profiling", str, ""),
    )


def read_providers(session: Fields) -> dict[str, dict[str, str]]:
    providers = {}
    for entry in session.get("provider_options", list, []):
        if not isinstance(entry, dict) or not all(isinstance(x, dict) for x in entry.values()):
            session.refuse("provider_options", 'a list such as [{"qnn": {}}]')
        for name, options in entry.items():
            providers[name] = {key: str(value) for key, value in options.items()}
    return providers

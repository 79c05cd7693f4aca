"""An Optimum export's config, in the form of genai_config.json."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ort_core.genai.errors import BadValue, MissingFile
from ort_core.genai.fields import Fields
from ort_core.genai.folders import EXPORT_CONFIG, EXPORT_FILES
from ort_core.genai.search import SearchOptions

_CONTEXT_NAMES = ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length")
_SEARCH_NAMES = ("do_sample", "temperature", "top_k", "top_p", "repetition_penalty")
_DEFAULT_CONTEXT = 2048  # for models with no table of positions, such as BLOOM


def genai_form(folder: Path, file: Path | None) -> dict[str, Any]:
    outer = Fields.read(folder / EXPORT_CONFIG)
    if outer.get("is_encoder_decoder", bool, False):
        raise BadValue(f"{outer.origin}: the model has an encoder, and must be a decoder alone")
    config = outer.section("text_config") if "text_config" in outer else outer
    generation = Fields.read(folder / "generation_config.json", optional=True)
    file = file or next((folder / name for name in EXPORT_FILES if (folder / name).exists()), None)
    if file is None:
        raise MissingFile(
            f"{str(folder)!r} has none of {EXPORT_FILES}: name its ONNX file, or export one"
        )

    def tokens(name: str) -> list[int]:
        return [*(generation.tokens(name) or config.tokens(name) or outer.tokens(name))]

    def first_count(*names: str) -> int | None:
        return next((config.count(name) for name in names if name in config), None)

    heads, width = (
        first_count("num_attention_heads", "n_head"),
        first_count("hidden_size", "n_embd"),
    )
    decoder = {
        "filename": file.relative_to(folder).as_posix(),
        "num_key_value_heads": first_count("num_key_value_heads") or heads,
        "head_size": first_count("head_dim") or (heads and width and width // heads),
    }
    search = {name: generation.values[name] for name in _SEARCH_NAMES if name in generation}
    SearchOptions().updated(Fields(search, generation.origin))  # so that an error names this file
    model = {
        "type": outer.get("model_type", str),
        "vocab_size": config.count("vocab_size"),
        "context_length": first_count(*_CONTEXT_NAMES) or _DEFAULT_CONTEXT,
        "short_context_length": _short_context(config),
        "decoder": decoder,
    }
    model |= {name: tokens(name) for name in ("bos_token_id", "eos_token_id", "pad_token_id")}
    return {"model": model, "search": search}


def _short_context(config: Fields) -> int:
    rope = config.section(
        "rope_scaling" if "rope_scaling" in config else "rope_parameters", optional=True
    )
    name = "original_max_position_embeddings"
    return (rope if name in rope else config).count(name, 0) if "long_factor" in rope else 0

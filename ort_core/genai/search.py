"""The options that say how tokens are chosen, and how many."""

from __future__ import annotations

import math
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from ort_core.genai.errors import BadValue
from ort_core.genai.fields import Fields

_POSITIVE = math.ulp(0)
_RANGES: dict[str, tuple[float, float, str]] = {
    "batch_size": (1, 2**16, "from 1 to 65,536"),
    "num_beams": (1, 1, "1, since there is no beam search"),
    "num_return_sequences": (1, 1, "1: use a batch for more sequences"),
    "random_seed": (-1, math.inf, "at least 0, or -1 for a new seed each time"),
    "repetition_penalty": (_POSITIVE, math.inf, "above 0"),
    "top_p": (0, 1, "from 0 to 1"),
    "length_penalty": (-math.inf, math.inf, "a number"),
}


@dataclass(frozen=True)
class SearchOptions:
    """Lengths include the prompt. The fields from `num_beams` on have no effect."""

    batch_size: int = 1
    max_length: int = 0
    min_length: int = 0
    chunk_size: int = 0
    do_sample: bool = False
    temperature: float = 1.0
    top_k: int = 50
    top_p: float = 1.0
    repetition_penalty: float = 1.0
    no_repeat_ngram_size: int = 0
    random_seed: int = -1
    stop_tokens: tuple[int, ...] = ()
    num_beams: int = 1
    num_return_sequences: int = 1
    diversity_penalty: float = 0.0
    early_stopping: bool = True
    length_penalty: float = 1.0
    past_present_share_buffer: bool = True

    def updated(self, given: Fields) -> SearchOptions:
        names = [field.name for field in fields(self)]
        if unknown := [name for name in given.values if name not in names]:
            raise BadValue(
                f"{given.origin}: {given.prefix}{unknown[0]} is unknown. "
                f"The search options are {', '.join(names)}"
            )
        return replace(self, **{name: _checked(given, name) for name in names if name in given})


def _checked(given: Fields, name: str) -> Any:
    kind, value = type(getattr(SearchOptions, name)), given.values[name]
    if kind is tuple:
        return replace(given, values={name: np.asarray(value, object).tolist()}).tokens(name)
    if kind is bool:
        return bool(value) if value in (False, True) else given.refuse(name, "true or false")
    is_number = isinstance(value, int | float | np.integer | np.floating)
    if not is_number or isinstance(value, bool) or not abs(value) < math.inf:
        given.refuse(name, "a number")
    if kind is int and value % 1:  # `get_search_options` of onnxruntime-genai gives floats
        given.refuse(name, "a whole number")
    least, most, wanted = _RANGES.get(name, (0, math.inf, "at least 0"))
    return kind(value) if least <= kind(value) <= most else given.refuse(name, wanted)

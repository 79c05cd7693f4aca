"""What a session is told so that it runs one step of a decoder with fixed shapes."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass

from ort_core.errors import InvalidGraph

FIXED_STEP = "session.decoder_step"  # ort_core.genai sets it


@dataclass(frozen=True)
class FixedStep:
    """The first four fields name inputs and outputs, and `constants` fixes other inputs.

    Only a step of one token has logits. `heads` and `size` are for caches that leave them open.
    """

    input_ids: str
    attention_mask: str
    position_ids: str
    logits: str
    constants: dict[str, int]
    tokens: int
    capacity: int
    heads: int
    size: int

    @staticmethod
    def parse(text: str) -> FixedStep:
        return FixedStep(**json.loads(text))

    def text(self) -> str:
        return json.dumps(asdict(self))


class NoFixedStep(InvalidGraph):
    """The decoder cannot be given fixed shapes."""

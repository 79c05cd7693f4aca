"""What a context written here says of its binaries, in an attribute of its own."""

from __future__ import annotations

import json
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass

import numpy as np

from ort_core.provider import Array
from ort_qnn.guards import Guards
from ort_qnn.options import QnnOptions

MANIFEST = "ort_qnn_manifest"


@dataclass(frozen=True)
class Part:
    """One chip's binary. The library would load one with flipped bits, and compute with it."""

    soc_model: int
    htp_arch: int
    size: int
    crc32: int


@dataclass(frozen=True)
class Manifest:
    """The binaries of `parts` follow one another. `guards` are by the name of the graph."""

    parts: Sequence[Part]
    guards: Mapping[str, Guards]

    @staticmethod
    def of(
        chips: Sequence[QnnOptions], binaries: Sequence[bytes], guards: Mapping[str, Guards]
    ) -> Manifest:
        pairs = zip(chips, binaries, strict=True)
        return Manifest(
            [Part(c.soc_model, c.htp_arch, len(b), zlib.crc32(b)) for c, b in pairs], guards
        )

    def text(self) -> str:
        return json.dumps(asdict(self), separators=(",", ":"))

    @staticmethod
    def parse(text: object) -> Manifest:
        try:
            found = json.loads(str(text))
            guards = {name: Guards(**fields) for name, fields in found["guards"].items()}
            return Manifest([Part(**fields) for fields in found["parts"]], guards)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise ValueError(f"its attribute {MANIFEST} is damaged: {error!r}") from None

    def binaries(self, data: Array, chip: QnnOptions) -> list[Array]:
        """Those to try, in order: the one for `chip` if there is one, and otherwise all."""
        binaries = np.split(data, np.cumsum([part.size for part in self.parts[:-1]], dtype=int))
        pairs = list(zip(self.parts, binaries, strict=True))
        if any(zlib.crc32(binary.data) != part.crc32 for part, binary in pairs):
            raise ValueError("it is damaged, or belongs to another model: its checksum differs")
        named = [
            binary
            for part, binary in pairs
            if 0 != part.soc_model == chip.soc_model or 0 != part.htp_arch == chip.htp_arch
        ]
        return named or binaries

"""The provider's state on the directml back end."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from ort_core.provider import Settings

if TYPE_CHECKING:
    from ort_dml.directml.backend import DirectMlBackend


@dataclass(frozen=True)
class Provider:
    """One session's use of an adapter. Its device memory is freed when it and its programs go."""

    backend: DirectMlBackend
    settings: Settings

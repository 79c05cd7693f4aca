"""A loaded model."""

from __future__ import annotations

import os
import warnings
from functools import cached_property

import numpy as np

from ort_core.genai.config import Config
from ort_core.genai.decoder import Engine
from ort_core.genai.errors import BadValue
from ort_core.genai.fixed_engine import FixedEngine, needs_fixed_shapes
from ort_core.genai.session_engine import SessionEngine, open_session
from ort_core.genai.signature import Signature
from ort_core.genai.spec import ModelSpec
from ort_core.graph.types import Array
from ort_core.partitioning.explanation import Explanation
from ort_core.plugins.discovery import CPU, full_name
from ort_core.session.fixed_step import NoFixedStep
from ort_core.session.inference_session import InferenceSession

_DEVICE_TYPES = {"Dml": "DirectML", "QNN": "QnnWithSharedMemory", "WebGpu": "WebGPU"}


class Model:
    """Many generators may share one, from any threads."""

    def __init__(self, source: Config | str | os.PathLike[str]) -> None:
        self.spec = (source if isinstance(source, Config) else Config(source)).spec()
        self.engine = _open_engine(self.spec)

    @property
    def type(self) -> str:
        return self.spec.type

    @property
    def device_type(self) -> str:
        name = full_name(next(iter(self.spec.providers), CPU)).removesuffix("ExecutionProvider")
        return _DEVICE_TYPES.get(name, name)

    def explain(self) -> Explanation:
        """Which provider took each node, and why the providers before it did not."""
        return self.engine.explain()

    def output_for(self, name: str, tokens: Array, mask: Array) -> Array:
        """Any output of the model for all positions of whole sequences, in one run."""
        if self.spec.fixed.chunk_file:
            raise BadValue("a compiled folder has only the last token's logits: use get_logits")
        session, signature = self._whole_session
        feeds = signature.feeds(tokens, mask, np.maximum(mask.cumsum(1) - 1, 0))
        room = tokens.shape[1] if signature.has_capacity else 0
        feeds |= {port.past: port.zeros(len(tokens), room) for port in signature.caches}
        output: Array = session.run([name], feeds)[0]
        return output

    @cached_property
    def _whole_session(self) -> tuple[InferenceSession, Signature]:
        return open_session(self.spec, logits="")


def _open_engine(spec: ModelSpec) -> Engine:
    if spec.fixed.chunk_file or needs_fixed_shapes(spec):
        try:
            return FixedEngine(spec)
        except NoFixedStep as error:
            warnings.warn(f"{error}. Each length of the text may be compiled anew", stacklevel=3)
    return SessionEngine(spec)

"""Text generation, with onnxruntime-genai's API for text models."""

from ort_core.genai.config import Config
from ort_core.genai.conversation import Chat, chat
from ort_core.genai.errors import ContextFull
from ort_core.genai.generator import Generator, GeneratorParams
from ort_core.genai.model import Model
from ort_core.genai.process import (
    disable_telemetry_events,
    enable_telemetry_events,
    is_cuda_available,
    is_dml_available,
    is_openvino_available,
    is_qnn_available,
    is_webgpu_available,
    set_log_options,
)
from ort_core.genai.tensor import Tensor
from ort_core.genai.tokenizer import Tokenizer, TokenizerStream

__all__ = [
    "Chat",
    "Config",
    "ContextFull",
    "Generator",
    "GeneratorParams",
    "Model",
    "Tensor",
    "Tokenizer",
    "TokenizerStream",
    "chat",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "is_cuda_available",
    "is_dml_available",
    "is_openvino_available",
    "is_qnn_available",
    "is_webgpu_available",
    "set_log_options",
]

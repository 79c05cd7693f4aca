"""An ONNX inference runtime in pure Python, with onnxruntime's session API."""

from ort_core.errors import (
    EPFail,
    Fail,
    InvalidArgument,
    InvalidGraph,
    InvalidProtobuf,
    NoSuchFile,
    NotImplemented,
    RuntimeException,
)
from ort_core.graph.description import ModelMetadata, NodeArg
from ort_core.partitioning.explanation import Explanation, Placement
from ort_core.plugins.discovery import (
    PluginWarning,
    get_available_providers,
    register_provider,
    unregister_provider,
)
from ort_core.session.inference_session import InferenceSession
from ort_core.session.options import (
    ExecutionMode,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)

__version__ = "0.1.0"

__all__ = [
    "EPFail",
    "ExecutionMode",
    "Explanation",
    "Fail",
    "GraphOptimizationLevel",
    "InferenceSession",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "ModelMetadata",
    "NoSuchFile",
    "NodeArg",
    "NotImplemented",
    "Placement",
    "PluginWarning",
    "RunOptions",
    "RuntimeException",
    "SessionOptions",
    "get_available_providers",
    "register_provider",
    "unregister_provider",
]

"""The names that `ort_core` offers."""

from ort_core.drop_in import replace_onnxruntime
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
from ort_core.session.io_binding import IOBinding
from ort_core.session.options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from ort_core.session.ort_value import OrtValue
from ort_core.session.process import (
    disable_telemetry_events,
    enable_telemetry_events,
    get_all_providers,
    get_build_info,
    get_device,
    get_version_string,
    preload_dlls,
    set_default_logger_severity,
    set_default_logger_verbosity,
)

__all__ = [
    "EPFail",
    "ExecutionMode",
    "ExecutionOrder",
    "Explanation",
    "Fail",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "ModelMetadata",
    "NoSuchFile",
    "NodeArg",
    "NotImplemented",
    "OrtValue",
    "Placement",
    "PluginWarning",
    "RunOptions",
    "RuntimeException",
    "SessionOptions",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_version_string",
    "preload_dlls",
    "register_provider",
    "replace_onnxruntime",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "unregister_provider",
]

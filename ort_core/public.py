"""The names that `ort_core` offers. The rarer ones are imported on first use."""

from importlib import import_module
from typing import TYPE_CHECKING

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
from ort_core.session.ort_value import OrtValue, copy_tensors
from ort_core.session.process import (
    set_default_logger_severity,
    set_global_thread_pool_sizes,
    set_seed,
)

if TYPE_CHECKING:
    from ort_core.compat.absent import (
        AdapterFormat,
        LoraAdapter,
        ModelPackage,
        ModelPackageComponentContext,
        ModelPackageContext,
        ModelPackageOptions,
        ModelPackageWriteMode,
        OrtEpContextData,
        OrtEpContextDataBuffer,
        OrtExternalInitializerInfo,
        OrtSparseFormat,
        OrtSyncStream,
        OrtValueVector,
        SessionIOBinding,
        SparseTensor,
        set_default_logger_callback,
    )
    from ort_core.compat.assignment import OrtEpAssignedNode, OrtEpAssignedSubgraph
    from ort_core.compat.devices import (
        OrtEpDevice,
        OrtExecutionProviderDevicePolicy,
        OrtHardwareDevice,
        OrtHardwareDeviceType,
        get_ep_devices,
        register_execution_provider_library,
        unregister_execution_provider_library,
    )
    from ort_core.compat.drop_in import replace_onnxruntime
    from ort_core.compat.memory import (
        OrtAllocatorType,
        OrtArenaCfg,
        OrtDevice,
        OrtDeviceMemoryType,
        OrtDeviceVendorId,
        OrtMemoryInfo,
        OrtMemoryInfoDeviceType,
        OrtMemType,
        create_and_register_allocator,
        create_and_register_allocator_v2,
    )
    from ort_core.compat.process import (
        cuda_version,
        disable_telemetry_events,
        enable_telemetry_events,
        get_all_providers,
        get_build_info,
        get_device,
        get_version_string,
        has_collective_ops,
        package_name,
        preload_dlls,
        print_debug_info,
        set_default_logger_verbosity,
        version,
    )
    from ort_core.session.model_compiler import ModelCompiler, OrtCompileApiFlags
else:

    def __getattr__(name):
        rare = "process", "drop_in", "absent", "memory", "devices", "assignment"
        modules = [*(f"compat.{part}" for part in rare), "session.model_compiler"]
        for module in modules if name in __all__ else ():
            if name in (members := vars(import_module(f"ort_core.{module}"))):
                return globals().setdefault(name, members[name])
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return __all__


__all__ = [
    "AdapterFormat",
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
    "LoraAdapter",
    "ModelCompiler",
    "ModelMetadata",
    "ModelPackage",
    "ModelPackageComponentContext",
    "ModelPackageContext",
    "ModelPackageOptions",
    "ModelPackageWriteMode",
    "NoSuchFile",
    "NodeArg",
    "NotImplemented",
    "OrtAllocatorType",
    "OrtArenaCfg",
    "OrtCompileApiFlags",
    "OrtDevice",
    "OrtDeviceMemoryType",
    "OrtDeviceVendorId",
    "OrtEpAssignedNode",
    "OrtEpAssignedSubgraph",
    "OrtEpContextData",
    "OrtEpContextDataBuffer",
    "OrtEpDevice",
    "OrtExecutionProviderDevicePolicy",
    "OrtExternalInitializerInfo",
    "OrtHardwareDevice",
    "OrtHardwareDeviceType",
    "OrtMemType",
    "OrtMemoryInfo",
    "OrtMemoryInfoDeviceType",
    "OrtSparseFormat",
    "OrtSyncStream",
    "OrtValue",
    "OrtValueVector",
    "Placement",
    "PluginWarning",
    "RunOptions",
    "RuntimeException",
    "SessionIOBinding",
    "SessionOptions",
    "SparseTensor",
    "copy_tensors",
    "create_and_register_allocator",
    "create_and_register_allocator_v2",
    "cuda_version",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_ep_devices",
    "get_version_string",
    "has_collective_ops",
    "package_name",
    "preload_dlls",
    "print_debug_info",
    "register_execution_provider_library",
    "register_provider",
    "replace_onnxruntime",
    "set_default_logger_callback",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_global_thread_pool_sizes",
    "set_seed",
    "unregister_execution_provider_library",
    "unregister_provider",
    "version",
]

"""onnxruntime-genai's functions for the whole process."""

from functools import partial

from ort_core.plugins.discovery import installed_providers


def _is_installed(name: str) -> bool:
    return f"{name}ExecutionProvider" in installed_providers()


is_cuda_available = partial(_is_installed, "CUDA")
is_dml_available = partial(_is_installed, "Dml")
is_openvino_available = partial(_is_installed, "OpenVINO")
is_qnn_available = partial(_is_installed, "QNN")
is_webgpu_available = partial(_is_installed, "WebGpu")


def set_log_options(**_: object) -> None:
    """Generation writes no log."""


def disable_telemetry_events() -> None:
    """There is no telemetry."""


enable_telemetry_events = disable_telemetry_events

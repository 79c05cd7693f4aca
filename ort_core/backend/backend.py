"""Making sessions through ONNX's backend API."""

from __future__ import annotations

from typing import Any, NoReturn

import onnx
from onnx.backend.base import Backend

from ort_core.backend.backend_rep import OnnxRuntimeBackendRep, with_fields
from ort_core.compat.devices import OrtExecutionProviderDevicePolicy
from ort_core.compat.process import get_device
from ort_core.session.inference_session import InferenceSession
from ort_core.session.options import SessionOptions

_GPU_NAMES = ("GPU", "CUDA")  # the latter is ONNX's only name for one


class OnnxRuntimeBackend(Backend):
    """The device is the CPU unless one is named."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        kind = device.partition(":")[0]
        return kind == "CPU" or (kind in _GPU_NAMES and get_device() == "GPU")

    @classmethod
    def is_compatible(cls, model: Any, device: str | None = None, **kwargs: Any) -> bool:
        return cls.supports_device(device or "CPU")

    @classmethod
    def prepare(cls, model: Any, device: str | None = None, **kwargs: Any) -> OnnxRuntimeBackendRep:
        """`model` is a ModelProto, a path, bytes or a session. `kwargs` may be session options."""
        if isinstance(model, OnnxRuntimeBackendRep):
            return model
        if isinstance(model, InferenceSession):
            return OnnxRuntimeBackendRep(model)
        if not cls.is_compatible(model, device):
            raise RuntimeError(f"this machine has no device {device!r}: use 'CPU'")
        options = with_fields(SessionOptions(), kwargs)
        if device and device.startswith(_GPU_NAMES):
            options.set_provider_selection_policy(OrtExecutionProviderDevicePolicy.PREFER_GPU)
        source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
        return OnnxRuntimeBackendRep(InferenceSession(source, options))

    @classmethod
    def run_model(cls, model: Any, inputs: Any, device: str | None = None, **kwargs: Any) -> Any:
        return cls.prepare(model, device, **kwargs).run(inputs, **kwargs)

    @classmethod
    def run_node(cls, *_arguments: Any, **_keywords: Any) -> NoReturn:
        raise NotImplementedError("a node cannot run alone: put it in a model, and use run_model")


is_compatible = OnnxRuntimeBackend.is_compatible
prepare = OnnxRuntimeBackend.prepare
run = OnnxRuntimeBackend.run_model
supports_device = OnnxRuntimeBackend.supports_device

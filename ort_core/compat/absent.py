"""Classes and functions that ort-core does not have. They can be imported, and using them says
what to use instead.
"""

from __future__ import annotations

from typing import Any, NoReturn


class _Refusal(NotImplementedError, AttributeError):
    """An AttributeError too, so that `hasattr` tells a program what is missing."""


class _Absent(type):
    """The docstring of such a class is the remedy."""

    def refusal(cls) -> Exception:
        return _Refusal(f"ort-core has no {cls.__name__}: {cls.__doc__}")

    def __call__(cls, *_arguments: Any, **_keywords: Any) -> NoReturn:
        raise cls.refusal()

    def __getattr__(cls, name: str) -> NoReturn:
        raise cls.refusal()


def _absent(name: str, remedy: str) -> _Absent:
    return _Absent(name, (), {"__doc__": remedy, "__module__": __name__})


_ADAPTERS = "feed the adapter's weights as inputs, or give them with SessionOptions.add_initializer"
_SPARSE = "use dense arrays. A model's own sparse initializers work"
_PACKAGES = "give InferenceSession the .onnx file of the package's variant"
_CALLBACKS = "embed the context, and use ModelCompiler.compile_to_bytes or compile_to_stream"

AdapterFormat = _absent("AdapterFormat", _ADAPTERS)
LoraAdapter = _absent("LoraAdapter", _ADAPTERS)
SparseTensor = _absent("SparseTensor", _SPARSE)
OrtSparseFormat = _absent("OrtSparseFormat", _SPARSE)
ModelPackage = _absent("ModelPackage", _PACKAGES)
ModelPackageComponentContext = _absent("ModelPackageComponentContext", _PACKAGES)
ModelPackageContext = _absent("ModelPackageContext", _PACKAGES)
ModelPackageOptions = _absent("ModelPackageOptions", _PACKAGES)
ModelPackageWriteMode = _absent("ModelPackageWriteMode", _PACKAGES)
OrtEpContextData = _absent("OrtEpContextData", _CALLBACKS)
OrtEpContextDataBuffer = _absent("OrtEpContextDataBuffer", _CALLBACKS)
OrtExternalInitializerInfo = _absent(
    "OrtExternalInitializerInfo", "give ModelCompiler an external_initializers_file_path"
)
OrtSyncStream = _absent("OrtSyncStream", "use run_async, since a run is over when it returns")
OrtValueVector = _absent("OrtValueVector", "use lists of OrtValue, with run_with_ort_values")
SessionIOBinding = _absent("SessionIOBinding", "use session.io_binding()")
set_default_logger_callback = _absent(
    "set_default_logger_callback",
    "its messages are Python warnings or go to stderr, so use logging.captureWarnings",
)

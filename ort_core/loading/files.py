"""Files that a model refers to. They must lie in the model's folder. This imports no onnx."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextvars import ContextVar
from pathlib import Path, PureWindowsPath

from ort_core.errors import InvalidGraph, NoSuchFile

FOLDER_KEY = "session.model_external_initializers_file_folder_path"

# How files that are taken for models begin: an offset, the bytes there, and what the file is.
_SIGNATURES = (
    (0, b"version https://git-lfs", "a Git LFS pointer: run `git lfs pull` to get the file itself"),
    (0, b"<", "a web page or another HTML or XML text: download the raw file"),
    (0, b"{", "JSON text, such as a server's error message"),
    (0, b"ir_version", "ONNX in text form: save it in the binary form"),
    (0, b"PK\x03\x04", "a ZIP archive, such as a PyTorch checkpoint: unpack it, or export to ONNX"),
    (0, b"\x1f\x8b", "compressed with gzip: unpack it"),
    (0, b"\x80\x02", "a Python pickle: export the model to ONNX"),
    (0, b"\x80\x04", "a Python pickle: export the model to ONNX"),
    (0, b"\x89HDF", "an HDF5 file, such as a Keras model: export it to ONNX"),
    (0, b"GGUF", "a GGUF file: use an ONNX export of the model"),
    (4, b"ORTM", "in onnxruntime's own .ort format: use the .onnx file that it was made from"),
    (4, b"TFL3", "a TensorFlow Lite model: convert it to ONNX"),
    (8, b'{"', "a safetensors file, which has only weights: use an ONNX export of the model"),
)
SIGNATURE_LENGTH = 256

on_side_file: ContextVar[Callable[[Path], None]] = ContextVar("on_side_file")
"""It is told of each side file before that is read."""


def foreign_format(start: bytes) -> str | None:
    """What a file that has turned out to be unreadable is, if its first bytes tell."""
    text = start.removeprefix(b"\xef\xbb\xbf").lstrip()
    for offset, signature, description in _SIGNATURES:
        if (start if offset else text).startswith(signature, offset):
            return description
    return None


def file_beside(model_path: Path | None, location: str, folder: Path | None = None) -> Path:
    """The file that a model calls `location`, in `folder` if one is given.

    A link may lead to the folder that the model itself really lies in, as in a download cache.
    """
    if folder is not None:
        place = f"the folder {str(folder)!r}"
        # The same for a Hugging Face cache, where the model may have been read as bytes.
        roots = [above.parent / "blobs" for above in folder.parents if above.name == "snapshots"]
    elif model_path is not None:
        place, folder, roots = "the model's folder", model_path.absolute().parent, []
    else:
        raise InvalidGraph(
            f"it refers to the file {location!r}, so load it from a path, not bytes, "
            f"or name that file's folder in the config entry {FOLDER_KEY}"
        )
    roots += [folder, model_path.resolve().parent] if model_path else [folder]
    relative = PureWindowsPath(location)  # takes either separator
    outside = InvalidGraph(f"the file {location!r} lies outside {place}")
    if relative.anchor or "\0" in location:
        raise outside
    path = Path(os.path.realpath(folder.joinpath(*relative.parts)))
    if not any(path.is_relative_to(root.resolve()) for root in roots):
        raise outside
    if not os.path.isfile(path):
        raise NoSuchFile(f"the file {location!r} does not exist in {place}")
    if notice := on_side_file.get(None):
        notice(path)
    return path

"""Finding a model's files, on this machine or on the Hugging Face hub."""

from __future__ import annotations

import os
import re
from collections.abc import Collection
from pathlib import Path, PurePosixPath

from ort_core.genai.errors import MissingFile, import_extra

GENAI_CONFIG, EXPORT_CONFIG = "genai_config.json", "config.json"
EXPORT_FILES = [
    f"{folder}{name}.onnx" for name in ("model", "decoder_model_merged") for folder in ("", "onnx/")
]
_BUILDER = "`python -m onnxruntime_genai.models.builder`"
_HUB_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)((?:/\w[\w.-]*)*)/?")


def locate(source: str | os.PathLike[str]) -> tuple[Path, Path | None]:
    """The folder that has the model's config, and the ONNX file if `source` names one."""
    path = Path(source).expanduser()
    if not path.exists():
        name = _HUB_NAME.fullmatch(source) if isinstance(source, str) else None
        if name is None or Path(path.parts[0]).exists():  # a mistyped path stays on this machine
            raise MissingFile(f"there is no model folder {os.fspath(source)!r}")
        path = _download(name[1], name[2].lstrip("/"))
    path = path.absolute()
    file = path if path.is_file() and path.suffix.lower() == ".onnx" else None
    start = path if path.is_dir() else path.parent
    for folder in (start, start.parent) if start.name == "onnx" else (start,):
        if (folder / GENAI_CONFIG).exists() or (folder / EXPORT_CONFIG).exists():
            return folder, file
    raise MissingFile(f"{str(start)!r} has neither {GENAI_CONFIG} nor {EXPORT_CONFIG}")


def _download(repository: str, inner: str) -> Path:
    """A model that was downloaded before opens without a network too."""
    hub = import_extra("huggingface_hub")
    try:
        files = hub.list_repo_files(repository)
    except Exception as error:  # its HTTP client's errors have no common base with its own
        try:
            return Path(hub.snapshot_download(repository, local_files_only=True), inner)
        except OSError:
            message = f"{repository!r} is no folder, and the hub does not give it: {error}"
            raise MissingFile(message) from error
    wanted = wanted_files(files, repository, inner)
    return Path(hub.snapshot_download(repository, allow_patterns=wanted), inner)


def wanted_files(files: Collection[str], repository: str, inner: str) -> list[str]:
    """Those of one model. A repository often has several, and PyTorch's weights too."""
    place = PurePosixPath(inner)
    if str(place / GENAI_CONFIG) in files:
        return [file for file in files if PurePosixPath(file).parent == place]
    names = [inner] if place.suffix == ".onnx" else [str(place / name) for name in EXPORT_FILES]
    if not (model := next((name for name in names if name in files), None)):
        folders = [file.rpartition("/")[0] for file in files if file.endswith(GENAI_CONFIG)]
        found = folders or [file for file in files if file.endswith(".onnx")]
        choices = "".join(f"\n  {repository}/{choice}" for choice in found)
        remedy = f"Name one of these:{choices}" if found else f"Convert it with {_BUILDER}"
        raise MissingFile(f"the hub has no ONNX model at {str(repository / place)!r}. {remedy}")
    homes = PurePosixPath(model).parents[:2]
    return [
        file
        for file in files
        if file.startswith(model)  # with its external data
        or (file.endswith((".json", ".jinja")) and PurePosixPath(file).parent in homes)
    ]

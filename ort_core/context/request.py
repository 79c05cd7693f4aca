"""What a session's `ep.context_*` config entries ask to be written."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from ort_core.errors import InvalidArgument
from ort_core.plugins.records import Settings, is_on

PATH_KEY = "ep.context_file_path"
WEIGHTS_KEY = "ep.context_model_external_initializers_file_name"
OVERWRITE_KEY = "ep.context_overwrite"
SMALLEST_WEIGHT = 1024  # bytes. A smaller tensor stays in its protobuf message.


@dataclass(frozen=True)
class ContextRequest:
    """`weights_file` is for the weights of nodes that stay plain ONNX. A request that `is_shared`
    joins a group, which is written when the one that `is_last` has joined.
    """

    path: Path
    is_embedded: bool
    name_prefix: str
    weights_file: str
    may_overwrite: bool
    is_shared: bool
    is_last: bool
    smallest_weight: int = SMALLEST_WEIGHT

    @staticmethod
    def of(settings: Settings) -> ContextRequest | None:
        config = settings.config
        if not is_on(config, "ep.context_enable"):
            return None
        is_shared = is_on(config, "ep.share_ep_contexts")
        request = ContextRequest(
            path=_target(settings).absolute(),
            is_embedded=is_on(config, "ep.context_embed_mode"),
            name_prefix=config.get("ep.context_node_name_prefix", ""),
            weights_file=config.get(WEIGHTS_KEY, ""),
            may_overwrite=is_on(config, OVERWRITE_KEY),
            is_shared=is_shared,
            is_last=is_on(config, "ep.stop_share_ep_contexts") or not is_shared,
        )
        if request.is_shared and request.is_embedded:
            raise InvalidArgument(
                "ep.share_ep_contexts needs a side file, so ep.context_embed_mode must be 0"
            )
        name = request.weights_file
        if name == ".." or PureWindowsPath(name).name != name:
            raise InvalidArgument(f"{WEIGHTS_KEY} is {name!r}, and must be a name with no folder")
        return request


def _target(settings: Settings) -> Path:
    if given := settings.config.get(PATH_KEY):
        return Path(given)
    if settings.model_path is None:
        raise InvalidArgument(f"a model that is given as bytes needs the config entry {PATH_KEY}")
    return settings.model_path.with_name(f"{settings.model_path.stem}_ctx.onnx")

"""onnxruntime's class for writing context models."""

from __future__ import annotations

import enum
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from ort_core.compat.absent import OrtEpContextData, OrtExternalInitializerInfo
from ort_core.context.publishing import publish
from ort_core.context.request import OVERWRITE_KEY, PATH_KEY, WEIGHTS_KEY
from ort_core.errors import Fail, InvalidArgument, naming_model
from ort_core.execution.compiling import compiling
from ort_core.plugins.discovery import CPU
from ort_core.plugins.records import is_on
from ort_core.session.options import SessionOptions, overrides_of, snapshot
from ort_core.session.provider_choice import ProviderChoice, providers_in_options
from ort_core.session.settings import session_settings

if TYPE_CHECKING:
    from ort_core.context.saving import PlannedModel

_EMBED_KEY = "ep.context_embed_mode"


class OrtCompileApiFlags(enum.IntFlag):
    NONE = 0
    ERROR_IF_NO_NODES_COMPILED = 1
    ERROR_IF_OUTPUT_FILE_EXISTS = 2


class ModelCompiler:
    """Compiles a model for the providers of `sess_options`. None of them is ever skipped."""

    def __init__(
        self,
        sess_options: SessionOptions,
        input_model_path_or_bytes: str | os.PathLike[str] | bytes,
        embed_compiled_data_into_model: bool = False,
        external_initializers_file_path: str | os.PathLike[str] | None = None,
        external_initializers_size_threshold: int = 1024,
        flags: int = OrtCompileApiFlags.NONE,
        graph_optimization_level: int = 0,
        get_initializer_location_func: None = None,
    ) -> None:
        source = input_model_path_or_bytes
        if not source:
            raise ValueError("the model's path or bytes are empty")
        if get_initializer_location_func is not None:
            raise OrtExternalInitializerInfo.refusal()
        if sess_options.optimized_model_filepath:
            raise InvalidArgument("ModelCompiler writes no optimized_model_filepath: remove it")
        self._options, self._flags = snapshot(sess_options), OrtCompileApiFlags(flags)
        self._source = source if isinstance(source, bytes) else Path(source)
        self._is_embedded = embed_compiled_data_into_model
        self._weights = Path(external_initializers_file_path or "")
        self._smallest_weight = external_initializers_size_threshold
        self._binary_place: Path | None = None

    def compile_to_file(self, output_model_path: str | os.PathLike[str] | None = None) -> None:
        """By default to NAME_ctx.onnx. Side files go beside it."""
        from ort_core.context.saving import save  # imports onnx

        if self._binary_place:
            raise InvalidArgument("set_ep_context_binary_information is for bytes and streams")
        has_path = output_model_path or self._options.config_entries.get(PATH_KEY)
        if isinstance(self._source, bytes) and not has_path:
            raise InvalidArgument("a model that is given as bytes needs an output_model_path")
        path = {PATH_KEY: os.fspath(output_model_path)} if output_model_path else {}
        self._compile(path, save)

    def compile_to_bytes(self) -> bytes:
        """The context is embedded, unless `set_ep_context_binary_information` gave it a place."""
        from ort_core.context.saving import checked_files

        contents: list[bytes] = []

        def keep(model: PlannedModel) -> None:
            files = checked_files([model])
            contents.append(b"".join(files.pop(model.request.path)))
            publish(files, model.request.may_overwrite)

        if is_on(self._options.config_entries, "ep.share_ep_contexts"):
            raise InvalidArgument("models that share a context need compile_to_file")
        # This path only places and names the side files.
        place = (self._binary_place or self._weights.parent / "model").with_suffix(".unwritten")
        embedding = {} if self._binary_place else {_EMBED_KEY: "1"}
        self._compile({PATH_KEY: str(place), **embedding}, keep)
        return contents[0]

    def compile_to_stream(self, write_function: Callable[[bytes], object]) -> None:
        write_function(self.compile_to_bytes())

    def set_ep_context_binary_information(
        self, output_directory: str | os.PathLike[str], model_name: str
    ) -> None:
        if not (output_directory and model_name):
            raise InvalidArgument("the binary needs a folder and the model's name")
        self._binary_place = Path(output_directory, model_name)

    def set_ep_context_data_write_func(self, write_func: Any) -> NoReturn:
        raise OrtEpContextData.refusal()

    def clear_ep_context_data_write_func(self) -> None:
        """There is none to clear."""

    def _compile(self, entries: dict[str, str], write: Callable[[PlannedModel], None]) -> None:
        from ort_core.session.compilation import compile_model

        def checked_write(model: PlannedModel) -> None:
            self._check(model)
            request = replace(model.request, smallest_weight=self._smallest_weight)
            write(replace(model, request=request))

        keeps_files = OrtCompileApiFlags.ERROR_IF_OUTPUT_FILE_EXISTS in self._flags
        entries = {
            **self._options.config_entries,
            "ep.context_enable": "1",
            _EMBED_KEY: "1" if self._is_embedded else "0",
            OVERWRITE_KEY: "0" if keeps_files else "1",
            **({WEIGHTS_KEY: self._weights.name} if self._weights.name else {}),
            **entries,
        }
        options, source = replace(self._options, config_entries=entries), self._source
        settings = session_settings(options, source if isinstance(source, Path) else None)
        with compiling(), naming_model(source, "compile"):
            providers, _ = ProviderChoice(providers_in_options(options, source)).start(settings)
            compile_model(source, providers, settings, overrides_of(options), write=checked_write)

    def _check(self, model: PlannedModel) -> None:
        folder, given = model.request.path.parent, self._weights.parent
        if given.parts and given.resolve() != folder.resolve():
            raise InvalidArgument(
                f"external_initializers_file_path must lie beside the model, in {str(folder)!r}"
            )
        takers = {partition.provider for partition in model.plan.partitions}
        if OrtCompileApiFlags.ERROR_IF_NO_NODES_COMPILED in self._flags and not any(
            taker.name != CPU and taker.hooks.ort_save_context.get_hookimpls() for taker in takers
        ):
            raise Fail("no node was compiled for a device: see why with `ort explain`")

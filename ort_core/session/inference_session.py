"""The session."""

from __future__ import annotations

import copy
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ort_core.errors import SESSION_ERRORS, InvalidArgument
from ort_core.execution.ownership import detached
from ort_core.execution.run_state import RunState, active_run
from ort_core.execution.sequence import run_error
from ort_core.graph.description import ModelMetadata, NodeArg
from ort_core.partitioning.explanation import Explanation
from ort_core.plugins.records import Settings
from ort_core.plugins.started import StartedProvider
from ort_core.session.feeds import FeedReader
from ort_core.session.options import RunOptions, SessionOptions, default_thread_count
from ort_core.session.preparation import prepare
from ort_core.session.provider_choice import ProviderList, chosen_providers


class InferenceSession:
    """A model that is ready to run. Many threads may share one."""

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: ProviderList | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **_: Any,
    ) -> None:
        if not isinstance(path_or_bytes, str | os.PathLike | bytes):
            raise TypeError(f"a model is a path or bytes, not {type(path_or_bytes).__name__}")
        source = path_or_bytes if isinstance(path_or_bytes, bytes) else Path(path_or_bytes)
        path = source if isinstance(source, Path) else None
        options = self._options = copy.deepcopy(sess_options) or SessionOptions()
        settings = Settings(
            threads=max(options.intra_op_num_threads, 0) or default_thread_count(),
            config=options.config_entries,
            log_severity=options.log_severity_level if options.log_severity_level >= 0 else 2,
            model_path=path,
        )
        self._provider_options = chosen_providers(providers, provider_options)
        started = [StartedProvider(*choice, settings) for choice in self._provider_options.items()]
        try:
            prepared = prepare(source, started, settings, options.free_dimensions)
        except SESSION_ERRORS as error:
            model = f"the model {str(path)!r}" if path else "the model"
            raise type(error)(f"cannot load {model}: {error}") from error.__cause__
        self._description, self._explanation = prepared.description, prepared.explanation
        self._program = prepared.program
        self._has_fresh_outputs = getattr(prepared.program, "fresh_outputs", False)
        self._read_feeds = FeedReader(prepared.description).read
        self._positions = {arg.name: i for i, arg in enumerate(prepared.description.outputs)}

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """The named outputs, or all of them. They are the caller's own."""
        inputs = self._read_feeds(input_feed)
        try:
            positions = [self._positions[name] for name in output_names] if output_names else None
        except KeyError as error:
            message = f"the model has no output {error}: its outputs are {list(self._positions)}"
            raise InvalidArgument(message) from None
        try:
            if run_options is None:
                outputs = self._program(*inputs)
            else:
                outputs = self._run_with(run_options, inputs)
        except SESSION_ERRORS:
            raise
        except Exception as error:
            raise run_error("the run", error) from error
        chosen = [outputs[index] for index in positions] if positions else list(outputs)
        return chosen if self._has_fresh_outputs else detached(chosen, inputs)

    def _run_with(self, options: RunOptions, inputs: list[Any]) -> tuple[Any, ...]:
        state = RunState(options.config_entries, lambda: options.terminate)
        state.check_cancelled()
        token = active_run.set(state)
        try:
            return self._program(*inputs)
        finally:
            active_run.reset(token)

    def explain(self) -> Explanation:
        """Which provider took each node, and why the providers before it did not."""
        return self._explanation

    def get_inputs(self) -> list[NodeArg]:
        return [a for a in self._description.inputs if a.name not in self._description.defaults]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [a for a in self._description.inputs if a.name in self._description.defaults]

    def get_outputs(self) -> list[NodeArg]:
        return list(self._description.outputs)

    def get_modelmeta(self) -> ModelMetadata:
        return self._description.metadata

    def get_providers(self) -> list[str]:
        return list(self._provider_options)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return copy.deepcopy(self._provider_options)

    def get_session_options(self) -> SessionOptions:
        return self._options

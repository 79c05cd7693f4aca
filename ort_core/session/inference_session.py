"""The session."""

from __future__ import annotations

import copy
import os
import threading
import time
import weakref
from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from ort_core.cache.keys import CACHE_BYTES
from ort_core.errors import SESSION_ERRORS, InvalidArgument, ModelLoadCanceled, naming_model
from ort_core.execution.compiling import compiling
from ort_core.execution.ownership import detached
from ort_core.execution.run_state import Event, RunState, active_run
from ort_core.execution.sequence import Program, direct, run_error
from ort_core.graph.description import ModelMetadata, NodeArg
from ort_core.loading.files import FOLDER_KEY
from ort_core.partitioning.explanation import Explanation
from ort_core.plugins.discovery import CPU
from ort_core.session.feeds import FeedReader
from ort_core.session.io_binding import IOBinding
from ort_core.session.model_files import PackedModel
from ort_core.session.options import RunOptions, SessionOptions, overrides_of, snapshot
from ort_core.session.ort_value import OrtValue
from ort_core.session.preparation import PreparedModel, prepare
from ort_core.session.profiler import Profiler
from ort_core.session.provider_choice import (
    ProviderChoice,
    ProviderList,
    ProviderOptions,
    named_providers,
    providers_in_options,
)
from ort_core.session.settings import INITIALIZERS_AS_INPUTS, session_settings

if TYPE_CHECKING:
    from concurrent.futures import Future

    from ort_core.compat.assignment import OrtEpAssignedSubgraph
    from ort_core.compat.devices import OrtEpDevice
    from ort_core.compat.memory import OrtMemoryInfo
    from ort_core.session.background import Callback

_State = tuple[PackedModel, SessionOptions, ProviderChoice, dict[str, str], dict[str, Any]]


class InferenceSession:
    """A model that is ready to run. Many threads may share one, and it can be pickled."""

    # `__dict__` has only what a subclass or a client adds, which is pickled as it is.
    __slots__ = (
        "__dict__",
        "__weakref__",
        "_assumed",
        "_call",
        "_choice",
        "_description",
        "_dynamic_options",
        "_explanation",
        "_has_fresh_outputs",
        "_is_plain",
        "_model_path",
        "_output_names",
        "_overriding",
        "_overriding_lock",
        "_positions",
        "_profiler",
        "_program",
        "_provider_options",
        "_providers",
        "_read_feeds",
        "_sess_options",
        "_write_profile",
        "model_files",
        "values_device",
    )

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: ProviderList | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        *,
        enable_fallback: bool | int | str = True,
        **_: Any,
    ) -> None:
        """Without `enable_fallback`, a provider that cannot start is always an error."""
        if not isinstance(path_or_bytes, str | os.PathLike | bytes):
            raise TypeError(f"a model is a path or bytes, not {type(path_or_bytes).__name__}")
        if not isinstance(sess_options, SessionOptions | None):
            kind = type(sess_options)
            raise TypeError(
                f"sess_options is a {kind.__module__}.{kind.__name__}, "
                "not an ort_core.SessionOptions"
            )
        source = path_or_bytes if isinstance(path_or_bytes, bytes) else Path(path_or_bytes)
        self._model_path = None if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
        options = self._sess_options = snapshot(sess_options) if sess_options else SessionOptions()
        self._dynamic_options: dict[str, str] = {}
        _check_not_cancelled(options)
        named = named_providers(providers, provider_options)
        named = named or providers_in_options(options, source)
        self._load(source, options, ProviderChoice(named, may_skip=bool(int(enable_fallback))))
        _check_not_cancelled(sess_options or options)

    def _load(self, source: Path | bytes, options: SessionOptions, choice: ProviderChoice) -> None:
        profiler = Profiler(options.profile_file_prefix) if options.enable_profiling else None
        start = time.perf_counter()
        prepared, used = _prepared(source, options, choice)
        self.model_files = prepared.files
        if options.optimized_model_filepath:
            self.model_files.copy_to(Path(options.optimized_model_filepath))
        self._choice, self._providers, self._provider_options = choice, list(used), used
        self._description, self._explanation = prepared.description, prepared.explanation
        self._program, self._call = prepared.program, direct(prepared.program)
        self._has_fresh_outputs = getattr(prepared.program, "fresh_outputs", False)
        self.values_device: tuple[str, int] | None = getattr(prepared.program, "device", None)
        self._read_feeds = FeedReader(prepared.description, self.values_device is not None).read
        self._assumed = frozenset(arg.name for arg in prepared.description.assumed)
        self._overriding: tuple[Program, FeedReader] | None = None
        self._overriding_lock = threading.Lock()
        self._output_names = [arg.name for arg in prepared.description.outputs]
        self._positions = {name: index for index, name in enumerate(self._output_names)}
        self._profiler = profiler
        self._is_plain = profiler is None and not self._dynamic_options
        if profiler is not None:
            profiler.record("session_initialization", start, [])
            self._write_profile = weakref.finalize(self, profiler.write, prepared.explanation)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """The named outputs, or all of them. They are the caller's own."""
        if (
            self._assumed
            and hasattr(input_feed, "keys")
            and not self._assumed.isdisjoint(input_feed)
        ):
            program, reader = self._overriding_program()
            inputs = reader.read(input_feed)
        else:
            program, inputs = self._call, self._read_feeds(input_feed)
        positions = None
        if output_names is not None and output_names != self._output_names:
            positions = self._positions_of(output_names)
        try:
            if run_options is None and self._is_plain:
                outputs = program(*inputs)
            else:
                outputs = self._watched_run(program, inputs, run_options or RunOptions())
        except SESSION_ERRORS:
            raise
        except Exception as error:
            raise run_error("the run", error) from error
        chosen = [*map(outputs.__getitem__, positions)] if positions else [*outputs]
        return chosen if self._has_fresh_outputs else detached(chosen, inputs)

    def _overriding_program(self) -> tuple[Program, FeedReader]:
        """The model with its initializers as inputs, compiled when a feed first overrides one."""
        if self._overriding is not None:
            return self._overriding
        with compiling(), self._overriding_lock:
            if self._overriding is None:
                options = _writing_nothing(self._sess_options)
                options.add_session_config_entry(INITIALIZERS_AS_INPUTS, "1")
                choice = ProviderChoice(self._provider_options)
                prepared, _ = _prepared(self.model_files.source(), options, choice)
                self._overriding = (
                    lambda *inputs: tuple(detached(prepared.program(*inputs), inputs)),
                    FeedReader(prepared.description),
                )
            return self._overriding

    def _positions_of(self, output_names: Sequence[str]) -> list[int]:
        if isinstance(output_names, str) and output_names:
            raise TypeError(f"output_names is a list or None: pass [{output_names!r}]")
        try:
            return [*map(self._positions.__getitem__, output_names)]
        except KeyError as error:
            message = f"the model has no output {error}: its outputs are {self._output_names}"
            raise InvalidArgument(message) from None

    def _watched_run(
        self,
        program: Program,
        inputs: list[Any],
        options: RunOptions,
        shared: Set[int] = frozenset(),
        on_device: Set[str] = frozenset(),
    ) -> tuple[Any, ...]:
        profiler, start = self._profiler, time.perf_counter()
        events: list[Event] = []
        config = options.config_entries
        if self._dynamic_options:
            config = self._dynamic_options | config
        recorded = events if profiler else None
        state = RunState(config, lambda: options.terminate, recorded, shared, on_device)
        state.check_cancelled()
        token = active_run.set(state)
        try:
            return program(*inputs)
        finally:
            active_run.reset(token)
            if profiler is not None:
                profiler.record("model_run", start, events)

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callback | None = None,
        user_data: Any = None,
        run_options: RunOptions | None = None,
    ) -> Future[list[Any]]:
        """Run on another thread, which then calls `callback(outputs, user_data, error_text)`."""
        from ort_core.session.background import run_in_background

        run = partial(self.run, copy.copy(output_names), dict(input_feed), run_options)
        return run_in_background(run, callback, user_data)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        names, feeds = iobinding.request()
        shared = iobinding.shared_inputs(self._description.in_place)
        on_device = iobinding.outputs_on(self.values_device) if self.values_device else frozenset()
        if not (shared or on_device) or not self._assumed.isdisjoint(feeds):
            iobinding.deliver(InferenceSession.run(self, names, feeds, run_options))
            return
        inputs, options = self._read_feeds(feeds), run_options or RunOptions()
        try:
            outputs = self._watched_run(self._program, inputs, options, shared, on_device)
        except SESSION_ERRORS:
            raise
        except Exception as error:
            raise run_error("the run", error) from error
        chosen = [*map(outputs.__getitem__, self._positions_of(names))]
        iobinding.deliver(chosen if self._has_fresh_outputs else detached(chosen, inputs, shared))

    def explain(self) -> Explanation:
        """Which provider took each node, and why the providers before it did not."""
        return self._explanation

    def end_profiling(self) -> str:
        """Write the profile and return its path, or "" if the session is not being profiled."""
        profiler, self._profiler = self._profiler, None
        self._is_plain = not self._dynamic_options
        return (self._write_profile() or "") if profiler else ""

    def get_profiling_start_time_ns(self) -> int:
        return self._profiler.start_time_ns if self._profiler else 0

    def get_inputs(self) -> list[NodeArg]:
        return [a for a in self._description.inputs if a.name not in self._description.defaults]

    def get_overridable_initializers(self) -> list[NodeArg]:
        description = self._description
        inputs = (arg for arg in description.inputs if arg.name in description.defaults)
        return [*inputs, *description.assumed]

    def get_outputs(self) -> list[NodeArg]:
        return list(self._description.outputs)

    def get_modelmeta(self) -> ModelMetadata:
        return self._description.metadata

    def get_providers(self) -> list[str]:
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return copy.deepcopy(self._provider_options)

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def set_providers(
        self,
        providers: ProviderList | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        """Load the model again for other providers. If that fails, the session is as it was."""
        options, named = self._sess_options, named_providers(providers, provider_options)
        if not named and options.has_providers():
            named = providers_in_options(options, self.model_files.source())
        choice = ProviderChoice(named, self._choice.may_skip)
        if list(choice.with_cpu().items()) != list(self._provider_options.items()):
            self._load(self.model_files.source(), _writing_nothing(options), choice)
        self._choice = choice

    def set_ep_dynamic_options(self, options: Mapping[str, str]) -> None:
        """Providers find these among the config entries of every later run."""
        self._dynamic_options = self._dynamic_options | {k: str(v) for k, v in options.items()}
        self._is_plain = False

    def disable_fallback(self) -> None:
        """A failed run is never repeated on the CPU here, so this changes nothing."""

    enable_fallback = disable_fallback

    def get_provider_graph_assignment_info(self) -> list[OrtEpAssignedSubgraph]:
        from ort_core.compat.assignment import assigned_subgraphs

        return assigned_subgraphs(self._explanation)

    def get_input_epdevices(self) -> list[OrtEpDevice]:
        """Inputs and outputs are in the host's memory, whichever provider uses them."""
        from ort_core.compat.devices import devices_of

        return devices_of(CPU, CPU) * len(self.get_inputs())

    def get_input_memory_infos(self) -> list[OrtMemoryInfo]:
        return _in_host_memory(self.get_inputs())

    def get_output_memory_infos(self) -> list[OrtMemoryInfo]:
        return _in_host_memory(self.get_outputs())

    create_ortvalue_from_shape_and_type = staticmethod(OrtValue.ortvalue_from_shape_and_type)

    def release_captured_graph(self, graph_annotation_id: int = 0) -> None:
        """No run holds on to a caller's buffers, so there is nothing to release."""

    def get_tuning_results(self) -> list[Any]:
        return []

    def set_tuning_results(self, results: Sequence[Any], *, error_on_invalid: bool = False) -> None:
        if results and error_on_invalid:
            raise InvalidArgument("no provider takes tuning results: use a context model")

    def run_with_ortvaluevector(self, *_arguments: Any) -> NoReturn:
        raise NotImplementedError("ort-core has no OrtValueVector: use run_with_ort_values")

    def __getstate__(self) -> _State:
        options = replace(self._sess_options, provider_policy=None)  # a delegate may not pickle
        packed = self.model_files.packed()
        return packed, options, self._choice, self._dynamic_options, self.__dict__

    def __setstate__(self, state: _State) -> None:
        packed, self._sess_options, choice, self._dynamic_options, additions = state
        source = packed.unpack(self)
        self._sess_options.config_entries.pop(FOLDER_KEY, None)  # its files have come along
        if packed.name:  # it was a file, so it is no secret from the disk
            self._sess_options.config_entries.setdefault(CACHE_BYTES, "1")
        if isinstance(source, bytes):
            for location, content in packed.side_files.items():
                self._sess_options.add_external_initializers_from_files_in_memory(
                    [location], [content], [len(content)]
                )
        self._model_path = None if isinstance(source, bytes) else str(source)
        self._load(source, _writing_nothing(self._sess_options), choice)
        self.__dict__.update(additions)


def _prepared(
    source: Path | bytes, options: SessionOptions, choice: ProviderChoice
) -> tuple[PreparedModel, ProviderOptions]:
    """The model, and the providers that have started for it."""
    path = source if isinstance(source, Path) else None
    settings = session_settings(options, path)
    with compiling():
        started, skipped = choice.start(settings)
        with naming_model(source):
            prepared = prepare(source, started, settings, overrides_of(options))
    if skipped:
        prepared = replace(prepared, explanation=replace(prepared.explanation, skipped=skipped))
    return prepared, {provider.name: provider.options for provider in started}


def _check_not_cancelled(options: SessionOptions) -> None:
    if options.is_load_cancelled:
        raise ModelLoadCanceled("the load was cancelled by set_load_cancellation_flag")


def _in_host_memory(arguments: Sequence[NodeArg]) -> list[OrtMemoryInfo]:
    from ort_core.compat.memory import HOST_MEMORY

    return [HOST_MEMORY] * len(arguments)


def _writing_nothing(options: SessionOptions) -> SessionOptions:
    """The options for a second load, which must not write the first one's model files again."""
    entries = {k: v for k, v in options.config_entries.items() if k != "ep.context_enable"}
    return replace(options, config_entries=entries, optimized_model_filepath="")

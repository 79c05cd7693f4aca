"""Session options and run options."""

from __future__ import annotations

import enum
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from ort_core.errors import InvalidArgument
from ort_core.graph.types import Array
from ort_core.loading.files import FOLDER_KEY
from ort_core.loading.overrides import Overrides, file_key
from ort_core.session.ort_value import OrtValue

if TYPE_CHECKING:
    from ort_core.compat.devices import OrtEpDevice, ProviderPolicy


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass(slots=True)
class SessionOptions:
    """A session takes a copy of its options, and of the weights that they hold.

    The fields from `inter_op_num_threads` to `logid` have no effect, but for
    `enable_cpu_mem_arena` and `use_per_session_threads`.
    """

    intra_op_num_threads: int = 0
    log_severity_level: int = -1
    config_entries: dict[str, str] = field(default_factory=dict)
    free_dimensions: dict[str, int] = field(default_factory=dict)
    enable_profiling: bool = False
    profile_file_prefix: str | os.PathLike[str] = "onnxruntime_profile_"
    optimized_model_filepath: str | os.PathLike[str] = ""
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    log_verbosity_level: int = 0
    logid: str = ""
    providers: list[tuple[str, dict[str, Any]]] = field(default_factory=list)
    provider_policy: ProviderPolicy | None = None
    is_load_cancelled: bool = False
    _denotations: dict[str, int] = field(default_factory=dict, repr=False)
    _files: dict[str, tuple[Any, int]] = field(default_factory=dict, repr=False, compare=False)
    _values: dict[str, Array] = field(default_factory=dict, repr=False, compare=False)
    _required: frozenset[str] = field(default=frozenset(), repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self.config_entries[key] = _text(key, value)

    def get_session_config_entry(self, key: str) -> str:
        if key not in self.config_entries:
            raise RuntimeError(f"the session options have no config entry {key!r}")
        return self.config_entries[key]

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self.free_dimensions[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        self._denotations[denotation.upper()] = size

    def add_initializer(self, name: str, value: OrtValue | Array) -> None:
        """Use `value` for the initializer `name`, in any model that has one."""
        if not isinstance(value, OrtValue | np.ndarray):
            raise TypeError(f"the value for {name!r} is a {type(value).__name__}, not an OrtValue")
        self._values[name] = np.asarray(value)

    def add_external_initializers(
        self, names: Sequence[str], values: Sequence[OrtValue | Array]
    ) -> None:
        """Use `values` for these initializers, which the model must have."""
        if len(names) != len(values):
            raise InvalidArgument(f"there are {len(names)} names and {len(values)} values")
        for name, value in zip(names, values, strict=True):
            self.add_initializer(name, value)
        self._required |= {*names}

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[Any], lengths: Sequence[int]
    ) -> None:
        """Give the contents of all of the model's side files, by the locations that it has."""
        if not len(names) == len(buffers) == len(lengths):
            raise InvalidArgument("names, buffers and lengths must be equally long")
        for name, buffer, length in zip(names, buffers, lengths, strict=True):
            if not 0 <= length <= (size := memoryview(buffer).nbytes):
                raise InvalidArgument(f"the buffer for {name!r} has {size:,} bytes, not {length:,}")
            self._files[file_key(name)] = buffer, length

    def add_provider(self, provider: str, options: Mapping[str, Any]) -> None:
        """For a session that is given no `providers` of its own."""
        self.providers.append((provider, dict(options)))

    def add_provider_for_devices(
        self, devices: Sequence[OrtEpDevice], options: Mapping[str, Any]
    ) -> None:
        """A provider runs on one device, so of several the first is used."""
        if len(names := {device.ep_name for device in devices}) != 1:
            raise InvalidArgument(
                f"the devices must be those of one provider, not of {sorted(names) or 'none'}: "
                "`ort providers` says why a provider has no device"
            )
        self.add_provider(devices[0].ep_name, {**devices[0].ep_options, **options})

    def set_provider_selection_policy(self, policy: ProviderPolicy) -> None:
        """It applies where no provider is named. A delegate is a function that selects devices."""
        self.provider_policy = policy

    set_provider_selection_policy_delegate = set_provider_selection_policy

    def has_providers(self) -> bool:
        return bool(self.providers) or self.provider_policy is not None

    def set_load_cancellation_flag(self, value: bool) -> None:
        """A session that is being made with these options fails, once its model is compiled."""
        self.is_load_cancelled = value

    def set_ep_context_data_read_func(self, read_func: Any, max_data_size: int) -> NoReturn:
        raise NotImplementedError(
            "ort-core reads no context by callback: embed it in a model given as bytes, "
            "or give its file to add_external_initializers_from_files_in_memory"
        )

    def clear_ep_context_data_read_func(self) -> None:
        """There is none to clear."""

    def register_custom_ops_library(self, path: str) -> None:
        raise NotImplementedError(
            f"{path!r} is built for onnxruntime's C API, which ort-core does not have: "
            "add its ops as an extension of a provider instead"
        )


def snapshot(options: SessionOptions) -> SessionOptions:
    """A copy that nothing the caller does later can change, not even a change of folder."""
    entries = dict(options.config_entries)
    if folder := entries.get(FOLDER_KEY):
        entries[FOLDER_KEY] = os.fspath(Path(folder).absolute())
    return replace(
        options,
        config_entries=entries,
        free_dimensions=dict(options.free_dimensions),
        providers=list(options.providers),
        _denotations=dict(options._denotations),
        _files={key: (_frozen(*file), file[1]) for key, file in options._files.items()},
        _values={name: array.copy() for name, array in options._values.items()},
    )


def _frozen(buffer: Any, length: int) -> bytes:
    return (buffer if isinstance(buffer, bytes) else memoryview(buffer).tobytes())[:length]


def overrides_of(options: SessionOptions) -> Overrides:
    """`options` is a snapshot."""
    folder = options.config_entries.get(FOLDER_KEY)
    return Overrides(
        dimensions=options.free_dimensions,
        denotations=options._denotations,
        folder=Path(folder) if folder else None,
        files={key: content for key, (content, _) in options._files.items()},
        values=options._values,
        required=options._required,
    )


@dataclass(slots=True)
class RunOptions:
    """Setting `terminate`, from any thread, stops the runs that were given these options."""

    terminate: bool = False
    config_entries: dict[str, str] = field(default_factory=dict)
    only_execute_path_to_fetches: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""

    def add_run_config_entry(self, key: str, value: str) -> None:
        self.config_entries[key] = _text(key, value)

    def get_run_config_entry(self, key: str) -> str:
        if key not in self.config_entries:
            raise RuntimeError(f"the run options have no config entry {key!r}")
        return self.config_entries[key]

    def add_active_adapter(self, adapter: Any) -> NoReturn:
        from ort_core.compat.absent import LoraAdapter

        raise LoraAdapter.refusal()


def _text(key: str, value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"the config entry {key!r} takes a string, not {value!r}")
    return value

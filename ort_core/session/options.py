"""Session options and run options."""

from __future__ import annotations

import enum
import os
from dataclasses import dataclass, field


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
    """The fields from `inter_op_num_threads` on are accepted for onnxruntime's sake."""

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

    def add_session_config_entry(self, key: str, value: str) -> None:
        self.config_entries[key] = _text(key, value)

    def get_session_config_entry(self, key: str) -> str:
        if key not in self.config_entries:
            raise RuntimeError(f"the session options have no config entry {key!r}")
        return self.config_entries[key]

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self.free_dimensions[name] = size

    def register_custom_ops_library(self, path: str) -> None:
        raise NotImplementedError(
            f"{path!r} is built for onnxruntime's C API, which ort-core does not have: "
            "add its ops as an extension of a provider instead"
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


def _text(key: str, value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"the config entry {key!r} takes a string, not {value!r}")
    return value

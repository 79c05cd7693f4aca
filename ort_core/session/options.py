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


@dataclass(slots=True)
class SessionOptions:
    """The fields from `inter_op_num_threads` on are accepted for onnxruntime's sake."""

    intra_op_num_threads: int = 0
    log_severity_level: int = -1
    config_entries: dict[str, str] = field(default_factory=dict)
    free_dimensions: dict[str, int] = field(default_factory=dict)
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    log_verbosity_level: int = 0
    logid: str = ""

    def add_session_config_entry(self, key: str, value: str) -> None:
        self.config_entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        if key not in self.config_entries:
            raise RuntimeError(f"the session options have no config entry {key!r}")
        return self.config_entries[key]

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self.free_dimensions[name] = size


@dataclass(slots=True)
class RunOptions:
    terminate: bool = False
    config_entries: dict[str, str] = field(default_factory=dict)
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""

    def add_run_config_entry(self, key: str, value: str) -> None:
        self.config_entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        if key not in self.config_entries:
            raise RuntimeError(f"the run options have no config entry {key!r}")
        return self.config_entries[key]


def default_thread_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

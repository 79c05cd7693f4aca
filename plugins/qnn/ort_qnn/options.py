"""The provider's options, under onnxruntime's names."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from ort_core.provider import InvalidArgument
from ort_qnn.performance_modes import PERFORMANCE_MODES

Parser = Callable[[str], Any]
"""Raises a ValueError whose text says what is valid."""

_NOT_BUILT_SWITCHES = [
    "disable_file_mapped_weights",
    "dump_json_qnn_graph",
    "dump_qnn_ep_input_graph",
    "dump_qnn_ir_dlc",
    "enable_block_quant_weight_optimization",
    "enable_dx12_shared_memory_allocator",
    "enable_framework_op_trace",
    "enable_htp_fp16_clamp_overflow",
    "enable_htp_graph_splitting",
    "enable_htp_monolithic_lstm",
    "enable_htp_prepare_and_load",
    "enable_htp_prepare_only",
    "enable_htp_shared_memory_allocator",
    "enable_htp_spill_fill_buffer",
    "enable_vtcm_backup_buffer_sharing",
    "extended_udma",
    "htp_bf16_enable",
    "htp_share_resource_optimization",
    "skip_backend_op_validation",
    "skip_qnn_version_check",
]
_NOT_BUILT_SETTINGS = [
    "dump_qnn_ep_input_graph_dir",
    "dump_qnn_ir_dlc_dir",
    "framework_op_trace_dir",
    "genie_log_level",
    "htp_graph_splitting_num_prepare_threads",
    "htp_reused_io_limit_mb",
    "json_qnn_graph_dir",
    "num_graph_prepare_threads",
    "op_affinity",
    "op_packages",
    "qnn_ir_backend_path",
    "qnn_saver_path",
]


def _choice(valid: Iterable[str] | Mapping[str, Any], not_built: Iterable[str] = ()) -> Parser:
    meanings = valid if isinstance(valid, Mapping) else {name: name for name in valid}

    def parse(text: str) -> Any:
        if (key := text.strip().lower()) in meanings:
            return meanings[key]
        known = "is known to onnxruntime but not built here, and " * (key in not_built)
        raise ValueError(f"{known}must be one of {', '.join(meanings)}")

    return parse


def _numbers(*valid: int) -> Parser:
    return _choice({str(number): number for number in valid})


def _count(text: str) -> int:
    if not text.strip().isdecimal() or int(text) >= 2**32:
        raise ValueError("must be a whole number from 0 to 4294967295")
    return int(text)


def _option(default: Any, parse: Parser) -> Any:
    return field(default=default, metadata={"parse": parse})


_switch = _choice({"0": False, "1": True})
_mode = _choice(list(PERFORMANCE_MODES))
_PRIORITIES = {"low": 0, "normal": 100, "normal_high": 150, "high": 200}


@dataclass(frozen=True)
class QnnOptions:
    backend_type: str = _option("htp", _choice(("htp", "gpu", "cpu"), ("saver", "ir")))
    backend_path: str = _option("", str)
    device_id: int = _option(0, _count)
    soc_model: int = _option(0, _count)
    htp_arch: int = _option(0, _numbers(0, 68, 69, 73, 75, 79, 81))
    vtcm_mb: int = _option(0, _count)
    htp_graph_finalization_optimization_mode: int = _option(0, _numbers(0, 1, 2, 3))
    enable_htp_fp16_precision: bool = _option(True, _switch)
    enable_htp_weight_sharing: bool = _option(False, _switch)
    offload_graph_io_quantization: bool = _option(True, _switch)
    qnn_context_priority: int = _option(_PRIORITIES["normal"], _choice(_PRIORITIES))
    htp_performance_mode: str = _option("default", _mode)
    rpc_control_latency: int = _option(0, _count)
    profiling_level: int = _option(0, _choice({"off": 0, "basic": 1, "detailed": 2}, ["optrace"]))
    profiling_file_path: str = _option("", str)
    max_compiled_shapes: int = _option(16, _count)

    @staticmethod
    def parse(given: Mapping[str, str]) -> QnnOptions:
        if "backend_type" in given and "backend_path" in given:
            raise InvalidArgument("give only one of the options backend_type and backend_path")
        parsers = {option.name: option.metadata["parse"] for option in fields(QnnOptions)}
        off = {(name, "0") for name in _NOT_BUILT_SWITCHES}
        wanted = {name: text for name, text in given.items() if (name, text) not in off}
        return QnnOptions(**_parsed(wanted, parsers, _NOT_BUILT_SWITCHES + _NOT_BUILT_SETTINGS))


@dataclass(frozen=True)
class RunSettings:
    """What one run's config entries ask for. None leaves a setting as it is."""

    mode: str | None
    mode_after: str | None
    rpc_control_latency: int | None

    @staticmethod
    def parse(config: Mapping[str, str]) -> RunSettings:
        given = {name: text for name, text in config.items() if name.startswith("qnn.")}
        values = _parsed(given, _RUN_PARSERS, ["qnn.lora_config"])
        return RunSettings(
            values.get("qnn.htp_perf_mode", values.get("qnn.perf_mode")),
            values.get("qnn.htp_perf_mode_post_run"),
            values.get("qnn.rpc_control_latency"),
        )


_RUN_PARSERS = {
    "qnn.htp_perf_mode": _mode,
    "qnn.perf_mode": _mode,
    "qnn.htp_perf_mode_post_run": _mode,
    "qnn.rpc_control_latency": _count,
}


def _parsed(
    given: Mapping[str, str], parsers: Mapping[str, Parser], not_built: Iterable[str]
) -> dict[str, Any]:
    values = {}
    for name, text in given.items():
        if name in not_built:
            raise InvalidArgument(f"the option {name} is known to onnxruntime but not built here")
        if name not in parsers:
            raise InvalidArgument(f"there is no option {name!r}. Valid: {', '.join(parsers)}")
        try:
            values[name] = parsers[name](text)
        except ValueError as error:
            raise InvalidArgument(f"the value {text!r} of the option {name} {error}") from None
    return values

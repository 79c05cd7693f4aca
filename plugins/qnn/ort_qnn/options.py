"""The provider's options, under onnxruntime's names."""

from __future__ import annotations

import re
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


def _chip(text: str) -> int:
    try:
        return _CHIPS.get(text.strip().upper()) or _count(text)
    except ValueError:
        raise ValueError(f"must be a chip's number, or one of {', '.join(_CHIPS)}") from None


@dataclass(frozen=True)
class OpPackage:
    """A library of the user's, which has the op `op_type`. `symbol` gives its interface."""

    op_type: str
    path: str
    symbol: str
    target: str = ""


def _op_packages(text: str) -> tuple[OpPackage, ...]:
    form = r"([^:]+):((?:[A-Za-z]:[\\/])?[^:]+):([^:]+)(?::([^:]*))?"  # a path may have a drive
    entries = [re.fullmatch(form, entry.strip()) for entry in text.split(",") if entry.strip()]
    if not all(entries):
        raise ValueError("must list type:path:symbol or type:path:symbol:target, with commas")
    return tuple(OpPackage(*entry.groups("")) for entry in filter(None, entries))


_switch = _choice({"0": False, "1": True})
_mode = _choice(list(PERFORMANCE_MODES))
_PRIORITIES = {
    "low": 0,
    "normal_low": 50,
    "normal": 100,
    "normal_high": 150,
    "high": 200,
    "high_plus": 300,
    "critical": 400,
    "critical_plus": 500,
}
LOWEST_PRIORITY = _PRIORITIES["low"]
_CHIPS = {
    "SM8350": 30,
    "SM8325": 34,
    "SM8450": 36,
    "SC8280X": 37,
    "SM8475": 42,
    "SM8550": 43,
    "SM8650": 57,
    "SC8380XP": 60,
    "SM8635": 68,
    "SM8750": 69,
    "SM7675": 70,
    "SM8850": 87,
    "SC8480XP": 88,
    "SM8975": 103,
}
_FOR_EACH_CHIP = ("soc_model", "htp_arch", "vtcm_mb")


@dataclass(frozen=True)
class QnnOptions:
    backend_type: str = _option("htp", _choice(("htp", "gpu", "cpu"), ("saver", "ir")))
    backend_path: str = _option("", str)
    device_id: int = _option(0, _count)
    soc_model: int = _option(0, _chip)
    htp_arch: int = _option(0, _numbers(0, 68, 69, 73, 75, 79, 81, 85, 89))
    vtcm_mb: int = _option(0, _count)
    htp_graph_finalization_optimization_mode: int = _option(0, _numbers(0, 1, 2, 3))
    enable_htp_fp16_precision: bool = _option(True, _switch)
    enable_htp_weight_sharing: bool = _option(False, _switch)
    enable_htp_spill_fill_buffer: bool = _option(False, _switch)
    offload_graph_io_quantization: bool = _option(True, _switch)
    qnn_context_priority: int = _option(_PRIORITIES["normal"], _choice(_PRIORITIES))
    htp_performance_mode: str = _option("default", _mode)
    rpc_control_latency: int = _option(0, _count)
    profiling_level: int = _option(0, _choice({"off": 0, "basic": 1, "detailed": 2}, ["optrace"]))
    profiling_file_path: str = _option("", str)
    enable_htp_shared_memory_allocator: bool = _option(False, _switch)
    op_packages: tuple[OpPackage, ...] = _option((), _op_packages)
    max_compiled_shapes: int = _option(16, _count)

    @staticmethod
    def parse(given: Mapping[str, str]) -> QnnOptions:
        if "backend_type" in given and "backend_path" in given:
            raise InvalidArgument("give only one of the options backend_type and backend_path")
        parsers = {option.name: option.metadata["parse"] for option in fields(QnnOptions)}
        off = {(name, "0") for name in _NOT_BUILT_SWITCHES}
        wanted = {name: text for name, text in given.items() if (name, text) not in off}
        return QnnOptions(**_parsed(wanted, parsers, _NOT_BUILT_SWITCHES + _NOT_BUILT_SETTINGS))

    @staticmethod
    def for_each_chip(given: Mapping[str, str]) -> list[QnnOptions]:
        """Some options may list a value for each of several chips."""
        lists = {
            name: given[name].split(",") for name in _FOR_EACH_CHIP if "," in given.get(name, "")
        }
        if len({len(values) for values in lists.values()}) > 1 or list(lists) == ["vtcm_mb"]:
            raise InvalidArgument(f"{' and '.join(lists)} must have one value for each chip")
        chips = [
            dict(zip(lists, values, strict=True)) for values in zip(*lists.values(), strict=True)
        ]
        return [QnnOptions.parse({**given, **chip}) for chip in chips or [{}]]


@dataclass(frozen=True)
class RunSettings:
    """What a run's config entries, with the session's dynamic options, ask for.

    None leaves a setting as it is.
    """

    mode: str | None
    mode_after: str | None
    rpc_control_latency: int | None
    is_efficient: bool

    @staticmethod
    def parse(config: Mapping[str, str]) -> RunSettings:
        given = {name: text for name, text in config.items() if name.startswith(_PREFIXES)}
        values = _parsed(given, _RUN_PARSERS, ["qnn.lora_config"])
        return RunSettings(
            next((values[name] for name in _MODE_ENTRIES if name in values), None),
            values.get("qnn.htp_perf_mode_post_run"),
            values.get("qnn.rpc_control_latency"),
            values.get("ep.dynamic.workload_type", False),
        )


_PREFIXES = ("qnn.", "ep.dynamic.qnn", "ep.dynamic.workload_type")
_MODE_ENTRIES = ("qnn.htp_perf_mode", "qnn.perf_mode", "ep.dynamic.qnn_htp_performance_mode")
_RUN_PARSERS = {
    **dict.fromkeys(_MODE_ENTRIES, _mode),
    "ep.dynamic.workload_type": _choice({"default": False, "efficient": True}),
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

"""From a session's options to the settings that providers see."""

from __future__ import annotations

import os
from pathlib import Path

from ort_core.errors import InvalidArgument
from ort_core.plugins.records import Settings
from ort_core.session.cores import usable_cores
from ort_core.session.options import SessionOptions
from ort_core.session.process import defaults
from ort_core.session.refused_entries import check_entries

INITIALIZERS_AS_INPUTS = "session.initializers_as_inputs"
RANDOM_SEED = "session.random_seed"
DECODER_LOGITS = "session.decoder_logits"  # ort_core.genai sets it: see decoding.py
CACHED_TOKENS = "cached_tokens"  # the input that such a session gains

# The config entries that each power profile implies. An entry that the user sets wins.
_PROFILES: dict[str, dict[str, str]] = {
    "server": {},
    "client": {"session.intra_op.allow_spinning": "0"},
}


def session_settings(options: SessionOptions, model_path: Path | None) -> Settings:
    check_entries(options)
    entries, severity = options.config_entries, options.log_severity_level
    profile = entries.get("session.profile") or os.environ.get("ORT_CORE_PROFILE") or "server"
    if profile not in _PROFILES:
        raise InvalidArgument(
            f"session.profile (or ORT_CORE_PROFILE) is {profile!r}, and must be server or client"
        )
    shared_threads = 0 if options.use_per_session_threads else defaults.threads
    seed = {} if defaults.seed is None else {RANDOM_SEED: str(defaults.seed)}
    return Settings(
        threads=max(options.intra_op_num_threads, 0) or shared_threads or usable_cores(),
        config=_PROFILES[profile] | seed | entries,
        log_severity=severity if severity >= 0 else defaults.severity,
        model_path=model_path,
        keeps_memory=bool(options.enable_cpu_mem_arena),
    )

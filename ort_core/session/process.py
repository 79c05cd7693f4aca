"""Defaults that a program sets for its later sessions."""

from __future__ import annotations


class _Defaults:
    severity = 2
    threads = 0
    seed: int | None = None


defaults = _Defaults()
"""What these functions have set for later sessions."""


def set_default_logger_severity(severity: int) -> None:
    """How much the providers of later sessions log: from 0, verbose, to 4, fatal errors only."""
    if severity not in range(5):
        raise ValueError(f"a severity lies between 0 and 4, not {severity!r}")
    defaults.severity = severity


def set_global_thread_pool_sizes(
    intra_op_num_threads: int = 0, inter_op_num_threads: int = 0
) -> None:
    """The thread count of later sessions whose `use_per_session_threads` is off."""
    defaults.threads = max(intra_op_num_threads, 0)


def set_seed(seed: int) -> None:
    """For the random ops of later sessions, where they have no seed of their own."""
    defaults.seed = int(seed)

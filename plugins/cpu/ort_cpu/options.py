"""The cpu provider's options."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from dataclasses import dataclass

from ort_core.provider import InvalidArgument, Settings
from ort_cpu.runtime.memory_pool import MemoryPool
from ort_cpu.runtime.region import Resources


@dataclass(frozen=True)
class CpuOptions(Resources):
    """`target` is empty for the best one that this CPU has. `runs_here` is false while a cache is
    prepared, which may be for another CPU.
    """

    codegen: bool = True
    target: str = ""
    bfloat16: bool = False
    runs_here: bool = True
    disabled_passes: str = ""

    @staticmethod
    def parse(options: Mapping[str, str], settings: Settings) -> CpuOptions:
        """Unknown options are passed over, since programs for onnxruntime give its own."""
        return CpuOptions(
            threads=settings.threads,
            codegen=_flag(options, "codegen", True),
            bfloat16=_flag(options, "bfloat16", False),
            target=options.get("target", ""),
            disabled_passes=options.get("disable_passes", ""),
            perf_map=_flag(options, "perf_map", False) and sys.platform == "linux",
            runs_here=not _flag(settings.config, "session.prepare_cache", False),
            spinning=_flag(settings.config, "session.intra_op.allow_spinning", True),
            memory=MemoryPool(settings.keeps_memory),
        )


def _flag(options: Mapping[str, str], name: str, default: bool) -> bool:
    text = options.get(name, str(int(default)))
    if text not in ("0", "1"):
        raise InvalidArgument(f"the option {name} is {text!r}, and must be 0 or 1")
    return text == "1"

"""What the generators need to know of a CPU."""

from __future__ import annotations

import sys
from dataclasses import dataclass, replace
from functools import cache

from ort_core.provider import InvalidArgument
from ort_cpu.codegen.host import host_architecture, host_features


@dataclass(frozen=True)
class Target:
    """`lanes` counts the float32 values in a vector register."""

    name: str
    architecture: str
    lanes: int
    registers: int
    features: frozenset[str] = frozenset()
    cpu: str = "generic"
    has_adders: bool = False  # whether additions have units of their own, beside multiply-adds
    on_windows: bool = sys.platform == "win32"

    @property
    def has_windows_abi(self) -> bool:
        """ARM64 code is the same on every system."""
        return self.on_windows and self.architecture == "x86_64"

    @property
    def rounds_products(self) -> bool:
        """Whether products take bfloat16 operands. Only an option adds that feature."""
        return _BFLOAT16 in self.features

    @property
    def has_vnni(self) -> bool:
        return bool(self.features & {"avx512vnni", "avxvnni"})

    @property
    def has_half(self) -> bool:
        """Whether instructions convert to and from float16."""
        return self.architecture == "aarch64" or "f16c" in self.features


_BFLOAT16 = "avx512bf16"
_AMD = "sse4a"  # only AMD has it, and all its CPUs with AVX-512 have separate adders
_ZEN_3 = "vaes"  # came with cores wide enough to feed their adders too
_SSE4 = frozenset({"sse4.2", "ssse3"})
_AVX2 = _SSE4 | {"avx", "avx2", "fma", "f16c", "bmi2"}
_AVX512 = _AVX2 | {"avx512f", "avx512bw", "avx512dq", "avx512vl"}

# Best first.
TARGETS = (
    Target("avx512-zen", "x86_64", 16, 32, _AVX512 | {"avx512vnni", _AMD}, "x86-64-v4", True),
    Target("avx512-vnni", "x86_64", 16, 32, _AVX512 | {"avx512vnni"}, "x86-64-v4"),
    Target("avx512", "x86_64", 16, 32, _AVX512, "x86-64-v4"),
    Target("avx2-vnni", "x86_64", 8, 16, _AVX2 | {"avxvnni"}, "x86-64-v3"),
    Target("avx2-zen", "x86_64", 8, 16, _AVX2 | {_AMD, _ZEN_3}, "x86-64-v3", True),
    Target("avx2", "x86_64", 8, 16, _AVX2, "x86-64-v3"),
    Target("neon-i8mm", "aarch64", 4, 32, frozenset({"dotprod", "i8mm"})),
    Target("neon-dot", "aarch64", 4, 32, frozenset({"dotprod"})),
    Target("neon", "aarch64", 4, 32),
)


@cache
def host_targets() -> dict[str, Target]:
    """The targets that this CPU can run, best first."""
    architecture, features = host_architecture(), host_features()
    usable = [t for t in TARGETS if t.architecture == architecture and t.features <= features]
    plain = Target("plain", architecture, 4, 16, _SSE4 & features)
    return {target.name: target for target in (*usable, plain)}


def choose_target(name: str, bfloat16: bool = False, runs_here: bool = True) -> Target:
    targets, runner = host_targets(), "this CPU runs"
    if name and not runs_here:
        others = {t.name: t for t in TARGETS if t.architecture == host_architecture()}
        targets, runner = others | targets, f"those for {host_architecture()} are"
    if name and name not in targets:
        raise InvalidArgument(f"the target is {name!r}, and {runner} {', '.join(targets)}")
    target = targets[name or next(iter(targets))]
    if not bfloat16:
        return target
    if "avx512f" not in target.features or (runs_here and _BFLOAT16 not in host_features()):
        raise InvalidArgument("bfloat16 products need an AVX-512 target on a CPU with AVX512-BF16")
    return replace(target, features=target.features | {_BFLOAT16})

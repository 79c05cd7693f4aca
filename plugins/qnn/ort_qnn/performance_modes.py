"""What each value of `htp_performance_mode` votes for."""

from __future__ import annotations

from dataclasses import dataclass

_ADJUSTING, _SAVING, _PERFORMING = 0x1, 0x4, 0x10
_NO_CORNER = 0x10


@dataclass(frozen=True)
class PerformanceMode:
    """`corner` is the voltage level of the bus and the core. Times are in microseconds."""

    corner: int
    sleep_latency: int = 1000
    scales_clocks: bool = True
    policy: int = _PERFORMING
    polling: int = 0


PERFORMANCE_MODES = {
    "burst": PerformanceMode(0xA0, 40, scales_clocks=False, polling=9999),
    "sustained_high_performance": PerformanceMode(0xA0, 40, scales_clocks=False),
    "high_performance": PerformanceMode(0x80, 100, scales_clocks=False),
    "balanced": PerformanceMode(0x70),
    "low_balanced": PerformanceMode(0x60),
    "high_power_saver": PerformanceMode(0x50),
    "power_saver": PerformanceMode(0x40),
    "low_power_saver": PerformanceMode(0x30),
    "extreme_power_saver": PerformanceMode(_NO_CORNER, policy=_SAVING),
    "default": PerformanceMode(_NO_CORNER, 2000, policy=_ADJUSTING),  # withdraws earlier votes
}

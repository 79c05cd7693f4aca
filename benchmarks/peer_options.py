"""Session options under which onnxruntime's results are right on this CPU."""

from pathlib import Path

_CPU_INFO = Path("/proc/cpuinfo")
_HAS_VNNI = _CPU_INFO.exists() and "vnni" in _CPU_INFO.read_text()


def session_options(module):
    """Without VNNI its int8 products saturate, unless a graph rewrite makes weights unsigned."""
    options = module.SessionOptions()
    if module.__name__ == "onnxruntime" and not _HAS_VNNI:
        options.add_session_config_entry("session.x64quantprecision", "1")
    return options

"""DmlExecutionProvider: DirectML on Windows, and the same operators elsewhere on WebGPU."""

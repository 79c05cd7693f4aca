"""The cpu provider's op builders."""

from ort_core.provider import OpRegistry

ops = OpRegistry()

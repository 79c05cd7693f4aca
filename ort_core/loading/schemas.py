"""What the installed onnx package knows of ops."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import onnx

from ort_core.loading.tensors import plain_attribute


@dataclass(frozen=True)
class Schema:
    definition: onnx.defs.OpSchema
    version: int
    defaults: Mapping[str, Any]


@lru_cache(maxsize=4096)
def find_schema(domain: str, op_type: str, opset: int) -> Schema | None:
    """The schema in force at `opset`, or None for an op that ONNX does not define."""
    if not (0 < opset < 2**31 and onnx.defs.has(op_type, opset, domain)):
        return None
    definition = onnx.defs.get_schema(op_type, opset, domain)
    defaults = {
        name: plain_attribute(attribute.default_value)
        for name, attribute in definition.attributes.items()
        if attribute.default_value.type
    }
    return Schema(definition, definition.since_version, defaults)


def newest_opsets() -> dict[str, int]:
    return {"": onnx.defs.onnx_opset_version(), "ai.onnx.ml": onnx.defs.onnx_ml_opset_version()}

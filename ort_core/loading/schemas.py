"""What the installed onnx package knows of ops."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import onnx

from ort_core.loading.tensors import plain_attribute

# Ops that onnxruntime runs, and its optimiser writes, in opsets before the one that added them.
_EARLY = {"LayerNormalization": 17, "ThresholdedRelu": 10}


@dataclass(frozen=True)
class Schema:
    definition: onnx.defs.OpSchema
    version: int
    defaults: Mapping[str, Any]
    attribute_kinds: Mapping[str, Any]  # as AttributeProto numbers them
    required_attributes: frozenset[str]
    required_inputs: tuple[int, ...]


@lru_cache(maxsize=4096)
def find_schema(domain: str, op_type: str, opset: int) -> Schema | None:
    """The schema in force at `opset`, or None for an op that ONNX does not define."""
    if not domain and op_type in _EARLY:
        opset = max(opset, _EARLY[op_type])
    if not (0 < opset < 2**31 and onnx.defs.has(op_type, opset, domain)):
        return None
    definition = onnx.defs.get_schema(op_type, opset, domain)
    defaults = {
        name: plain_attribute(attribute.default_value)
        for name, attribute in definition.attributes.items()
        if attribute.default_value.type
    }
    attributes: Mapping[str, Any] = definition.attributes
    single = onnx.defs.OpSchema.FormalParameterOption.Single
    return Schema(
        definition,
        definition.since_version,
        defaults,
        {name: int(attribute.type) for name, attribute in attributes.items()},
        frozenset(name for name, attribute in attributes.items() if attribute.required),
        tuple(i for i, formal in enumerate(definition.inputs) if formal.option == single),
    )


@cache
def newest_opsets() -> dict[str, int]:
    return {"": onnx.defs.onnx_opset_version(), "ai.onnx.ml": onnx.defs.onnx_ml_opset_version()}

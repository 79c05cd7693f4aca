"""What a model says of itself: its inputs, outputs and metadata."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from ort_core.graph.dims import Dim, as_atom
from ort_core.graph.types import Array, OptionalType, TensorType, ValueType, type_name


@dataclass(frozen=True)
class NodeArg:
    """An input or an output, as the model declares it."""

    name: str
    value_type: ValueType

    @property
    def type(self) -> str:
        return type_name(self.value_type)

    @property
    def shape(self) -> list[int | str | None]:
        """A free dimension shows as its name, or as None if it has none."""
        declared = self.value_type
        tensor = declared.element if isinstance(declared, OptionalType) else declared
        return list(map(shown, tensor.shape or ())) if isinstance(tensor, TensorType) else []

    def __repr__(self) -> str:
        return f"NodeArg(name={self.name!r}, type={self.type!r}, shape={self.shape})"


def shown(dim: Dim) -> int | str | None:
    if isinstance(dim, int):
        return dim
    atom = as_atom(dim)
    return atom.name if atom and atom.name else None


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


@dataclass(frozen=True)
class ModelDescription:
    """`inputs` are what the program takes. Those with `defaults` are initializers that a feed may
    override. So are the `assumed` ones, but this program has them as constants.
    `in_place` has the outputs that may overwrite an input, with that input.
    """

    inputs: tuple[NodeArg, ...]
    outputs: tuple[NodeArg, ...]
    defaults: Mapping[str, Array]
    metadata: ModelMetadata
    assumed: tuple[NodeArg, ...] = ()
    in_place: Mapping[str, str] = field(default_factory=dict)

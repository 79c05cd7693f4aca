"""Names for values. In a `Graph` they are mere labels, but in a file each must be unique."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from ort_core.graph.nodes import Graph, Value


class Names(dict[Value, str]):
    """A value gets its own name if that is free, when it is first looked up."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self._taken = {"", *reserved}

    def __missing__(self, value: Value) -> str:
        return self.setdefault(value, self.unused(value.name))

    def unused(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            name = f"{name or 'value'}_{len(self._taken)}"
        self._taken.add(name)
        return name

    @classmethod
    def of_model(cls, graph: Graph, output_names: Sequence[str]) -> Names:
        """The inputs keep their names, and computed outputs have the given ones."""
        names = cls([*(value.name for value in graph.inputs), *output_names])
        names.update((value, value.name) for value in graph.inputs)
        for value, name in zip(graph.outputs, output_names, strict=True):
            if graph.producer(value):
                names.setdefault(value, name)
        return names


def with_file_names(graph: Graph, output_names: Sequence[str]) -> Graph:
    """`graph` with the names that a file will have, since a provider may compile them in."""
    names = Names.of_model(graph, output_names)
    made = (value for node in graph.nodes for value in node.outputs if value.name)
    renamed = {v: replace(v, name=names[v]) for v in made if names[v] != v.name}
    return Graph(
        graph.inputs,
        tuple(renamed.get(value, value) for value in graph.outputs),
        tuple(node.substituted(renamed) for node in graph.nodes),
    )

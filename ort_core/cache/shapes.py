"""What runs compile for their shapes, kept as entries that belong to the model's own."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial

from ort_core.cache import pickling
from ort_core.cache.digests import digest
from ort_core.cache.folder import MAX_SHAPES, shape_stem
from ort_core.cache.store import CacheStore
from ort_core.graph.nodes import Graph
from ort_core.per_shape.fixing import FixedProgram
from ort_core.per_shape.program import PerShapeProgram


def keep_shapes(
    programs: Iterable[PerShapeProgram], entries: CacheStore, key: str, objects: pickling.Objects
) -> None:
    """`programs` are those in the entry `key`, and `objects` are the session's."""
    allowance = _Allowance(entries.folder.room_for_shapes, MAX_SHAPES)
    for number, program in enumerate(programs):
        shared = dict(objects)
        shared.update((("shared", i), item) for i, item in enumerate(program.shared_objects()))
        program.store = _StoredShapes(entries, key, number, program.graph, shared, allowance)


@dataclass
class _Allowance:
    """What a session may still write. One that meets endless shapes must not wear out the disk."""

    size: int
    count: int


@dataclass(frozen=True)
class _StoredShapes:
    """The shapes of one partition. An entry refers to `objects`, and holds no copy of them."""

    entries: CacheStore
    model_key: str
    number: int
    graph: Graph
    objects: pickling.Objects
    allowance: _Allowance

    def find(self, key: Hashable) -> FixedProgram | None:
        with self.entries.tolerating("no usable entry for these shapes"):
            blocks = self.entries.read(self._stem(key))
            program: FixedProgram = pickling.Unpickler(blocks, self.objects).load()
            return program
        return None

    def store(self, key: Hashable, program: FixedProgram) -> None:
        """It is pickled before its first run, while no other thread can be using it."""
        if not self.entries.folder.is_writable:
            return
        with self.entries.tolerating("these shapes are not stored"):
            if self.allowance.size <= 0 or self.allowance.count <= 0:
                raise OSError("the session has stored its share of shapes")
            self.allowance.count -= 1
            pickler = pickling.Pickler(self.objects)
            pickler.dump(program)
            blocks = pickler.blocks()
            self.allowance.size -= sum(map(len, blocks))
            self.entries.in_background(partial(self.entries.write, self._stem(key), blocks))

    def _stem(self, key: Hashable) -> str:
        return shape_stem(self.model_key, digest(self._partition_digest, key))

    @cached_property
    def _partition_digest(self) -> str:
        """A model's entry may be rebuilt with other partitions, if a device once refused one."""
        graph = self.graph
        nodes = [(n.name, n.op_type, [v and v.name for v in n.operands]) for n in graph.nodes]
        return digest(self.number, [v.name for v in (*graph.inputs, *graph.outputs)], nodes)

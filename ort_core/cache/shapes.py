"""What runs compile for their shapes, kept as entries that belong to the model's own."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from ort_core.cache import pickling
from ort_core.cache.digests import digest
from ort_core.cache.folder import MAX_SHAPES, shape_stem
from ort_core.cache.store import CacheStore
from ort_core.execution.sequence import Program
from ort_core.graph.nodes import Graph


class ShapeCache:
    """One session's shapes. It keeps none until the model has an entry, whose key is `model_key`.

    A session that meets endless shapes must not wear out the disk, so it writes only so many.
    """

    def __init__(self, entries: CacheStore, objects: pickling.Objects) -> None:
        self.model_key = ""
        self.partitions = 0
        self._entries, self._objects = entries, objects
        self._bytes_written = self._shapes_written = 0

    @property
    def objects(self) -> pickling.Objects:
        """The session's objects and this one, which would be a reference cycle if it were kept."""
        return {**self._objects, "shapes": self}

    def store_for(self, graph: Graph) -> _PartitionShapes:
        """A model's entry may be rebuilt with other partitions, if a device once refused one."""
        self.partitions += 1
        nodes = [(n.name, n.op_type, [v and v.name for v in n.operands]) for n in graph.nodes]
        edge = [value.name for value in (*graph.inputs, *graph.outputs)]
        return _PartitionShapes(self, digest(self.partitions, edge, nodes))

    def find(self, name: str, shared: Sequence[object]) -> Program | None:
        if self.model_key:
            with self._entries.tolerating("no usable entry for these shapes"):
                blocks = self._entries.read(shape_stem(self.model_key, name))
                program: Program = pickling.Unpickler(blocks, self._with(shared)).load()
                return program
        return None

    def store(self, name: str, program: Program, shared: Sequence[object]) -> None:
        """It is pickled before its first run, while no other thread can be using it."""
        entries = self._entries
        if not (self.model_key and entries.folder.is_writable):
            return
        with entries.tolerating("these shapes are not stored"):
            is_full = self._bytes_written >= entries.folder.room_for_shapes
            if is_full or self._shapes_written >= MAX_SHAPES:
                raise OSError("the session has stored its share of shapes")
            self._shapes_written += 1
            pickler = pickling.Pickler(self._with(shared))
            pickler.dump(program)
            blocks = pickler.blocks()
            self._bytes_written += sum(map(len, blocks))
            entries.write_soon(shape_stem(self.model_key, name), blocks)

    def _with(self, shared: Sequence[object]) -> pickling.Objects:
        return {**self.objects, **{("shared", index): item for index, item in enumerate(shared)}}


@dataclass(frozen=True)
class _PartitionShapes:
    cache: ShapeCache
    partition: str

    def find(self, key: Hashable, shared: Sequence[object]) -> Program | None:
        return self.cache.find(digest(self.partition, key), shared)

    def store(self, key: Hashable, program: Program, shared: Sequence[object]) -> None:
        self.cache.store(digest(self.partition, key), program, shared)

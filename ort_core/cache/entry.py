"""An entry's file: a header, an index in JSON, and aligned blocks that are used where they lie."""

from __future__ import annotations

import json
import os
import struct
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import BinaryIO, NamedTuple

from ort_core.cache.mapping import map_file
from ort_core.cache.writer import paced

_MAGIC = b"ORTCACHE"
_HEADER = struct.Struct("<8sQIQQ")
_HEAD = 2 << 20  # bytes, in which the program and its machine code come first
_LINE, _PAGE = 64, 4096
_LARGE = 16 * _PAGE
_MAX_INDEX = 1 << 28


class _Header(NamedTuple):
    """The checksums and the `length` are of what follows the header."""

    magic: bytes
    checksum: int
    index_length: int
    head_checksum: int
    length: int


@dataclass(frozen=True)
class Index:
    """`spans` has each block's offset, from the first page after the index, and its length."""

    key: str
    model: str
    providers: Sequence[str]
    target: str
    spans: Sequence[tuple[int, int]]


def encode(
    key: str, model: str, providers: Sequence[str], target: str, blocks: Sequence[memoryview]
) -> list[bytes | memoryview]:
    """The file's content. Blocks that are the same object are stored once."""
    body: list[bytes | memoryview] = []
    placed: dict[int, tuple[int, int]] = {}
    size = 0
    for block in blocks:
        if id(block) not in placed:
            padding = bytes(-size % (_PAGE if len(block) >= _LARGE else _LINE))
            placed[id(block)] = size + len(padding), len(block)
            body += padding, block
            size += len(padding) + len(block)
    spans = [placed[id(block)] for block in blocks]
    index = json.dumps(vars(Index(key, model, providers, target, spans))).encode()
    chunks = [index, bytes(-(_HEADER.size + len(index)) % _PAGE), *body]
    ends = [*accumulate(map(len, chunks))]
    head = (
        chunk[: max(_HEAD - start, 0)] for chunk, start in zip(chunks, [0, *ends], strict=False)
    )
    whole = _checksum(paced(chunks))
    return [_HEADER.pack(_MAGIC, whole, len(index), _checksum(head), ends[-1]), *chunks]


def is_whole(stream: BinaryIO) -> bool:
    """This reads the file rather than mapping it, so that its pages do not count as ours."""
    return _header(stream).checksum == _checksum(iter(partial(stream.read, 1 << 20), b""))


def has_whole_head(stream: BinaryIO) -> bool:
    return _header(stream).head_checksum == _checksum([stream.read(_HEAD)])


def _checksum(chunks: Iterable[bytes | memoryview]) -> int:
    from xxhash import xxh3_64  # most warm starts take none

    checksum = xxh3_64()
    for chunk in chunks:
        checksum.update(chunk)
    return checksum.intdigest()


def read_index(stream: BinaryIO) -> Index:
    try:
        return Index(**json.loads(stream.read(_header(stream).index_length)))
    except TypeError as error:
        raise ValueError("the entry's index is damaged") from error


def map_blocks(stream: BinaryIO, key: str) -> list[memoryview]:
    index = read_index(stream)
    if index.key != key:
        raise ValueError("the entry belongs to another key")
    start = stream.tell()  # on Windows, mapping a file rewinds it
    body = map_file(stream)[start + -start % _PAGE :]
    return [body[offset : offset + length] for offset, length in index.spans]


def _header(stream: BinaryIO) -> _Header:
    length = stream.seek(0, os.SEEK_END) - _HEADER.size
    stream.seek(0)
    header = _Header(*_HEADER.unpack(stream.read(_HEADER.size).ljust(_HEADER.size)))
    if header.magic != _MAGIC or header.index_length > _MAX_INDEX or header.length != length:
        raise ValueError("the entry is damaged, or cut short")
    return header

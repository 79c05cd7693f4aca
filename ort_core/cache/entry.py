"""An entry's file: a header, an index in JSON, and aligned blocks that are used where they lie."""

from __future__ import annotations

import json
import mmap
import struct
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import BinaryIO

_MAGIC = b"ORTCACHE"
_HEADER = struct.Struct("<8sII")  # the magic, the CRC-32 of the rest, and the index's length
_LINE, _PAGE = 64, 4096
_LARGE = 16 * _PAGE
_MAX_INDEX = 1 << 28


@dataclass(frozen=True)
class Index:
    """`spans` has each block's offset, from the first page after the index, and its length."""

    key: str
    model: str
    providers: Sequence[str]
    spans: Sequence[tuple[int, int]]


def encode(
    key: str, model: str, providers: Sequence[str], blocks: Sequence[memoryview]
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
    index = json.dumps(vars(Index(key, model, providers, spans))).encode()
    chunks, checksum = [index, bytes(-(_HEADER.size + len(index)) % _PAGE), *body], 0
    for chunk in chunks:
        checksum = zlib.crc32(chunk, checksum)
    return [_HEADER.pack(_MAGIC, checksum, len(index)), *chunks]


def is_whole(stream: BinaryIO) -> bool:
    """This reads the file rather than mapping it, so that its pages do not count as ours."""
    expected, checksum = _header(stream)[0], 0
    while chunk := stream.read(1 << 20):
        checksum = zlib.crc32(chunk, checksum)
    return checksum == expected


def read_index(stream: BinaryIO) -> Index:
    try:
        return Index(**json.loads(stream.read(_header(stream)[1])))
    except TypeError as error:
        raise ValueError("the entry's index is damaged") from error


def map_blocks(stream: BinaryIO, key: str) -> list[memoryview]:
    """The mapping is copy-on-write: processes share every page that they do not write."""
    index = read_index(stream)
    if index.key != key:
        raise ValueError("the entry belongs to another key")
    start = stream.tell() + -stream.tell() % _PAGE
    body = memoryview(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_COPY))[start:]
    return [body[offset : offset + length] for offset, length in index.spans]


def _header(stream: BinaryIO) -> tuple[int, int]:
    stream.seek(0)
    magic, checksum, length = _HEADER.unpack(stream.read(_HEADER.size).ljust(_HEADER.size))
    if magic != _MAGIC or length > _MAX_INDEX:
        raise ValueError("the entry's header is damaged")
    return checksum, length

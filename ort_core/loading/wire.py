"""Reading a model file without its large tensors.

Protobuf would copy each weight as it parses, and again as it hands it over. So this walks the
wire format, and leaves the data of large tensors in the file. Such a tensor gets the otherwise
unused field `segment`, with the offsets of its data, which is then read straight into its array.
"""

from __future__ import annotations

import io
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import BinaryIO

import onnx

from ort_core.errors import InvalidProtobuf

LARGE = 1 << 14  # bytes
_MAX_DEPTH = 100  # protobuf's own limit, which it will report
_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


@dataclass(frozen=True)
class _Message:
    """By field number: the `children` that can hold tensors, the fields that are a tensor's
    little-endian `data`, and `lists`, which can be too long to walk and show that no data follows.
    """

    children: Mapping[int, str] = field(default_factory=dict)
    data: tuple[int, ...] = ()
    lists: tuple[int, ...] = ()


_MESSAGES = {
    "model": _Message({7: "graph", 25: "function"}),
    "function": _Message({7: "node"}),
    "graph": _Message({1: "node", 5: "tensor"}),
    "node": _Message({5: "attribute"}),
    "attribute": _Message({5: "tensor", 6: "graph"}, lists=(7, 8, 9)),
    "tensor": _Message(data=(9, 4), lists=(4, 5, 6, 7, 10, 11)),
}


@dataclass(frozen=True)
class Outline:
    """A model's bytes without the data that lies at `spans` in its file."""

    content: bytes
    spans: frozenset[tuple[int, int]]


def read_outline(stream: BinaryIO) -> Outline:
    size = stream.seek(0, io.SEEK_END)
    stream.seek(0)
    walk = _Walk(stream, size)
    return Outline(walk.message(_MESSAGES["model"], size, 0), frozenset(walk.spans))


class _Walk:
    def __init__(self, stream: BinaryIO, size: int) -> None:
        self._stream, self._size = stream, size
        self.spans: list[tuple[int, int]] = []

    def message(self, kind: _Message, end: int, depth: int) -> bytes:
        """The message from the stream's position up to `end`."""
        stream, has_data = self._stream, False
        parts: list[bytes] = []
        position = unread = stream.tell()
        while position < end:
            header, (number, wire_type) = position, divmod(self._varint(), 8)
            length = self._length(number, wire_type)
            start = stream.tell()
            if (position := start + length) > end:
                raise self._overrun(position, depth)
            is_large = length >= LARGE and depth < _MAX_DEPTH
            if is_large and number in kind.children:
                inner = self.message(_MESSAGES[kind.children[number]], position, depth + 1)
                replacement = _encoded(number << 3 | _DELIMITED) + _encoded(len(inner)) + inner
            elif is_large and number in kind.data:
                if has_data:
                    raise InvalidProtobuf("it is corrupt: a tensor has its data twice")
                has_data = True
                self.spans.append((start, position))
                segment = onnx.TensorProto.Segment(begin=start, end=position)
                replacement = onnx.TensorProto(segment=segment).SerializeToString()
            elif number in kind.lists:
                break
            else:
                stream.seek(position)
                continue
            parts += self._bytes(unread, header), replacement
            unread = stream.seek(position)
        return b"".join([*parts, self._bytes(unread, end)])

    def _bytes(self, start: int, end: int) -> bytes:
        self._stream.seek(start)
        return self._stream.read(end - start)

    def _length(self, number: int, wire_type: int) -> int:
        """Of what is left of the field."""
        if number and wire_type in (_VARINT, _DELIMITED):
            value = self._varint()
            return value if wire_type == _DELIMITED else 0
        if number and wire_type in _FIXED_SIZES:
            return _FIXED_SIZES[wire_type]
        raise self._corruption()

    def _varint(self) -> int:
        value = 0
        for shift in range(0, 70, 7):
            if not (byte := self._stream.read(1)):
                raise InvalidProtobuf(f"it is truncated after {self._size:,} bytes")
            value |= (byte[0] & 0x7F) << shift
            if byte[0] < 0x80:
                return value
        raise self._corruption()

    def _overrun(self, position: int, depth: int) -> InvalidProtobuf:
        if depth:
            return self._corruption()
        return InvalidProtobuf(
            f"it is truncated or not an ONNX model: it has {self._size:,} bytes, "
            f"and says that it has at least {position:,}"
        )

    def _corruption(self) -> InvalidProtobuf:
        where = f"it cannot be parsed at byte {self._stream.tell():,}"
        return InvalidProtobuf(f"it is corrupt or not an ONNX model: {where}")


def _encoded(number: int) -> bytes:
    groups = [number >> shift & 0x7F for shift in range(0, max(number.bit_length(), 1), 7)]
    return bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]])

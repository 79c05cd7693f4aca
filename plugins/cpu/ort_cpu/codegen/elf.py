"""Reading the ELF objects that LLVM writes: 64-bit, little-endian and relocatable."""

from __future__ import annotations

from collections.abc import Iterator
from struct import Struct
from typing import NamedTuple

_SECTION_TABLE = Struct("<40xQ12xH")  # the header's e_shoff and e_shnum
_SECTION = Struct("<4xIQ8xQQIIQ8x")
_SYMBOL = Struct("<I2xHQ8x")
_RELOCATION = Struct("<QIIq")
_SHT_PROGBITS, _SHT_SYMTAB, _SHT_RELA, _SHF_ALLOC = 1, 2, 4, 2
UNDEFINED = 0
"""The section of a symbol that lies outside the object."""


class _Header(NamedTuple):
    type: int
    flags: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int


class Section(NamedTuple):
    number: int
    data: bytes
    alignment: int


class Symbol(NamedTuple):
    name: str
    section: int
    offset: int


class Relocation(NamedTuple):
    """The bytes at `offset` in `section` refer to `addend` past `symbol`."""

    section: int
    offset: int
    type: int
    symbol: Symbol
    addend: int


class ObjectFile:
    def __init__(self, image: bytes) -> None:
        start, count = _SECTION_TABLE.unpack_from(image)
        table = image[start : start + count * _SECTION.size]
        self._image, self._headers = image, [*map(_Header._make, _SECTION.iter_unpack(table))]

    def sections(self) -> Iterator[Section]:
        """The code and the constants."""
        for number, header in enumerate(self._headers):
            if header.type == _SHT_PROGBITS and header.flags & _SHF_ALLOC:
                yield Section(number, self._data(header), max(header.alignment, 1))

    def relocations(self) -> Iterator[Relocation]:
        symbols = self.symbols()
        for header in self._headers:
            if header.type == _SHT_RELA:
                for offset, kind, symbol, addend in _RELOCATION.iter_unpack(self._data(header)):
                    yield Relocation(header.info, offset, kind, symbols[symbol], addend)

    def symbols(self) -> list[Symbol]:
        table = next(header for header in self._headers if header.type == _SHT_SYMTAB)
        names = self._data(self._headers[table.link])
        return [
            Symbol(names[name : names.index(0, name)].decode(), section, offset)
            for name, section, offset in _SYMBOL.iter_unpack(self._data(table))
        ]

    def _data(self, header: _Header) -> bytes:
        return self._image[header.offset : header.offset + header.size]

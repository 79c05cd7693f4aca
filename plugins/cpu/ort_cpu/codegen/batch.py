"""Compiling several functions in one pass of LLVM, whose setup takes as long as a small one."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from ort_cpu.codegen import llvm
from ort_cpu.codegen.elf import ObjectFile, Relocation, Section
from ort_cpu.codegen.target import Target

_CALLEE = re.compile(r"@(?!llvm\.)(\w+\.\d+)\(")
_DECLARATION = re.compile(r"^declare .*\n", re.MULTILINE)
_APART = "$"


class ObjectCode(NamedTuple):
    """A function, the sections of constants that it reads, and the places in it to patch."""

    code: Section
    constants: Sequence[Section]
    relocations: Sequence[Relocation]


def compiled(sources: Sequence[str], target: Target) -> list[ObjectCode]:
    """Each source defines one function, and has its own names for those that it calls."""
    declarations: dict[str, None] = {}
    definitions = []
    for number, source in enumerate(sources):
        text = _CALLEE.sub(rf"@\1{_APART}{number}(", source)
        declarations |= dict.fromkeys(_DECLARATION.findall(text))
        head, body = text[text.index("define ") :].split(" {\n", 1)
        signature = head[head.index("(") :]
        definitions.append(
            f'define i64 @f{number}{signature} section ".text.{number}" {{\n{body}\n'
        )
    file = ObjectFile(llvm.emitted("".join([*declarations, *definitions]), target))
    sections = {section.number: section for section in file.sections()}
    places = {symbol.name: symbol.section for symbol in file.symbols()}
    relocations: dict[int, list[Relocation]] = {number: [] for number in sections}
    for entry in file.relocations():
        symbol = entry.symbol._replace(name=entry.symbol.name.partition(_APART)[0])
        relocations[entry.section].append(entry._replace(symbol=symbol))

    def object_code(own: int) -> ObjectCode:
        read = {entry.symbol.section for entry in relocations[own]} & sections.keys() - {own}
        assert not any(relocations[number] for number in read)
        return ObjectCode(sections[own], [sections[n] for n in sorted(read)], relocations[own])

    return [object_code(places[f"f{number}"]) for number in range(len(sources))]

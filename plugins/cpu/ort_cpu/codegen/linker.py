"""Linking objects into one block that runs at any page boundary.

LLVM's own linkers are not used. One is missing on Windows, the other overflows on ARM64, and both
keep memory for good and abort the process when they fail.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from ort_cpu.codegen.background import CompileQueue
from ort_cpu.codegen.elf import UNDEFINED, Section, Symbol
from ort_cpu.codegen.function import name_of
from ort_cpu.codegen.jit import MachineCode
from ort_cpu.codegen.loader import ADDRESS_SIZE, FunctionSymbol, Library, Unloadable

_FUNCTION_ALIGNMENT = 64

# Each jumps to the address that follows it, and spoils no register that a callee needs.
_STUBS = {
    "x86_64": bytes.fromhex("ff2502000000 cccc"),  # jmp [rip + 2]
    "aarch64": bytes.fromhex("50000058 00021fd6"),  # ldr x16, .+8; br x16
}


class Linker:
    """Functions are compiled on other threads as they are added, up to `threads` in all. Use it in
    a `with` block, and `link` them into `library` once all are there.
    """

    def __init__(self, threads: int) -> None:
        self.library = Library()
        self.numbers: dict[MachineCode, int] = {}
        self._queue = CompileQueue(threads)
        self._constants: dict[Section, int] = {}
        self._stubs: dict[str, int] = {}

    def __enter__(self) -> Linker:
        return self

    def __exit__(self, *_: object) -> None:
        self._queue.close()

    def expect(self, code: MachineCode) -> None:
        """Starts on a function that will probably be added."""
        for each in (code, *code.callees.values()):
            self._queue.put(each.module)

    def add(self, code: MachineCode) -> int:
        """The function's position among the library's symbols, where its callees come before it."""
        if code not in self.numbers:
            self._queue.put(code.module)
            for callee in code.callees.values():
                self.add(callee)
            self.numbers[code] = len(self.numbers)
        return self.numbers[code]

    def name(self, code: MachineCode) -> str:
        return f"{name_of(code.routine)}_{self.numbers[code]}"

    def link(self) -> None:
        self._queue.drain()
        for code in self.numbers:
            self.library.symbols.append(self._link(code))

    def _link(self, code: MachineCode) -> FunctionSymbol:
        (own, constants, relocations), image = code.module.object_code(), self.library.image
        starts = {own.number: self._append(own.data, own.alignment)}
        for section in constants:
            if section not in self._constants:
                self._constants[section] = self._append(section.data, section.alignment)
            starts[section.number] = self._constants[section]

        def offset_of(symbol: Symbol) -> int:
            if symbol.section != UNDEFINED:
                return starts[symbol.section] + symbol.offset
            if callee := code.callees.get(symbol.name):
                return self.library.symbols[self.numbers[callee]].offset
            return self._import(symbol.name, code.architecture)

        for entry in relocations:
            if (patch := _PATCHES[code.architecture].get(entry.type)) is None:
                raise Unloadable(f"the code has a relocation of the unknown type {entry.type}")
            place = starts[entry.section] + entry.offset
            word = int.from_bytes(image[place : place + 4], "little")
            word |= patch(offset_of(entry.symbol) + entry.addend, place)
            image[place : place + 4] = word.to_bytes(4, "little")
        return FunctionSymbol(self.name(code), starts[own.number], len(own.data))

    def _import(self, name: str, architecture: str) -> int:
        """A stub for a function of the system, which may lie too far away for a call."""
        if name not in self._stubs:
            stub = _STUBS[architecture]
            self._stubs[name] = start = self._append(stub + bytes(ADDRESS_SIZE), ADDRESS_SIZE)
            self.library.imports[name] = start + len(stub)
        return self._stubs[name]

    def _append(self, data: bytes, alignment: int) -> int:
        image = self.library.image
        image += bytes(-len(image) % max(alignment, _FUNCTION_ALIGNMENT)) + data
        return len(image) - len(data)


def _signed(value: int, bits: int) -> int:
    if not -(1 << bits - 1) <= value < 1 << bits - 1:
        raise Unloadable("the code is too large for its calls to reach across it")
    return value & (1 << bits) - 1


def _relative(target: int, place: int) -> int:
    return _signed(target - place, 32)


def _branch(target: int, place: int) -> int:
    return _signed(target - place >> 2, 26)


def _page(target: int, place: int) -> int:
    pages = _signed((target >> 12) - (place >> 12), 21)
    return (pages & 3) << 29 | pages >> 2 << 5


def _within_page(scale: int, target: int, _place: int) -> int:
    return (target & 0xFFF) >> scale << 10


# The bits to set in the word at a place, by the relocation's number in each processor's ELF ABI.
_PATCHES: dict[str, dict[int, Callable[[int, int], int]]] = {
    "x86_64": {2: _relative, 4: _relative},  # PC32 and PLT32
    "aarch64": {
        275: _page,  # ADR_PREL_PG_HI21
        277: partial(_within_page, 0),  # ADD_ABS_LO12_NC
        278: partial(_within_page, 0),  # LDST8_ABS_LO12_NC
        282: _branch,  # JUMP26
        283: _branch,  # CALL26
        284: partial(_within_page, 1),  # LDST16_ABS_LO12_NC, and those for wider loads
        285: partial(_within_page, 2),
        286: partial(_within_page, 3),
        299: partial(_within_page, 4),
    },
}

"""Loading object code into the process."""

from __future__ import annotations

import itertools
import os
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

from llvmlite import binding

ENTRY = "entry"
llvm_lock = threading.RLock()
_library_numbers = itertools.count()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=llvm_lock.acquire,
        after_in_parent=llvm_lock.release,
        after_in_child=llvm_lock.release,
    )


@dataclass(frozen=True, eq=False)
class MachineCode:
    """An object file with one function, and the functions that it calls. It holds no address."""

    image: bytes
    callees: Mapping[str, MachineCode]

    @property
    def address(self) -> int:
        """Where the function is loaded, for as long as this object lives."""
        with llvm_lock:
            if self not in _loaded:
                library = binding.JITLibraryBuilder().add_object_img(self.image)
                for name, callee in self.callees.items():
                    library.import_symbol(name, callee.address)
                library.add_current_process().export_symbol(ENTRY)
                _loaded[self] = library.link(_linker(), f"kernel{next(_library_numbers)}")
            return int(_loaded[self][ENTRY])


_loaded: WeakKeyDictionary[MachineCode, Any] = WeakKeyDictionary()


@cache
def _linker() -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding.create_lljit_compiler(use_jit_link=True)

"""Long sums, added in blocks so that their error does not grow with their length."""

from __future__ import annotations

from dataclasses import dataclass

BLOCK = 256


@dataclass(frozen=True)
class Sum:
    """Statements for the variable `name`. If it `is_long`, that holds only the latest block."""

    name: str
    kind: str
    is_long: bool

    @property
    def start(self) -> str:
        earlier = f"var {self.name}_earlier = {self.kind}(); var {self.name}_terms = 0u;"
        return f"var {self.name} = {self.kind}(); {earlier * self.is_long}"

    def add(self, term: str) -> str:
        name = self.name
        carry = f"""{name}_terms++;
if ({name}_terms % {BLOCK}u == 0u) {{ {name}_earlier += {name}; {name} = {self.kind}(); }}"""
        return f"{name} += {term}; {carry * self.is_long}"

    @property
    def value(self) -> str:
        return f"({self.name}_earlier + {self.name})" if self.is_long else self.name

    @property
    def end(self) -> str:
        """After it, `name` has the whole sum."""
        return f"{self.name} = {self.value};" * self.is_long

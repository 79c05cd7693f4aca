"""Reading JSON files so that a missing or wrong field is named."""

from __future__ import annotations

import json
import reprlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from ort_core.genai.errors import BadValue, MissingFile

_T = TypeVar("_T")
_KINDS = {
    str: "a string",
    int: "a whole number",
    bool: "true or false",
    list: "a list",
    dict: "an object",
}


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise MissingFile(f"{str(path)!r} cannot be read: {error.strerror}") from error


def parse_json(content: str | bytes, origin: str) -> Any:
    """Bytes may be UTF-8 or UTF-16, with or without a byte order mark."""
    try:
        return json.loads(content)
    except UnicodeDecodeError as error:
        raise BadValue(f"{origin} must be saved as UTF-8: {error}") from None
    except (ValueError, RecursionError) as error:
        raise BadValue(f"{origin} is not valid JSON: {error}") from None


@dataclass(frozen=True)
class Fields:
    """A JSON object that lies at `prefix` in `origin`. A null counts as missing."""

    values: dict[str, Any]
    origin: str
    prefix: str = ""

    @staticmethod
    def parse(content: str | bytes, origin: str) -> Fields:
        if not isinstance(values := parse_json(content, origin), dict):
            raise BadValue(f"{origin} must hold a JSON object, not {reprlib.repr(values)}")
        return Fields(values, origin)

    @staticmethod
    def read(path: Path, *, optional: bool = False) -> Fields:
        content = b"{}" if optional and not path.exists() else read_bytes(path)
        return Fields.parse(content, str(path))

    def __contains__(self, name: str) -> bool:
        return self.values.get(name) is not None

    def get(self, name: str, kind: type[_T], default: _T | None = None) -> _T:
        """Without a `default`, the field is required."""
        if name not in self:
            if default is None:
                raise BadValue(f"{self.origin} lacks the field {self.prefix}{name}")
            return default
        if type(value := self.values[name]) is not kind:
            self.refuse(name, _KINDS[kind])
        return value

    def count(self, name: str, default: int | None = None) -> int:
        if (value := self.get(name, int, default)) < 1 and name in self:
            self.refuse(name, "at least 1")
        return value

    def tokens(self, name: str) -> tuple[int, ...]:
        """One token's id, or a list of them, or none."""
        value = self.values[name] if name in self else []
        ids = tuple(value) if isinstance(value, list) else (value,)
        if any(type(token) is not int for token in ids):
            self.refuse(name, "a token's id or a list of them")
        return ids

    def section(self, name: str, *, optional: bool = False) -> Fields:
        values = self.get(name, dict, {} if optional else None)
        return Fields(values, self.origin, f"{self.prefix}{name}.")

    def refuse(self, name: str, wanted: str) -> NoReturn:
        found = reprlib.repr(self.values[name])
        raise BadValue(f"{self.origin}: {self.prefix}{name} is {found}, and must be {wanted}")

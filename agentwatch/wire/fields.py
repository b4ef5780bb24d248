"""Validates untrusted JSON. Each accessor returns the type asked for, or raises `Malformed`."""

import json
import re
from collections.abc import Iterator
from typing import TypeVar

from agentwatch.errors import Malformed
from agentwatch.times import LAST_TIME
from agentwatch.wire.encoding import from_base64

T = TypeVar("T")

WORD = re.compile(r"[a-z][a-z0-9_.:-]{0,39}")  # Types, states, codes and grants.
BUILD_VERSION = re.compile(r"[0-9A-Za-z.+-]{1,64}")
UNICODE = re.compile(r"[^\ud800-\udfff]*")  # JSON can spell half a character; no store can keep it.


class Fields:
    """A JSON object. Unknown fields are ignored, and null is the same as absent."""

    def __init__(self, value: object) -> None:
        if not isinstance(value, dict):
            raise Malformed("a JSON object is expected")
        self._values: dict[str, object] = value

    @classmethod
    def parse(cls, data: bytes | str) -> "Fields":
        try:
            return cls(json.loads(data if isinstance(data, str) else data.decode()))
        except (ValueError, RecursionError) as error:
            raise Malformed("it is not valid JSON") from error

    def __contains__(self, name: str) -> bool:
        return self._values.get(name) is not None

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def text(self, name: str, form: re.Pattern[str] = UNICODE) -> str:
        return _matching(name, self._values.get(name), form)

    def optional_text(self, name: str, form: re.Pattern[str] = UNICODE) -> str | None:
        return self.text(name, form) if name in self else None

    def texts(self, name: str, form: re.Pattern[str], most: int) -> tuple[str, ...]:
        return tuple(_matching(name, value, form) for value in self._list(name, most))

    def number(self, name: str, least: int = 0) -> int:
        """Read a count or a time. The upper bound keeps it exact in any JSON reader and printable as a date."""
        value = self._typed(name, int)
        if not least <= value <= LAST_TIME:
            raise Malformed(f'"{name}" is out of range')
        return value

    def optional_number(self, name: str) -> int | None:
        return self.number(name) if name in self else None

    def flag(self, name: str) -> bool:
        return name in self and self._typed(name, bool)

    def blob(self, name: str, size: int | None = None) -> bytes:
        return from_base64(self._typed(name, str), size)

    def optional_blob(self, name: str) -> bytes | None:
        return self.blob(name) if name in self else None

    def blobs(self, name: str, most: int) -> tuple[bytes, ...]:
        return tuple(map(from_base64, self.texts(name, UNICODE, most)))

    def child(self, name: str) -> "Fields":
        return Fields(self._typed(name, dict))

    def children(self, name: str, most: int | None = None) -> list["Fields"]:
        return [Fields(value) for value in self._list(name, most)]

    def require(self, *names: str) -> None:
        """Raise unless the fields are present. This is for lists, where absent would otherwise read as empty."""
        for name in names:
            if name not in self:
                raise _invalid(name)

    def _list(self, name: str, most: int | None) -> list[object]:
        values = self._typed(name, list) if name in self else []
        if most is not None and len(values) > most:
            raise Malformed(f'"{name}" has more than {most} entries')
        return values

    def _typed(self, name: str, kind: type[T]) -> T:
        value = self._values.get(name)
        if type(value) is not kind:  # Not isinstance: a bool is not a number.
            raise _invalid(name)
        return value


def _matching(name: str, value: object, form: re.Pattern[str]) -> str:
    if not isinstance(value, str) or not form.fullmatch(value):
        raise _invalid(name)
    return value


def _invalid(name: str) -> Malformed:
    return Malformed(f'"{name}" is missing or not valid')

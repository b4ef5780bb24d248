"""Answers that are looked up once for each key. Unlike `functools.cache`, it costs next to nothing to make."""

from collections.abc import Callable
from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Memo(dict[K, V]):
    def __init__(self, look_up: Callable[[K], V]) -> None:
        self._look_up = look_up

    def __missing__(self, key: K) -> V:
        return self.setdefault(key, self._look_up(key))

"""What the hooks know about an object of the program's, kept beside it for as long as it lives."""

from __future__ import annotations

from functools import partial
from typing import Callable, Generic, TypeVar
from weakref import ref

T = TypeVar("T")


class SideTable(Generic[T]):
    """By id, since a user's object need not be hashable. Its end runs no Python."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._entries: dict[int, tuple[T, object]] = {}

    def __getitem__(self, owner: object) -> T:
        entry = self._entries.get(id(owner))
        if entry is None:
            entry = self._entries.setdefault(id(owner), (self._make(), self._watch(owner)))
        return entry[0]

    def __setitem__(self, owner: object, value: T) -> None:
        self._entries[id(owner)] = value, self._watch(owner)

    def _watch(self, owner: object) -> object:
        return ref(owner, partial(self._entries.pop, id(owner)))

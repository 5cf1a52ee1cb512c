"""Tells models apart that have the same names: `net`, `net#2`, `net#3`."""

from __future__ import annotations

from typing import Collection

from ..native import intern, lib

# A program may make a model for each request, and the table of names is finite.
_MAX_NUMBER = 250
_SUFFIXES = ("", *(f"#{number}" for number in range(2, _MAX_NUMBER + 1)))
SHARED_SUFFIX = f"#{_MAX_NUMBER + 1}+"


class Owner:
    """A block or a model. Its paths stay its own after its end."""

    __slots__ = ("_suffixes",)

    def __init__(self) -> None:
        self._suffixes: tuple[str, ...] = ()

    def claim(self, paths: Collection[str]) -> str:
        """The first suffix with which the paths are no other owner's. They become this one's."""
        has_room = self._may_have(paths, "") or self._may_have(paths, _SUFFIXES[-1])
        for suffix in _SUFFIXES if has_room else self._suffixes:
            if self._may_have(paths, suffix) and self.take(paths, suffix):
                self._suffixes = (*{*self._suffixes, suffix},)
                return suffix
        return SHARED_SUFFIX

    def take(self, paths: Collection[str], suffix: str) -> bool:
        """False if another owner has one of them, as when another thread came first."""
        texts = {_text(path + suffix) for path in paths} - {lib.LOST_TEXT}
        return {_owners.setdefault(text, self) for text in texts} <= {self}

    def _may_have(self, paths: Collection[str], suffix: str) -> bool:
        return all(_owners.get(_text(path + suffix), self) is self for path in paths)


# By the id of a path's text, which bounds this as well.
_owners: dict[int, Owner] = {}


def _text(path: str) -> int:
    return intern(lib.TEXT_LAYER, path)

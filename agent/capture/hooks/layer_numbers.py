"""Tells models apart that have the same names: `net`, `net#2`, `net#3`."""

from __future__ import annotations

from itertools import count
from typing import Collection

from ..native import encode, intern_layer, lib

# A program may make a model for each request, and the table of names is finite.
_MAX_NUMBER = 250
_SUFFIXES = ("", *(f"#{number}" for number in range(2, _MAX_NUMBER + 1)))
SHARED_SUFFIX = f"#{_MAX_NUMBER + 1}+"
ANY_SUFFIX = "*"

_owner_numbers = count()


class Owner:
    """A block or a model. Its paths stay its own after its end."""

    __slots__ = ("_number", "_suffixes")

    def __init__(self) -> None:
        self._number = 0
        self._suffixes: tuple[str, ...] = ()

    def suffix_of(self, path: str) -> str | None:
        """The one with which it has claimed the path before."""
        for suffix in self._suffixes:
            if _owner_of(path + suffix) == self._number:
                return suffix
        return None

    def claim(self, paths: Collection[str]) -> str:
        """The first suffix with which the paths are no other owner's. They become this one's."""
        if not lib.mxp_has_room_for_models():
            lib.mxp_note_shared_layers()
            return "" if self._may_have(paths, "") else ANY_SUFFIX
        has_numbers = self._may_have(paths, "") or self._may_have(paths, _SUFFIXES[-1])
        for suffix in _SUFFIXES if has_numbers else ():
            if self._may_have(paths, suffix) and self.take(paths, suffix):
                self._suffixes = (*{*self._suffixes, suffix},)
                return suffix
        lib.mxp_note_shared_layers()
        return SHARED_SUFFIX

    def take(self, paths: Collection[str], suffix: str) -> bool:
        """False if another owner has one of them, as when another thread came first."""
        number = self._number = self._number or next(_owner_numbers) % 0xFFFFFFFF + 1
        owners = {lib.mxp_claim_layer(intern_layer(path + suffix), number) for path in paths}
        return owners <= {number}

    def _may_have(self, paths: Collection[str], suffix: str) -> bool:
        return all(_owner_of(path + suffix) in (0, self._number) for path in paths)


def _owner_of(path: str) -> int:
    data = encode(path)
    return int(lib.mxp_claim_layer(lib.mxp_find_text(data, len(data)), 0))

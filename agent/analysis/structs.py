"""The base of the results' types, which libraries of tables take for dataclasses."""

from __future__ import annotations

import functools
from typing import Any

import msgspec


@functools.lru_cache(maxsize=None)
def _dataclass_fields(names: tuple[str, ...]) -> Any:
    import dataclasses

    return vars(dataclasses.make_dataclass("Row", names))["__dataclass_fields__"]


class _Fields:
    def __get__(self, instance: object, kind: type[msgspec.Struct]) -> Any:
        return _dataclass_fields(kind.__struct_fields__)


class Struct(msgspec.Struct):
    """`pandas.DataFrame(rows)` has a column for each field, and `dataclasses.asdict` works."""

    __dataclass_fields__ = _Fields()

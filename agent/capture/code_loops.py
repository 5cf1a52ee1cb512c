"""The loops of a code object, from its backward jumps. The source may not be at hand."""

from __future__ import annotations

import dis
import sys
from types import CodeType
from typing import NamedTuple

from ..originals import copy_function

_line_starts = copy_function(dis.findlinestarts)
_ABSOLUTE_JUMPS = frozenset(dis.hasjabs)
# The jump that cannot be interrupted is that of an `await`.
_RELATIVE_JUMPS_BACK = frozenset(
    code for name, code in dis.opmap.items() if "BACKWARD" in name and "INTERRUPT" not in name
)
_JUMP_UNIT = 2 if sys.version_info >= (3, 10) else 1
_EXTENDED_ARG, _FOR_ITER = dis.EXTENDED_ARG, dis.opmap["FOR_ITER"]
_CACHE, _PRECALL, _CALL = (dis.opmap.get(name, -1) for name in ("CACHE", "PRECALL", "CALL"))


class CodeLoop(NamedTuple):
    """Offsets in the bytecode. Before `body`, a `for` takes its next item."""

    start: int
    body: int
    end: int
    first_line: int
    last_line: int


def call_at(code: CodeType, offset: int) -> int:
    """Python 3.11 makes one call from either of two instructions, as it warms up."""
    data = code.co_code
    while offset > 0 and data[offset] == _CACHE:
        offset -= 2
    if data[offset] == _PRECALL:
        return offset + 2 * data[offset::2].index(_CALL)
    return offset


def loops_of(code: CodeType) -> list[CodeLoop]:
    """An outer loop comes before those inside it."""
    data, ends, argument = code.co_code, {}, 0
    for offset in range(0, len(data), 2):
        operation, argument = data[offset], argument | data[offset + 1]
        if operation in _RELATIVE_JUMPS_BACK:
            ends[offset + 2 - argument * _JUMP_UNIT] = offset
        elif operation in _ABSOLUTE_JUMPS and argument * _JUMP_UNIT <= offset:
            ends[argument * _JUMP_UNIT] = offset
        argument = argument << 8 if operation == _EXTENDED_ARG else 0
    line_starts = [(offset, line) for offset, line in _line_starts(code) if line]
    loops: list[CodeLoop] = []
    for start in sorted(ends, reverse=True):
        end = ends[start]
        # An inner loop that ends the body may jump straight to the outer one's start.
        for inner in reversed(loops):
            if inner.start > end:
                break
            end = max(end, inner.end)
        header = start
        while data[header] == _EXTENDED_ARG:
            header += 2
        body = header + 2 if data[header] == _FOR_ITER else start
        lines = [line for offset, line in line_starts if offset <= start][-1:]
        lines += [line for offset, line in line_starts if start < offset <= end]
        loops.append(CodeLoop(start, body, end, min(lines, default=0), max(lines, default=0)))
    return loops[::-1]

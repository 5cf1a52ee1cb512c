"""Where a thread stands in the program: its calls, and the loops that they are in.

A path has, for each frame from the outermost: the code's negated id, the start of each loop around
the running instruction, and that instruction. A loop under one chain of callers is the prefix of a
path that ends with the loop's start.
"""

from __future__ import annotations

from sys import _getframe
from types import CodeType, FrameType
from typing import NamedTuple, Tuple

from .._native import stack_key
from . import source_lines
from .code_loops import CodeLoop, call_at, loops_of
from .native import intern, lib, text_of

Loop = Tuple[int, ...]
NO_LOOP: Loop = ()

_MAX_FRAMES = 12_000  # of all the positions that are kept
_CODE_BYTES_OF_FRAME = 64  # so much bytecode keeps about as much memory alive as a frame takes
_MAX_NESTING = 32  # of loops. Each has its own prefix, which a recursion would make quadratic


class Label(NamedTuple):
    """The text ids of the user's line that stands for a loop, and of the loop's own lines."""

    src: int = 0
    lines: int = 0
    flags: int = 0  # for its steps


class _Frame(NamedTuple):
    code: CodeType  # which keeps its id from being reused
    lasti: int
    instruction: int
    line: int
    is_users: bool
    is_shells: bool
    loops: list[CodeLoop]  # around the running instruction


def _describe(frame: FrameType) -> _Frame:
    """Another thread may clear the tables at any moment."""
    global _frames_kept
    code, instruction = frame.f_code, frame.f_lasti
    known = _code_loops.get(id(code))
    if known is None:
        known = _code_loops.setdefault(id(code), (code, loops_of(code)))
        _frames_kept += min(8 + len(code.co_code) // _CODE_BYTES_OF_FRAME, _MAX_FRAMES // 8)
    loops = [loop for loop in known[1] if loop.start <= instruction <= loop.end]
    owners = source_lines.is_users(frame), source_lines.is_shells(frame)
    call = call_at(code, instruction)
    own = _Frame(code, instruction, call, frame.f_lineno or 0, *owners, loops)
    return _described.setdefault((id(code), instruction), own)


def _programs_frames(frames: list[_Frame]) -> list[_Frame]:
    """IPython's loops over cells and statements are not the program's, which begins below them."""
    is_in_shell = False
    for depth, frame in enumerate(frames):
        if frame.is_users and is_in_shell:
            return [frame for frame in frames[depth:] if not frame.is_shells]
        is_in_shell |= frame.is_shells
    return frames


class Position:
    def __init__(self, innermost: FrameType | None) -> None:
        frames = []
        while innermost is not None:
            key = id(innermost.f_code), innermost.f_lasti
            frames.append(_described.get(key) or _describe(innermost))
            innermost = innermost.f_back
        path: list[int] = []
        self._frames: list[_Frame] = []  # for each number of the path
        self._loops: dict[Loop, CodeLoop] = {}
        self.drawing: list[Loop] = []  # the loops that are taking their next item
        self._users_depth = 0  # where the path leaves the user's code for good
        for own in _programs_frames(frames[::-1]):
            path.append(-id(own.code))
            for loop in own.loops:
                path.append(loop.start)
                if len(self._loops) < _MAX_NESTING:
                    self._loops[tuple(path)] = loop
                    self.drawing += [tuple(path)] if own.lasti < loop.body else []
            path.append(own.instruction)
            self._frames += [own] * (len(path) - len(self._frames))
            self._users_depth = len(path) if own.is_users else self._users_depth
        self.path = tuple(path)
        self.loop = max(self._loops, key=len, default=NO_LOOP)
        self.is_in_nested_loops = len(self._loops) > 1
        self._labels: dict[Loop, Label] = {}
        # By path: positions that kept each other would form a chain without end.
        self._forks: dict[tuple[int, ...], int] = {}

    def is_inside(self, loop: Loop) -> bool:
        return not loop or loop in self._loops

    def shared_loop(self, other: Position) -> Loop:
        """The innermost that both are in."""
        if other.is_inside(self.loop):
            return self.loop
        return max(filter(other.is_inside, self._loops), key=len, default=NO_LOOP)

    def follows(self, other: Position) -> bool:
        """Whether the program gets here from there without a loop having turned."""
        return self.path > other.path

    def repeats(self, other: Position) -> bool:
        """Since Python 3.10, a `while` has its first test before the loop, in the same frame."""
        depth = len(self.loop)
        return other is self or (
            self.path[: depth - 1] == other.path[: depth - 1]
            and self.path[depth + 1 :] == other.path[depth:]
        )

    def is_another_callback(self, other: Position) -> bool:
        """Whether one instruction called two functions, or a library two parts of the program."""
        if other is self or other.path == self.path:
            return False
        fork = self._forks.get(other.path)
        if fork is None:
            if len(self._forks) > 16:
                self._forks.clear()
            differences = (n for n, (a, b) in enumerate(zip(self.path, other.path)) if a != b)
            fork = self._forks[other.path] = next(differences, 0)
        return self.path[fork] < 0 or self._calls_back(fork)

    def is_in_callback(self, loop: Loop) -> bool:
        """Whether the loop is a library's that calls the program, as a server's does."""
        return not loop or self._calls_back(len(loop) - 1)

    def _calls_back(self, depth: int) -> bool:
        return depth < self._users_depth and not self._frames[depth].is_users

    def label(self, loop: Loop) -> Label:
        if loop not in self._labels:
            self._labels[loop] = self._make_label(loop)
        return self._labels[loop]

    def _make_label(self, loop: Loop) -> Label:
        users = self._frames[self._users_depth - 1]
        src = source_lines.describe(users.code, users.line) if self._users_depth else 0
        if self.is_in_callback(loop):
            return Label(src)
        frame, lines = self._frames[len(loop) - 1], self._loops[loop]
        header = source_lines.describe(frame.code, lines.first_line)
        _, last = source_lines.place_shown(frame.code, lines.last_line)
        text = intern(lib.TEXT_SOURCE, f"{text_of(header)}-{last}")
        is_nested = loop != next(iter(self._loops))
        flags = lib.FLAG_NESTED * is_nested | lib.FLAG_FOR * (lines.body > lines.start)
        return Label(header if frame.is_users or not src else src, text, flags)


_code_loops: dict[int, tuple[CodeType, list[CodeLoop]]] = {}
_described: dict[tuple[int, int], _Frame] = {}
_positions: dict[tuple[int, ...] | int, Position] = {}  # by path, and by what the frames say
_frames_kept = 0


def current() -> Position:
    """Call it straight from a method that advice calls."""
    global _frames_kept
    quick_key = stack_key()
    position = _positions.get(quick_key)
    if position is not None:
        return position
    innermost: FrameType | None = _getframe(2)
    frame = innermost
    numbers: list[int] = []
    while frame is not None:
        numbers += (id(frame.f_code), frame.f_lasti)
        frame = frame.f_back
    key = tuple(numbers)
    position = _positions.get(key)
    if position is None:
        if _frames_kept > _MAX_FRAMES:
            _frames_kept = 0
            _positions.clear()
            _described.clear()
            _code_loops.clear()
        _frames_kept += len(key) // 2
        new = Position(innermost)
        position = _positions[key] = _positions.setdefault(new.path, new)
    if quick_key:
        _positions[quick_key] = position
    return position

"""The one tree of Python frames of a run, which every table, finding and report shares.

Equal stacks are one object, whichever process had them, so they compare and hash by identity.
"""

from __future__ import annotations

import functools
import itertools
import re
from typing import Callable, Dict, Iterable, Iterator, NamedTuple, Optional, TypeVar

from msgspec import Struct

from ..trace.events import Frame

USER, LIBRARY, MXNET = "user", "library", "mxnet"
# The root of frames whose callers the file lacks.
LOST_FRAMES = "(lost frames)"
# Capture writes no deeper stack, so only a damaged file has one.
MAX_DEPTH = 1100

T = TypeVar("T")

_IN_PACKAGES = re.compile(r"/(?:site|dist)-packages/")
_IN_STANDARD_LIBRARY = re.compile(r"/python3\.\d+/")


@functools.lru_cache(maxsize=4096)
def package_of(path: str) -> str | None:
    """None for a file that is not installed, or is of the standard library."""
    *folders, rest = _IN_PACKAGES.split(f"/{path}")
    return rest.partition("/")[0] if folders else None


def short_path(text: str) -> str:
    """A library's file, or a line in it, without the folder in which it is installed."""
    for folder in (_IN_PACKAGES, _IN_STANDARD_LIBRARY):
        *before, rest = folder.split(f"/{text}")
        if before:
            return rest
    return text


def split_src(src: str) -> tuple[str, int]:
    """The file and the line, which is 0 where there is none."""
    path, _, number = src.rpartition(":")
    return (path, int(number)) if number.isdecimal() and len(number) < 12 else (src, 0)


def short_label(label: str) -> str:
    """Of a `Stack.label`."""
    name, bracket, rest = label.partition(" (")
    return f"{name}{bracket}{short_path(rest)}"


class Function(NamedTuple):
    """`path` and `owner` are empty for a root that is no function, such as `(outer frames)`."""

    name: str
    path: str = ""
    first_line: int = 0
    owner: str = ""
    is_generator: bool = False

    @property
    def src(self) -> str | None:
        return f"{self.path}:{self.first_line}" if self.path else None

    @property
    def file(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def is_generated(self) -> bool:
        """It has no file to look at, as the functions of MXNet's operators have none."""
        return self.owner != USER and self.path.startswith("<")

    @property
    def is_standard(self) -> bool:
        return self.owner == LIBRARY and package_of(self.path) is None

    @property
    def is_bootstrap(self) -> bool:
        """Whether a new thread or a forked worker begins in it."""
        return self.name == "_bootstrap" and self.is_standard


class Stack(Struct, eq=False, gc=False):
    """The innermost frame of a stack. A root has `depth` 1."""

    parent: Stack | None
    function: Function
    line: int
    depth: int

    @property
    def src(self) -> str | None:
        """The line that was running."""
        path, line = self.function.path, self.line or self.function.first_line
        return f"{path}:{line}" if path else None

    @property
    def label(self) -> str:
        return f"{self.function.name} ({self.src})" if self.src else self.function.name

    def outwards(self) -> Iterator[Stack]:
        """Itself, and then its callers."""
        frame: Stack | None = self
        while frame:
            yield frame
            frame = frame.parent

    def own_frames(self) -> Iterator[Stack]:
        """Outwards, without those that a forked worker has from its parent."""
        return itertools.takewhile(lambda frame: not frame.function.is_bootstrap, self.outwards())

    def frames(self) -> list[Stack]:
        """Outermost first."""
        return list(self.outwards())[::-1]

    def labels(self) -> list[str]:
        return [frame.label for frame in self.frames()]

    def __repr__(self) -> str:
        return f"<Stack {self.label}>"


def frames_of(stacks: Iterable[Stack]) -> Iterator[Stack]:
    """Each once, since deep stacks share most of their frames."""
    seen: set[Stack] = set()
    for stack in stacks:
        for frame in stack.outwards():
            if frame in seen:
                break
            seen.add(frame)
            yield frame


class Inherited(Dict[Optional[Stack], T]):
    """A value for each stack, which `derive` makes from that of its caller and its last frame."""

    def __init__(self, of_none: T, derive: Callable[[T, Stack], T]) -> None:
        super().__init__({None: of_none})
        self._derive = derive

    def __missing__(self, stack: Stack) -> T:
        unknown = [stack]
        while (parent := unknown[-1].parent) and parent not in self:
            unknown.append(parent)
        value = self[parent]
        for frame in reversed(unknown):
            value = self[frame] = self._derive(value, frame)
        return value


class FrameTree:
    def __init__(self) -> None:
        self._stacks: dict[tuple[Stack | None, Function, int], Stack] = {}
        self._functions: dict[Function, Function] = {}

    def child(self, parent: Stack | None, function: Function, line: int = 0) -> Stack:
        if parent and parent.depth >= MAX_DEPTH:
            parent = self.lost()
        function = self._functions.setdefault(function, function)
        key = (parent, function, line)
        if key not in self._stacks:
            self._stacks[key] = Stack(parent, function, line, parent.depth + 1 if parent else 1)
        return self._stacks[key]

    def lost(self) -> Stack:
        return self.child(None, Function(LOST_FRAMES))


class StacksById(Dict[int, Optional[Stack]]):
    """One process's stacks, by the ids in the file. An id without a frame gives None.

    Look ids up only once the whole file is read, since a frame may be in its tail.
    """

    def __init__(self, frames: dict[int, Frame], tree: FrameTree) -> None:
        super().__init__()
        self._frames, self._tree = frames, tree

    @property
    def exist(self) -> bool:
        return bool(self._frames)

    def __missing__(self, wanted: int) -> Stack | None:
        if wanted not in self._frames:
            return None
        chain: dict[int, Frame] = {}
        number: int | None = wanted
        while number in self._frames and number not in self and number not in chain:
            chain[number] = self._frames[number]
            number = chain[number].parent
        stack = None if number is None else self.get(number) or self._tree.lost()
        for number, frame in reversed(chain.items()):
            named = (frame.function, frame.path, frame.first_line, frame.owner, frame.generator)
            stack = self[number] = self._tree.child(stack, Function(*named), frame.line)
        return stack

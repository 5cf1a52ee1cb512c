"""The extension that native/build.py builds. native/api.h declares what `lib` holds."""

from types import CodeType, FrameType
from typing import Any, Callable, Mapping

ffi: Any
lib: Any

def span(
    category: int,
    flags: int,
    name: int | Mapping[Any, int],
    scope: int,
    src: int,
    wrapped: Callable[..., Any],
    instance: Any,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    /,
) -> Any: ...
def set_locator(
    classify: Callable[[FrameType], int], describe: Callable[[CodeType, int], int], /
) -> None: ...

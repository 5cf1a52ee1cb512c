"""What the hooked calls around the running code have said about it."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from .graphs import Tracing
    from .layer_paths import Place


class Context(NamedTuple):
    """native/python/nesting.c keeps the current one for each thread and each greenlet."""

    place: Place | None  # the innermost block being called
    tracing: Tracing | None
    is_in_helper: bool  # loading data or inside a CustomOp, where a block's call is no step
    skipped_in_pause: object = None  # advice that native/python/hook.c then does not run

    def in_helper(self) -> Context:
        return Context(self.place, self.tracing, True, self.skipped_in_pause)


OUTERMOST = Context(None, None, False)

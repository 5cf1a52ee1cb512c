"""What the hooks know about the calling thread."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mxprof.hooks.graphs import Tracing
    from mxprof.hooks.layer_names import Place


class ThreadState(threading.local):
    place: Place | None = None  # the innermost block being called
    tracing: Tracing | None = None
    is_recording_gradients = False
    is_aside = False  # loading data or inside a CustomOp, where a block's call is no step


this_thread = ThreadState()

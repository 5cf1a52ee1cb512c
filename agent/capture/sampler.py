"""Starts the native sampler, where it can run."""

from __future__ import annotations

import sys

from .messages import warn
from .native import lib


class Sampler:
    def __init__(self, rate: int, knows_python: bool) -> None:
        self.rate = rate if knows_python else 0
        self.missing: list[str] = []
        if rate and not knows_python:
            version = ".".join(map(str, sys.version_info[:2]))
            self.missing.append(
                f"Python is not sampled: mxprof does not know this build of Python {version}. "
                "Use CPython 3.7 to 3.11 for the times of functions."
            )

    def start(self) -> None:
        """In a forked child too, which has none of its parent's threads."""
        if self.rate and not lib.mxp_start_sampler(self.rate):
            self.rate = 0
            warn("no thread could be started to sample Python. Raise the limit of `ulimit -u`")

"""The environment in which a command is one profiled run."""

from __future__ import annotations

import os
from typing import Mapping

from mxprof import variables


def profiled_environment(settings: Mapping[str, str]) -> dict[str, str]:
    """This process's environment, with the agent on, `settings` set, and a run of its own."""
    environment = {**os.environ, **settings}
    environment[variables.AUTOSTART] = "1"
    environment[variables.RUN] = variables.new_run()
    environment.pop(variables.PARENT, None)
    return environment

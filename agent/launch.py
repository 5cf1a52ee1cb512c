"""The environment in which a command is one profiled run."""

from __future__ import annotations

import os
from typing import Mapping

from . import variables


def profiled_environment(settings: Mapping[str, str]) -> dict[str, str]:
    """This process's environment, with the agent on, `settings` set, and a run of its own."""
    environment = {**os.environ, **settings}
    is_disabled = variables.is_disabled(environment)
    environment[variables.AUTOSTART] = "1" if is_disabled else variables.ON_FOR_AGENT_ONLY
    environment[variables.RUN] = variables.new_run()
    environment.pop(variables.PARENT, None)
    return environment

"""Imports MXNet once, and then runs each script that it is asked for in a forked child.

A request is a line of JSON: the folder, a time limit, the command, and variables with which to
attach the agent, or null. The answer is a line with the child's pid and status. The child leaves
its output in the files `stdout` and `stderr`.
"""

import gc
import json
import os
import runpy
import signal
import sys

import mxnet  # noqa: F401

gc.freeze()  # or each child would copy the whole heap as it exits

for request in iter(sys.stdin.readline, ""):
    child = os.fork()
    if not child:
        folder, seconds, sys.argv, variables = json.loads(request)
        break
    status = os.waitpid(child, 0)[1]
    code = os.WEXITSTATUS(status) if os.WIFEXITED(status) else -os.WTERMSIG(status)
    print(child, code, flush=True)
else:
    sys.exit()

signal.alarm(seconds)
for number, name in enumerate([os.devnull, "stdout", "stderr"]):
    with open(name, "w" if number else "r") as file:
        os.dup2(file.fileno(), number)
os.chdir(folder)
if variables is not None:
    import mxprof

    os.environ.update(variables)
    mxprof.attach()
runpy.run_path(sys.argv[0], run_name="__main__")

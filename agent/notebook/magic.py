"""The cell magic `%%mxprof`.

A cell that begins with it is rewritten, line for line, into a call that starts the recording and
then the cell's own code. So IPython runs that code as it does any cell's, with its own handling of
`await`, errors and the last value. The recording ends with the cell.
"""

from __future__ import annotations

import ast
import os
import shutil
import sys
import tempfile
import traceback
from typing import Any, NamedTuple

from IPython.core.error import UsageError

from .. import variables
from ..capture.messages import guarded
from ..commands.output import say
from ..errors import UserError
from . import options, results
from .recorder import Recorder

_CALL_OF_MAGIC = "get_ipython().run_cell_magic('mxprof', "


class _Cell(NamedTuple):
    name: str
    options: Any
    folder: str
    execution: Any  # IPython's ExecutionResult, or None
    pid: int

    @property
    def trace(self) -> str:
        return os.path.join(self.folder, "profile.json")


def install(shell: Any) -> None:
    if not hasattr(shell, "mxprof"):  # %reload_ext comes here again
        magic = shell.mxprof = _Magic(shell)
        shell.input_transformers_post.append(magic.rewrite)
        shell.events.register("post_execute", magic.after_cell)

    def mxprof(line: str, cell: str) -> Any:
        return shell.mxprof.run(line, cell)

    mxprof.__doc__ = options.parser().format_help()
    shell.register_magic_function(mxprof, "cell")


class _Magic:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._recorder = Recorder()
        self._cell: _Cell | None = None

    def rewrite(self, lines: list[str]) -> list[str]:
        if len(lines) != 1 or not lines[0].startswith(_CALL_OF_MAGIC):
            return lines
        try:
            line, body = ast.literal_eval(f"({lines[0][len(_CALL_OF_MAGIC) :]}")
        except (SyntaxError, ValueError):  # the user has written such a call
            return lines
        if not body.strip():  # IPython has a message for that
            return lines
        return [f"get_ipython().mxprof({line!r})\n", *self._python_of(body).splitlines(True)]

    def _python_of(self, body: str) -> str:
        blank_lines = body[: len(body) - len(body.lstrip())].count("\n")
        python: str = self._shell.input_transformer_manager.transform_cell(body)
        return "\n" * blank_lines + "".join(self.rewrite(python.splitlines(True)))

    def __call__(self, line: str) -> None:
        self._begin(self._shell.var_expand(line, depth=1))

    def _begin(self, line: str) -> bool:
        """False where the cell is to run without a recording of its own."""
        try:
            chosen = options.parse(line)
        except UserError as error:
            raise UsageError(f"%%mxprof: {error} (see `%%mxprof?`)") from None
        if self._cell:
            if chosen != self._cell.options:
                say(f"{self._cell.name} is being profiled already, so `{line}` is ignored")
        elif variables.is_disabled(os.environ):
            say(f"{variables.DISABLE} is on, so the cell runs without being profiled")
        else:
            with guarded("wait for the operators of earlier cells"):
                self._recorder.wait_for_earlier_cells()
            execution = self._shell.displayhook.exec_result
            typed = getattr(self._shell.history_manager, "input_hist_raw", [""])
            name = f"In[{len(typed) - 1}]" if len(typed) > 1 else "This cell"
            folder = tempfile.mkdtemp(prefix="mxprof-cell-")  # flusher.c knows this name
            self._cell = _Cell(name, chosen, folder, execution, os.getpid())
            with guarded("record the cell"):
                self._recorder.begin(self._cell.trace)
            return True
        return False

    def after_cell(self) -> None:
        """IPython also calls this within a cell: after `%%capture`, or a widget's message."""
        cell = self._cell
        if not cell:
            return
        if not cell.execution or cell.execution is self._shell.last_execution_result:
            self._end(cell, getattr(cell.execution, "error_in_exec", None))
        elif not _is_in_cell():  # Ctrl-C in a terminal abandons a cell that awaits
            self._end(cell, KeyboardInterrupt())

    def _end(self, cell: _Cell, error: BaseException | None) -> None:
        self._cell = None
        if cell.pid != os.getpid():
            return
        try:
            # A kernel interrupts an `await` by cancelling it.
            is_stopped = type(error).__name__ in ("KeyboardInterrupt", "CancelledError")
            notes = self._recorder.end(waits=not is_stopped)
            if error and not is_stopped:
                notes.append(f"The cell was ended by {type(error).__name__}.")
            results.deliver(self._shell, cell.name, cell.trace, cell.options, notes)
        except UserError as problem:
            say(str(problem))
        except KeyboardInterrupt:
            say("interrupted while reading the cell's trace")
        finally:
            shutil.rmtree(cell.folder, ignore_errors=True)

    def run(self, line: str, body: str) -> Any:
        """For `run_cell_magic`, which an exported notebook calls. Returns the last value."""
        shell, python = self._shell, f"\n{self._python_of(body)}"
        filename = shell.compile.cache(python, shell.execution_count)
        statements = shell.transform_ast(shell.compile.ast_parse(python, filename)).body
        last = statements.pop() if statements and isinstance(statements[-1], ast.Expr) else None
        parts = [shell.compile(ast.Module(statements, []), filename, "exec")]
        parts += [shell.compile(ast.Expression(last.value), filename, "eval")] if last else []
        has_begun, error = self._begin(line), None
        try:
            for part in parts:
                value = eval(part, shell.user_global_ns, shell.user_ns)
            return value
        except BaseException as raised:
            error = raised
            raise
        finally:
            if has_begun and self._cell:
                self._end(self._cell, error)


def _is_in_cell() -> bool:
    """Or in an event loop, where a cell may be waiting."""
    callers = {frame.f_code.co_name for frame, _ in traceback.walk_stack(sys._getframe())}
    return bool(callers & {"run_code", "run_forever"})

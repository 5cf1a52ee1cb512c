"""The error that a command reports as one line, without a traceback."""


class UserError(Exception):
    """Bad usage or unusable input. The message names the cause and the way out."""

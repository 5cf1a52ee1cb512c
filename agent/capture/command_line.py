"""The command line as a trace shows it. Traces get shared, so only what is known to be harmless
stays, and all else becomes ***."""

from __future__ import annotations

import re
from typing import Sequence

from ..originals import os

_HIDDEN = "***"
_MAX_LENGTH = 4000

_NAME = r"[A-Za-z][A-Za-z0-9_.-]{0,63}"
# Without dashes, a name must look unlike the start of a token: `optimizer.lr`, `BATCH_SIZE`.
_SETTING = r"\+?[a-z_]{1,24}[0-9]?(?:[._-][a-z]{1,24}[0-9]?){0,8}|[A-Z_]{1,40}"
_NUMBER = r"[-+]?(?:[0-9]{1,9}(?:\.[0-9]{0,12})?|\.[0-9]{1,12})(?:[eE][-+]?[0-9]{1,3})?"
_PLAIN = rf"(?i:true|false|yes|no|on|off|none|{_NUMBER}(?:[,:x]{_NUMBER}){{0,15}})"
# After these, even a number may be a secret. Not after --max-tokens, --keypoints or --pin-memory.
_SECRET = (
    r"(?i)passw|passphrase|secret|cred|^-p$|(?:pin|(?<!en)(?<!de)code)[0-9]?$"
    r"|(?:(?<!by)pass|pwd?|token|key|auth|otp|mfa|cookie|salt)(?-i:(?![a-z]))"
)
# After an option whose name ends in one of these, a short word is harmless.
_HARMLESS_OPTIONS = frozenset(
    """activation arch backbone backend context ctx data dataset decoder device devices dtype
    encoder engine format gpu gpus init initializer kvstore layout loss lr metric metrics mode
    model net network norm optim optimizer phase precision schedule scheduler split store task
    type""".split()  # noqa: SIM905
)
_WORD = r"[A-Za-z][A-Za-z0-9_.,()-]{0,39}"


def shown(executable: str, arguments: Sequence[str]) -> list[str]:
    words = [os.path.basename(executable), *arguments[:1]]
    room, option = _MAX_LENGTH - len(" ".join(words)), ""
    for argument in arguments[1:]:
        word, option = _show(argument, option)
        room -= len(word) + 1
        if room < 0:
            break
        words.append(word)
    return words


def _show(word: str, option: str) -> tuple[str, str]:
    """`option` is the one that `word` may be the value of. Also returns that for the next word."""
    name, equals, value = word.partition("=")
    is_option = re.fullmatch(f"--{_NAME}|-[A-Za-z]", name) or name[1:] in _HARMLESS_OPTIONS
    next_option = name if name.startswith("-") and not equals else ""
    if re.search(_SECRET, option):
        return _HIDDEN, next_option if is_option else ""
    if equals and value.strip("=") and (is_option or re.fullmatch(_SETTING, name)):
        return f"{name}={_show_value(value, name)}", ""
    if word in ("-", "--") or (is_option and next_option):
        return word, next_option
    if re.match("-[A-Za-z]", word):  # a letter with its value attached, as in -j4
        return word[:2] + _show_value(word[2:], word[:2]), next_option
    is_secrets_name = re.fullmatch(_SETTING, word) and re.search(_SECRET, word)  # db.password 1234
    return _show_value(word, option), word if is_secrets_name else ""


def _show_value(value: str, option: str) -> str:
    if re.search(_SECRET, option):
        return _HIDDEN
    is_harmless = re.split("[-_.]", option.lower().replace("name", "").rstrip("-_"))[-1]
    if (
        re.fullmatch(_PLAIN, value)
        or (is_harmless in _HARMLESS_OPTIONS and re.fullmatch(_WORD, value))
        or os.path.exists(value)
    ):
        return value
    scheme = re.match("[a-z][a-z0-9]{1,15}://", value)
    return (scheme[0] if scheme else "") + _HIDDEN

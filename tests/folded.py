"""Runs `mxprof export`, and reads its file as flame graph tools do."""

from mxprof.commands import main


def exported(trace, *arguments):
    """The value of each stack, which is a tuple of names."""
    output = trace.with_name("stacks.folded")
    assert main(["export", str(trace), "-o", str(output), *map(str, arguments)]) == 0
    rows = [line.rpartition(" ") for line in output.read_text(encoding="utf-8").splitlines()]
    stacks = {tuple(names.split(";")): int(value) for names, _, value in rows}
    assert len(stacks) == len(rows) and min(stacks.values()) > 0
    return stacks


def sum_of(stacks, *starts):
    """Of the stacks that have, for each of `starts`, a name that begins with it."""
    return sum(
        value
        for names, value in stacks.items()
        if all(any(name.startswith(start) for name in names) for start in starts)
    )

"""Judges the recorded runs of the real programs, and prints how often the gate was right."""

from __future__ import annotations

import collections
import itertools
import sys
from pathlib import Path
from typing import Callable, Hashable, NamedTuple, Sequence

from gate_edits import marked_lines
from gate_measuring import cached_baseline, cached_profile, compare, print_table
from gate_recording import BUSY, IDLE, TIMED_RUNS, Recording
from gate_variants import HARMLESS, REGRESSIONS, TIMED

from mxprof.errors import UserError
from mxprof.gate.results import Change, Comparison

BASES = 10  # for each head
SHOWN = 4


class Sides(NamedTuple):
    base: tuple[Path, ...]
    head: tuple[Path, ...]

    def __str__(self) -> str:
        return " against ".join("+".join(path.stem for path in side) for side in reversed(self))


class Score(NamedTuple):
    total: int
    wrong: int
    inconclusive: int


def score(
    label: str, pairs: Sequence[Sides], is_right: Callable[[Comparison], bool], written: bool
) -> Score:
    """With `written`, the base goes through a baseline. A refusal to compare counts as wrong."""
    wrong: dict[Hashable, list[str]] = collections.defaultdict(list)  # by what they have in common
    inconclusive = 0
    for sides in pairs:
        try:
            base = [cached_baseline(sides.base)] if written else [*map(cached_profile, sides.base)]
            found = compare(base, [*map(cached_profile, sides.head)])
        except UserError as error:
            wrong["refused"].append(f"{sides}: refused: {error}")
            continue
        inconclusive += found.verdict == "inconclusive"
        if not is_right(found):
            lines = [*map(describe, found.regressions[:SHOWN])] or [f"time: {found.time.reason}"]
            heading = f"{sides}: {found.verdict}, {len(found.regressions)} reported"
            kinds = frozenset((change.kind, change.phase) for change in found.regressions)
            wrong[kinds].append("\n    ".join([heading, *lines]))
    for cases in itertools.islice(wrong.values(), SHOWN):
        form = "baseline" if written else "traces"
        print(f"{label}, {form}: {len(cases)} like {cases[0]}", file=sys.stderr)
    return Score(len(pairs), sum(map(len, wrong.values())), inconclusive)


def describe(change: Change) -> str:
    fields = ("name", "layer", "src", "function", "test", "phase")
    facts = ", ".join(f"{f}={getattr(change, f)}" for f in fields if getattr(change, f))
    return f"{change.kind}: {change.message} [{facts}]"


def passes(found: Comparison) -> bool:
    return not found.regressions


def every_pair(recording: Recording) -> list[Sides]:
    runs = [*recording.pool(IDLE), *recording.pool(BUSY)]
    return [Sides((base,), (head,)) for base, head in itertools.permutations(runs, 2)]


def in_turn(recording: Recording, load: str) -> list[Sides]:
    """Each choice of six runs, dealt to the sides in turn. Base and head lead alternately."""
    choices = itertools.combinations(recording.pool(load), 2 * TIMED_RUNS)
    return [Sides(six[n % 2 :: 2], six[1 - n % 2 :: 2]) for n, six in enumerate(choices)]


def against_unchanged(recording: Recording, key: str) -> list[Sides]:
    """One run meets bases of both loads. Timed runs meet those of their own load and time."""
    pairs = []
    for load in recording.plan.variant_loads:
        if key in TIMED:
            head = tuple(recording.trace(key, load, number) for number in range(TIMED_RUNS))
            bases = list(itertools.combinations(recording.pool(load)[:5], TIMED_RUNS))
        else:
            head = (recording.trace(key, load, 0),)
            mixed = itertools.chain(*zip(recording.pool(IDLE), recording.pool(BUSY)))
            bases = [(run,) for run in mixed]
        pairs += [Sides(base, head) for base in bases[:BASES]]
    return pairs


def report_unchanged(recordings: list[Recording]) -> bool:
    rows: dict[str, list[str]] = collections.defaultdict(list)
    is_met = True
    for recording, written in itertools.product(recordings, (False, True)):
        for title, pairs, is_timed in (
            ("One run a side, idle or busy", every_pair(recording), False),
            ("Three a side in turn", in_turn(recording, IDLE), True),
            ("Three a side in turn, beside a busy process", in_turn(recording, BUSY), True),
        ):
            if pairs:
                result = score(f"{recording.folder.name}, false alarm", pairs, passes, written)
                doubts = f" ({result.inconclusive})" * is_timed
                cell = f"{result.wrong} of {result.total}{doubts}"
                rows[title + ", against a baseline" * written].append(cell)
                is_met &= not result.wrong
    print_table("Unchanged: false alarms (inconclusive)", titles(recordings), rows)
    return is_met


def score_variant(recording: Recording, key: str) -> list[Score]:
    """Against traces, and against a baseline."""
    answer, lines = recording.variants[key].answer, marked_lines(recording.folder / key)

    def is_right(found: Comparison) -> bool:
        if answer is None:
            return passes(found)
        return any(answer.fits(change, lines) for change in found.regressions)

    label = f"{recording.folder.name}, {key}, {'missed' if answer else 'false alarm'}"
    pairs = against_unchanged(recording, key)
    return [score(label, pairs, is_right, written) for written in (False, True)]


def report_variants(recordings: list[Recording], corner: str, names: dict[str, str]) -> bool:
    rows: dict[str, list[str]] = {}
    is_met = True
    for key, title in names.items():
        if not any(key in recording.variants for recording in recordings):
            continue
        for recording in recordings:
            cell = ""
            if key in recording.variants:
                scores = score_variant(recording, key)
                direct, written = (
                    s.wrong if key in HARMLESS else s.total - s.wrong for s in scores
                )
                cell = f"{direct} of {scores[0].total} ({written})"
                is_met &= not any(result.wrong for result in scores)
            rows.setdefault(title, []).append(cell)
    if rows:
        print_table(f"{corner} (against a baseline)", titles(recordings), rows)
    return is_met


def titles(recordings: list[Recording]) -> list[str]:
    return [recording.program.title for recording in recordings]


def report(recordings: list[Recording]) -> bool:
    """Whether there was neither a false alarm nor a miss."""
    return (
        report_unchanged(recordings)
        & report_variants(recordings, "Harmless changes: false alarms", HARMLESS)
        & report_variants(recordings, "Regressions: caught and rightly named", REGRESSIONS)
    )

"""Takes out of a profile what the setting `ignore` covers."""

from __future__ import annotations

from typing import TypeVar

from msgspec.structs import replace

from .profile import Origin, Peak, Profile, Times
from .settings import Settings

V = TypeVar("V")


def without_ignored(profile: Profile, settings: Settings) -> Profile:
    if not settings.ignore:
        return profile

    def kept(table: dict[Origin, V]) -> dict[Origin, V]:
        return {site: value for site, value in table.items() if not settings.ignores(site)}

    def peak_of(peak: Peak) -> Peak:
        owners = kept(peak.owners)
        less = sum(peak.owners.values()) - sum(owners.values())
        return Peak(peak.lowest - less, peak.highest - less, owners)

    def times_of(run: Times) -> Times:
        operators = kept(run.operators)
        gaps = {
            gap: ms
            for gap, ms in run.gaps.items()
            if not any(settings.ignores(Origin(src=src)) for src in gap)
        }
        fetches = {s: ms for s, ms in run.fetches.items() if not settings.ignores(Origin(src=s))}
        late = {
            c: ms for c, ms in run.late.items() if not settings.ignores(Origin(c.name, src=c.src))
        }
        less = sum(run.operators.values()) - sum(operators.values())
        less_python = sum(run.gaps.values()) - sum(gaps.values())
        less_data = sum(run.fetches.values()) - sum(fetches.values())
        return replace(
            run,
            operators=operators,
            bodies=kept(run.bodies),
            gaps=gaps,
            fetches=fetches,
            operator_total=max(run.operator_total - less, 0.0),
            python=max(run.python - less_python, 0.0),
            data=max(run.data - less_data, 0.0),
            late=late,
            ignored=less + less_python + less_data + sum(run.late.values()) - sum(late.values()),
        )

    return profile.mapped(kept, peak_of, times_of)

"""Puts each begin event directly before its end event, whatever their order in the file.

The built-in profiler writes them so, but a tool that saves its trace again may sort or shuffle
it. Its own order and the order of time need little memory. Any other is held until the file ends.
"""

from __future__ import annotations

from typing import Iterator, NamedTuple

from ..events import RawEvent

BEGIN_OF = {"E": "B", "e": "b", ")": "("}
BEGINS = tuple(BEGIN_OF.values())
# So many begins and ends are not in order by chance.
WINDOW = 1000

_PHASES = (*BEGINS, *BEGIN_OF)


class _Edge(NamedTuple):
    time: float
    is_begin: bool
    key: tuple[str, ...]
    event: RawEvent


def span_key(event: RawEvent) -> tuple[str, ...]:
    """What a begin and its end have in common."""
    phase = BEGIN_OF.get(event["ph"]) or event["ph"]
    return phase, str(event.get("tid")), str(event.get("cat")), str(event.get("name"))


def in_pairs(batches: Iterator[list[RawEvent]]) -> Iterator[list[RawEvent]]:
    """The same events. Begins and ends that have no partner come last."""
    held: list[_Edge] = []
    limit = WINDOW
    for batch in batches:
        others = []
        for event in batch:
            if event["ph"] in _PHASES and isinstance(event.get("ts"), (int, float)):
                held.append(_Edge(event["ts"], event["ph"] in BEGINS, span_key(event), event))
            else:
                others.append(event)
        if len(held) >= limit:
            paired, held = _pair_so_far(held)
            limit = max(WINDOW, 2 * len(held))
            others[:0] = [edge.event for edge in paired]
            others.sort(key=lambda event: event["ph"] != "M")  # which names their devices
        yield others
    if not _is_paired(held):
        paired, single = _pair_by_time(held)
        held = paired + sorted(single, key=lambda edge: edge.is_begin)
    for start in range(0, len(held), WINDOW):
        yield [edge.event for edge in held[start : start + WINDOW]]


def _pair_so_far(edges: list[_Edge]) -> tuple[list[_Edge], list[_Edge]]:
    """The pairs that the rest of the file will not change, and the other edges."""
    if _is_paired(edges):
        whole = len(edges) // 2 * 2
        return edges[:whole], edges[whole:]
    if not _is_in_time_order(edges):
        return [], edges
    now = edges[-1].time  # More edges of this moment may follow.
    paired, single = _pair_by_time([edge for edge in edges if edge.time != now])
    return paired, sorted(single + [edge for edge in edges if edge.time == now], key=_moment)


def _is_paired(edges: list[_Edge]) -> bool:
    """A clock that was set back gives an end before its begin, but so does chance in few edges."""
    return all(
        begin.is_begin
        and not end.is_begin
        and begin.key == end.key
        and (begin.time <= end.time or len(edges) >= WINDOW)
        for begin, end in zip(edges[::2], edges[1::2])
    )


def _is_in_time_order(edges: list[_Edge]) -> bool:
    latest: dict[tuple[str, ...], float] = {}
    for time, _, key, _ in edges:
        if time < latest.get(key, time):
            return False
        latest[key] = time
    return True


def _moment(edge: _Edge) -> tuple[float, bool]:
    """Ends come first, so that a span which starts as another ends is not nested in it."""
    return edge.time, edge.is_begin


def _pair_by_time(edges: list[_Edge]) -> tuple[list[_Edge], list[_Edge]]:
    """Each end closes the latest begin. Returns the pairs, and the edges that have no partner."""
    paired: list[_Edge] = []
    single: dict[tuple[str, ...], list[_Edge]] = {}
    for edge in sorted(edges, key=_moment):
        stack = single.setdefault(edge.key, [])
        if stack and stack[-1].is_begin and not edge.is_begin:
            paired += stack.pop(), edge
        elif stack and edge.is_begin and _moment(stack[-1]) == (edge.time, False):
            paired += edge, stack.pop()  # A span of no length.
        else:
            stack.append(edge)
    return paired, [edge for stack in single.values() for edge in stack]

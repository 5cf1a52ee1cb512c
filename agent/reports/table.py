"""A table of a summary, laid out once for the terminal, Markdown and HTML."""

from __future__ import annotations

from typing import Callable, Iterable, NamedTuple, Sequence

from .. import units
from ..analysis.stacks import short_label


class Cell(NamedTuple):
    """`value` makes it a number, to align and sort by. `bar` is a share to draw.

    `of_sum` makes the cell for the sum of several like it, where such a sum means something.
    """

    text: str
    value: float | None = None
    bar: float | None = None
    of_sum: Callable[[float], Cell] | None = None


class Row(NamedTuple):
    """`details` are shown under the row, and move with it."""

    cells: list[Cell]
    details: Sequence[list[Cell]] = ()


class Section(NamedTuple):
    """`main` is the heading of the figure that matters most. `rest` stands for rows left out."""

    key: str
    title: str
    lead: str
    columns: list[str]
    main: str
    rows: list[Row]
    rest: list[Cell] | None = None

    def lines(self) -> list[list[Cell]]:
        return [line for row in self.rows for line in (row.cells, *row.details)]

    def is_numeric(self, column: int) -> bool:
        return any(row.cells[column].value is not None for row in self.rows)

    def cut_to(self, count: int) -> Section:
        left_out = [row.cells for row in self.rows[count:]]
        return self._replace(rows=self.rows[:count], rest=sum_of(left_out) if left_out else None)

    def without_empty_columns(self) -> Section:
        lines = self.lines()
        used = [c for c in range(len(self.columns)) if not c or any(x[c].text for x in lines)]

        def narrow(cells: list[Cell]) -> list[Cell]:
            return [cells[column] for column in used]

        return self._replace(
            columns=[self.columns[column] for column in used],
            rows=[Row(narrow(row.cells), list(map(narrow, row.details))) for row in self.rows],
            rest=self.rest and narrow(self.rest),
        )


BLANK = Cell("")
UNKNOWN = Cell("-", -1)


def text(words: str | None) -> Cell:
    return Cell(words or "")


def count(number: float) -> Cell:
    return Cell(f"{number:,}", number, of_sum=count)


def total_ms(ms: float) -> Cell:
    return Cell(units.milliseconds(ms), ms, of_sum=total_ms)


def time_ms(ms: float | None) -> Cell:
    """A time that cannot be added to others, such as a median."""
    return UNKNOWN if ms is None else Cell(units.milliseconds(ms), ms)


def rate(per_second: float | None) -> Cell:
    return Cell(units.rate(per_second), per_second) if per_second else BLANK


def size(byte_count: float) -> Cell:
    return Cell(units.size(byte_count), byte_count, of_sum=size)


def share(part: float | None) -> Cell:
    return UNKNOWN if part is None else Cell(f"{part:.1%}", part, part, share)


def sum_of(lines: list[list[Cell]]) -> list[Cell]:
    """One line that stands for several."""
    sums = [text(f"and {len(lines):,} more")]
    for column in list(zip(*lines))[1:]:
        terms = [(cell.of_sum, cell.value or 0) for cell in column if cell.of_sum]
        sums.append(terms[0][0](sum(value for _, value in terms)) if terms else BLANK)
    return sums


def with_rest(shown: list[list[Cell]], others: list[list[Cell]]) -> list[list[Cell]]:
    """Details that add up to all of them. A single other takes no more room than its sum."""
    return [*shown, *(others if len(others) < 2 else [sum_of(others)])]


def first_details(details: Iterable[list[Cell]], shown: int = 5) -> list[list[Cell]]:
    lines = list(details)
    return with_rest(lines[:shown], lines[shown:])


def library_detail(library_line: str | None) -> list[list[Cell]]:
    """For a table of four columns."""
    return [[text(f"most in {short_label(library_line)}"), *[BLANK] * 3]] if library_line else []

"""Cutting a table in plain text into rows and cells, whatever its separator."""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice, tee
from typing import NamedTuple

from numpyro_phylo.data.errors import InputError

_LINES_TO_JUDGE_BY = 1000


class Row(NamedTuple):
    line: int
    cells: list[str]


def split_rows(lines: Iterable[str], source: str) -> Iterator[Row]:
    """Those that are not empty."""
    ahead, lines = tee(lines)
    head = list(islice(filter(str.strip, ahead), _LINES_TO_JUDGE_BY))
    del ahead
    try:
        yield from _rows(lines, _separator(head))
    except csv.Error as error:
        raise InputError(f"{source}: {error}. Check that its quotes come in pairs.") from None


def _rows(lines: Iterable[str], separator: str) -> Iterator[Row]:
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows = (Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
    return (row for row in rows if any(row.cells))


def _separator(lines: list[str]) -> str:
    """The one that cuts most rows into the same number of cells. Names may hold the later ones."""

    def agreement(separator: str) -> float:
        widths = Counter(len(row.cells) for row in _rows(lines, separator))
        most = max((count for width, count in widths.items() if width > 1), default=0)
        return most / 2 if separator in "| " else most

    return max("\t;,| ", key=agreement)

"""Cutting a table in plain text into rows and cells, whatever its separator."""

import csv
from collections import Counter
from typing import NamedTuple

from numpyro_phylo.data.errors import InputError
from numpyro_phylo.io.files import FilePath, open_text

#: The most text in a table.
MAX_TABLE_CHARACTERS = 200_000_000


class Row(NamedTuple):
    line: int
    cells: list[str]


def read_table_text(path: FilePath) -> tuple[str, str]:
    """A file's name for messages, and its text."""
    with open_text(path) as (source, text):
        content = text.read(MAX_TABLE_CHARACTERS + 1)
    if len(content) > MAX_TABLE_CHARACTERS:
        raise InputError(
            f"{source}: a table is limited to {MAX_TABLE_CHARACTERS:,} characters, and this is "
            "longer. Keep only the rows that you need."
        )
    return source, content


def split_rows(content: str, source: str) -> list[Row]:
    """Those that are not empty."""
    lines = content.splitlines(keepends=True)
    try:
        return _rows(lines, _separator(lines[:1000]))
    except csv.Error as error:
        raise InputError(f"{source}: {error}. Check that its quotes come in pairs.") from None


def _rows(lines: list[str], separator: str) -> list[Row]:
    if separator == " ":
        lines = [line.replace("\t", " ").strip() + "\n" for line in lines]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows = (Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
    return [row for row in rows if any(row.cells)]


def _separator(lines: list[str]) -> str:
    """The one that cuts most rows into the same number of cells. Names may hold the later ones."""

    def agreement(separator: str) -> float:
        widths = Counter(len(row.cells) for row in _rows(lines, separator))
        most = max((count for width, count in widths.items() if width > 1), default=0)
        return most / 2 if separator in "| " else most

    return max("\t;,| ", key=agreement)

"""Tables with a row for each sample of a chain, as MrBayes and BEAST write and Tracer reads."""

import re
import warnings
from collections import Counter
from collections.abc import Mapping
from itertools import chain
from typing import NamedTuple

import numpy as np

from numpyro_phylo.data.errors import InputError
from numpyro_phylo.io.delimited import Row, read_table_text, split_rows
from numpyro_phylo.io.files import FilePath, write_lines

_COUNTERS = re.compile(r"(?i)#?\s*(gen(eration)?|state|sample|iter(ation)?|cycle|step)s?")
_NUMBER = re.compile(r"(?i)[-+]?(?:(?:\d+[.,]?\d*|[.,]\d+)(?:e[-+]?\d+)?|nan|inf(?:inity)?)")


class ParameterLog(NamedTuple):
    states: np.ndarray | None  # The number of each row's step, if the first column counts them.
    columns: dict[str, np.ndarray]

    @property
    def num_rows(self) -> int:
        return len(next(iter(self.columns.values())))


def read_parameter_log(path: FilePath) -> ParameterLog:
    """Its columns of numbers. A last line that has not been ended may be cut, and is left out."""
    source, text = read_table_text(path)
    text, _, unfinished = text.rpartition("\n")
    header, rows = _split_header(split_rows(text, source), source)
    if _NUMBER.match(unfinished.strip()):
        message = f"{source}: the last line is unfinished. Kept the {len(rows)} rows before it."
        warnings.warn(message, stacklevel=2)
    if repeated := [name for name, count in Counter(header).items() if name and count > 1]:
        raise InputError(f"{source} has two columns called {repeated[0]!r}. Rename one.")
    columns = {}
    for name, cells in zip(header, zip(*(row.cells for row in rows), strict=True), strict=True):
        if name and any(map(_NUMBER.fullmatch, cells)):  # Others hold text, such as a root's place.
            columns[name] = _numbers(cells, rows, name, source)
    states = columns.pop(header[0], None) if _COUNTERS.fullmatch(header[0]) else None
    if not columns:
        raise InputError(f"{source} has no column of parameters.")
    return ParameterLog(states, columns)


def _split_header(rows: list[Row], source: str) -> tuple[list[str], list[Row]]:
    """The header is the last full line before the numbers start."""
    for row in rows:
        while not row.cells[-1]:  # BEAST 2 ends each line with a tab.
            row.cells.pop()
    is_data = [len(row.cells) > 1 and bool(_NUMBER.fullmatch(row.cells[0])) for row in rows]
    first = is_data.index(True) if any(is_data) else 0
    headers = [row.cells for row in rows[:first] if len(row.cells) >= len(rows[first].cells)]
    if not headers:
        raise InputError(
            f"{source} is neither trees nor a log of parameters, which has a line of names such as "
            "'state' and 'posterior', and then rows of numbers."
        )
    header = headers[-1]
    rows = [row for row in rows[first:] if row.cells != header and row.cells[0][:1] not in "#[`"]
    for line, cells in rows:
        if len(cells) != len(header):
            raise InputError(
                f"{source}, line {line}: found {len(cells)} cells under {len(header)} columns. "
                "Complete the line, or remove it."
            )
    return header, rows


def _numbers(cells: tuple[str, ...], rows: list[Row], name: str, source: str) -> np.ndarray:
    try:
        return np.array([float(cell.replace(",", ".")) for cell in cells])
    except ValueError:
        pairs = zip(rows, cells, strict=True)
        line, cell = next((row.line, cell) for row, cell in pairs if not _NUMBER.fullmatch(cell))
        message = f"{source}, line {line}: {cell!r} under {name!r} is not a number. Correct it."
        raise InputError(message) from None


def write_parameter_log(columns: Mapping[str, np.ndarray], path: FilePath) -> None:
    # White space would end a name, and a spreadsheet would take some first signs for a formula.
    names = [re.sub(r"\s|^(?=[-=+@\"])", "_", name) for name in columns]
    rows = np.column_stack(list(columns.values())).astype(float).tolist()
    lines = ("\t".join(map(repr, (state, *row))) for state, row in enumerate(rows))
    spelled = (line.replace("nan", "NaN").replace("inf", "Infinity") for line in lines)
    write_lines(chain(["\t".join(["state", *names])], spelled), path)

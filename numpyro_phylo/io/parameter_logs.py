"""Tables with a row for each sample of a chain, as MrBayes and BEAST write and Tracer reads."""

import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from numpyro_phylo.data.errors import InputError
from numpyro_phylo.io.delimited import Row, split_rows
from numpyro_phylo.io.files import FilePath, open_text, write_lines

MAX_LOG_VALUES = 200_000_000

_CELLS_AT_ONCE, _MOST_TITLE_LINES = 200_000, 1000
_COUNTERS = re.compile(r"(?i)#?\s*(gen(eration)?|state|sample|iter(ation)?|cycle|step)s?")
_NUMBER = re.compile(r"(?i)[-+]?(?:(?:\d+[.,]?\d*|[.,]\d+)(?:e[-+]?\d+)?|nan|inf(?:inity)?)")


class ParameterLog(NamedTuple):
    states: np.ndarray | None  # The number of each row's step, if a column counts them.
    columns: dict[str, np.ndarray]

    @property
    def num_rows(self) -> int:
        return len(next(iter(self.columns.values())))


def read_parameter_log(path: FilePath) -> ParameterLog:
    """Its columns of numbers. A last line that has not been ended may be cut, and is left out."""
    with open_text(path) as (source, text):
        all_rows = map(_trimmed, split_rows(_lines(text, source), source))
        header, rows = _split_header(all_rows, source)
        parts: dict[int, list[np.ndarray]] = {}
        while block := list(islice(rows, 1 + _CELLS_AT_ONCE // len(header))):
            cells = list(zip(*(row.cells for row in block), strict=True))
            parts = parts or {i: [] for i in _numeric_columns(header, cells, source)}
            for i, numbers in parts.items():
                numbers.append(_numbers(cells[i], block, header[i], source))
            if block[-1].line * len(parts) > MAX_LOG_VALUES:
                raise InputError(
                    f"{source}: a log is limited to {MAX_LOG_VALUES:,} values. Thin it."
                )
    columns: dict[str, np.ndarray] = {}
    for i in [i for i in parts if header[i]]:
        name = f"{header[i]} (column {i + 1})" if header[i] in columns else header[i]
        columns[name] = np.concatenate(parts.pop(i))
    counters = (x for x in columns if _COUNTERS.fullmatch(x))
    counter = next((x for x in counters if x == header[0] or (np.diff(columns[x]) > 0).all()), "")
    states = columns.pop(counter, None)
    if not columns:
        raise InputError(f"{source} has no column of parameters.")
    return ParameterLog(states, columns)


def _lines(text: Iterable[str], source: str) -> Iterator[str]:
    """With comments made blank, since BEAST 2 puts its whole model in them."""
    for line in text:
        if line.endswith("\n"):
            yield "\n" if line[0] in "#[`" and not _COUNTERS.fullmatch(line.split()[0]) else line
        elif _NUMBER.match(line.strip()):
            warnings.warn(f"{source}: the last line is unfinished, and is left out.", stacklevel=1)


def _trimmed(row: Row) -> Row:
    while not row.cells[-1]:  # BEAST 2 ends each line with a tab.
        row.cells.pop()
    return row


def _split_header(rows: Iterator[Row], source: str) -> tuple[list[str], Iterator[Row]]:
    """The header is the full line before the numbers that names the steps, or else the last."""
    before: list[list[str]] = []
    for row in islice(rows, _MOST_TITLE_LINES):
        if not (len(row.cells) > 1 and any(map(_NUMBER.fullmatch, row.cells))):
            before.append(row.cells)
        elif headers := [cells for cells in before if len(cells) >= len(row.cells)]:
            header = next((x for x in headers if _COUNTERS.fullmatch(x[0])), headers[-1])
            return header, _under(header, chain([row], rows), source)
    if before and _COUNTERS.fullmatch(before[-1][0]):
        raise InputError(f"{source} has no samples yet.")
    raise InputError(
        f"{source} is neither trees nor a log of parameters, which has a line of names such as "
        "'state' and 'posterior', and then rows of numbers."
    )


def _under(header: list[str], rows: Iterable[Row], source: str) -> Iterator[Row]:
    for row in rows:
        if len(row.cells) != len(header):
            raise InputError(
                f"{source}, line {row.line}: found {len(row.cells)} cells under {len(header)} "
                "columns. Complete the line, or remove it."
            )
        if row.cells != header:
            yield row


def _numeric_columns(header: list[str], cells: list[tuple[str, ...]], source: str) -> list[int]:
    """Others hold text, such as a root's place."""
    for name, column in zip(header, cells, strict=True):
        if column[-1].endswith(";"):
            advice = "They are read only as RevBayes writes them: last in a row, and after a tab."
            warnings.warn(f"{source}: the trees in {name!r} are left out. {advice}", stacklevel=1)
    return [i for i, column in enumerate(cells) if any(map(_NUMBER.fullmatch, column))]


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

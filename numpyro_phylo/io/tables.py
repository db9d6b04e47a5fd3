"""Tables with a row for each taxon, as people save them."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from numpyro_phylo.data.dates import TipDates, Uncertain
from numpyro_phylo.data.errors import InputError
from numpyro_phylo.data.taxa import describe_names, find_taxa
from numpyro_phylo.io.delimited import Row, split_rows
from numpyro_phylo.io.files import FilePath, open_text

#: The most text in a table.
MAX_TABLE_CHARACTERS = 200_000_000

# Headers, without case or punctuation, in order of preference.
_NAMES = "name strain taxon taxa virusname sequencename seqname samplename sample label tip id"
_DATES = "date collectiondate samplingdate sampledate decimaldate numdate"
_VAGUER_DATES = "year time"
_LONGEST_TITLE = 50


def read_metadata(
    path: FilePath, taxa: Iterable[str] | None = None, *, name_column: str | None = None
) -> Any:
    """A table with a header, as a pandas table of text whose index is the taxon names.

    :param taxa: keep only the rows of these taxa, in this order.
    :param name_column: by default one called "name", "strain" or the like, or else the first.
    """
    import pandas as pd

    source, rows = _read_rows(path)
    header, rows = _split_header(rows, source, _NAMES, [name_column])
    names, cells = _by_name(header, rows, source, name_column, taxa, range(len(header)))
    table = pd.DataFrame(list(cells.values()), list(cells), header, dtype=object)
    return table.iloc[:, [i for i, label in enumerate(header) if label and i != names]]


def read_dates(
    path: FilePath,
    uncertain: Uncertain = "latent",
    *,
    taxa: Iterable[str] | None = None,
    name_column: str | None = None,
    date_column: str | None = None,
    date_format: str | None = None,
) -> TipDates:
    """The sampling dates in a table of taxa, in decimal years.

    :param uncertain: a year, a month or a range is "latent", or is fixed at its "midpoint".
    :param taxa: read only the rows of these taxa, in this order.
    :param name_column: by default one called "name", "strain" or the like, or else the first.
    :param date_column: by default one called "date" or the like, or the second of two.
    :param date_format: as for `datetime.strptime`, for dates that are unclear without it.
    """
    source, rows = _read_rows(path)
    known, given = f"{_NAMES} {_DATES} {_VAGUER_DATES}", [name_column, date_column]
    header, rows = _split_header(rows, source, known, given, is_data=_has_date)
    columns = _date_columns(header, date_column, source)
    _, cells = _by_name(header, rows, source, name_column, taxa, columns)
    dates = {name: _joined(*parts) for name, parts in cells.items()}
    return TipDates.from_mapping(dates, uncertain, date_format=date_format, source=source)


def _joined(year: str, *rest: str) -> str:
    return "-".join([year, *(part or "XX" for part in rest)]) if any(rest) else year


def _read_rows(path: FilePath) -> tuple[str, list[Row]]:
    with open_text(path) as (source, text):
        content = text.read(MAX_TABLE_CHARACTERS + 1)
    if len(content) > MAX_TABLE_CHARACTERS:
        raise InputError(
            f"{source}: a table is limited to {MAX_TABLE_CHARACTERS:,} characters, and this is "
            "longer. Keep only the rows that you need."
        )
    if content.startswith(("PK\x03\x04", ">")):
        raise InputError(
            f"{source} is not a table in plain text. Save a workbook as CSV. For dates in the "
            "names of sequences, use TipDates.from_names."
        )
    return source, list(split_rows(content.splitlines(keepends=True), source))


def _plain(label: str) -> str:
    return re.sub(r"\W|_", "", label.casefold())


def _has_date(cells: list[str]) -> bool:
    date = r"[-+\[]?\d+($|\W|[A-Za-z]{3}\d)|[A-Za-z]{3,9}\W+\d[\d\W]{3}"
    return any(re.match(date, cell) for cell in cells[1:])


def _split_header(
    rows: list[Row],
    source: str,
    known: str,
    given: Sequence[str | None],
    is_data: Callable[[list[str]], bool] = lambda _: False,
) -> tuple[list[str], list[Row]]:
    """Drop any title. With no header, two columns are taken for names and dates."""
    labels = {*known.split(), *(_plain(label) for label in given if label)}
    width = Counter(len(row.cells) for row in rows).most_common(1)[0][0] if rows else 0
    top = [(i, row.cells) for i, row in enumerate(rows[:_LONGEST_TITLE]) if len(row.cells) > 1]
    named = [i for i, cells in top if labels & {*map(_plain, cells)} and not is_data(cells)]
    full = [i for i, cells in top if len(cells) == width and sum(map(bool, cells)) > 1]
    # A title may have a known word too, but it seldom fills the table's width.
    start = next(iter([i for i in named if i in full] + named + full), None)
    if start is None:
        raise InputError(f"{source} has no table. Expected columns such as name and date.")
    header, rows = rows[start].cells, rows[start:]
    if is_data(header):
        header = ["name", "date"] if sum(map(bool, header)) == 2 and all(header[:2]) else []
        if not header:
            raise InputError(f"{source} needs a header, with columns such as name and date.")
    rows = [row for row in rows if row.cells != header and not _is_remark(row)]
    if rows and _plain(rows[-1].cells[0]) in ("total", "grandtotal"):
        rows.pop()
    if not rows:
        raise InputError(f"{source} has a header but no rows.")
    return header, rows


def _is_remark(row: Row) -> bool:
    is_alone = not any(row.cells[1:])
    return bool(re.match(r"#|```" if is_alone else r"#(\s|#|$)", row.cells[0]))


def _find_column(header: list[str], given: str | None, usual: str, source: str) -> int | None:
    plain = list(map(_plain, header))
    if given is not None and _plain(given) not in plain:
        raise InputError(f"{source} has no column {given!r}. Its columns are {header}.")
    wanted = next((x for x in ([_plain(given)] if given else usual.split()) if x in plain), None)
    if wanted is not None and plain.count(wanted) > 1:
        raise InputError(f"{source} has two columns called {wanted!r}. Rename one.")
    return None if wanted is None else plain.index(wanted)


def _date_columns(header: list[str], given: str | None, source: str) -> list[int]:
    """The date's column, or those of its year, month and day."""
    plain, column = list(map(_plain, header)), _find_column(header, given, _DATES, source)
    # A date of submission or release is not that of the sample.
    like = [i for i, x in enumerate(plain) if "date" in x and re.search("coll|sampl|isol", x)]
    if column is None and len(like) < 2:
        column = like[0] if like else _find_column(header, None, _VAGUER_DATES, source)
    if column is None and not any(header[2:]):
        if re.match("age|height|.*(ago|bp)$", plain[1]):
            raise InputError(f"{source} has ages, and dates run forwards. Write them as negative.")
        column = 1
    if column is None:
        raise InputError(f"{source}: pass date_column, one of {header}.")
    if plain[column] != "year" or "month" not in plain:
        return [column]
    return [plain.index(part) for part in ("year", "month", "day") if part in plain]


def _by_name(
    header: list[str],
    rows: list[Row],
    source: str,
    name_column: str | None,
    taxa: Iterable[str] | None,
    columns: Sequence[int],
) -> tuple[int, dict[str, list[str]]]:
    """The column of names, and each taxon's cells in the given columns."""
    names = _find_column(header, name_column, _NAMES, source)
    names = names if names is not None else int(list(columns) == [0])
    wanted = None if taxa is None else dict.fromkeys(taxa)
    found: dict[str, list[str]] = {}
    for line, cells in rows:
        cells = cells + [""] * (len(header) - len(cells))
        name, values = cells[names], [cells[column] for column in columns]
        if wanted is not None and name not in wanted:
            continue
        if any(cells[len(header) :]):
            raise InputError(
                f"{source}, line {line}: found {len(cells)} cells under {len(header)} columns. "
                "Put quotes around a cell that holds the separator."
            )
        if not name:
            raise InputError(f"{source}, line {line}: the taxon's name is missing.")
        if found.setdefault(name, values) != values:
            raise InputError(
                f"{source}, line {line}: {describe_names([name])} has a second, different row."
            )
    if wanted is not None and wanted.keys() - found:
        find_taxa(wanted, [row.cells[names] for row in rows if len(row.cells) > names], source)
    return names, {name: found[name] for name in wanted or found}

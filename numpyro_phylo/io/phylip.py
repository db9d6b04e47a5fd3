"""PHYLIP alignments.

A file does not say whether its names are strict or relaxed, nor whether it is sequential or
interleaved. Each reading is tried against the sizes in its first line.
"""

import re
from collections.abc import Callable, Iterator
from itertools import islice, product, takewhile

from numpyro_phylo.data.encoding import count_sites
from numpyro_phylo.data.errors import InputError
from numpyro_phylo.io.files import Input
from numpyro_phylo.io.rows import Row, Rows, check_dimensions

NameSplitter = Callable[[str], Row]


def read_phylip(file: Input) -> Rows:
    header, *lines = filter(str.strip, file.lines())
    num_taxa, num_sites = map(int, header.split()[:2])
    readings = list(product((_interleaved, _sequential), (_relaxed, _strict, _spaced)))

    def fits(row: Row) -> bool:
        return bool(row[0]) and count_sites(row[1]) == num_sites

    def rows_of(layout: Callable[..., Iterator[Row]], split: NameSplitter) -> Iterator[Row]:
        return layout(lines, split, num_taxa, num_sites)

    fitting: list[list[Row]] = []
    for reading in readings:
        remaining = rows_of(*reading)
        rows = list(takewhile(fits, islice(remaining, min(num_taxa, len(lines)))))
        if len(rows) == num_taxa and not any(remaining) and rows not in fitting:
            fitting.append(rows)
    if not fitting:
        if header in lines:
            raise InputError(f"{file.source} holds several alignments. Put each in its own file.")
        attempts = (list(rows_of(*reading)) for reading in readings)
        closest = max(attempts, key=lambda rows: (sum(map(fits, rows)), len(rows) == num_taxa))
        check_dimensions(closest, num_taxa, num_sites, file.source)
        fitting = [closest]
    return Rows(_least_mixed(fitting, file.source), usual_dots="match")


def _least_mixed(readings: list[list[Row]], source: str) -> list[Row]:
    """A wrong reading puts names into the sequences, which then hold more kinds of character."""
    if len(readings) == 1:
        return readings[0]
    kinds = [len(set().union(*(row[1] for row in rows))) for rows in readings]
    best = [rows for rows, count in zip(readings, kinds, strict=True) if count == min(kinds)]
    if len(best) > 1:
        one, other = ([row[0] for row in rows[:4]] for rows in best[:2])
        raise InputError(
            f"{source} is ambiguous: its taxa may be {one} or {other}. Write each name and its "
            "whole sequence on one line, with two spaces between them."
        )
    return best[0]


def _relaxed(line: str) -> Row:
    name, *letters = line.split(maxsplit=1)
    return name, "".join(letters)


def _strict(line: str) -> Row:
    return line[:10].strip(), line[10:]


def _spaced(line: str) -> Row:
    """PAML's names, which may hold single spaces."""
    name, *letters = re.split(r"\t|  ", line.strip(), maxsplit=1)
    return name.strip(), "".join(letters)


def _interleaved(lines: list[str], split: NameSplitter, num_taxa: int, _: int) -> Iterator[Row]:
    for taxon, line in enumerate(lines[:num_taxa]):
        name, letters = split(line)
        later = lines[taxon + num_taxa :: num_taxa]
        if all(split(line)[0] == name for line in later):  # Some programs repeat the names.
            later = [split(line)[1] for line in later]
        yield name, _joined([letters, *later])


def _sequential(lines: list[str], split: NameSplitter, _: int, num_sites: int) -> Iterator[Row]:
    index = 0
    while index < len(lines):
        name, letters = split(lines[index])
        pieces, length = [letters], count_sites(letters)
        index += 1
        while length < num_sites and index < len(lines):
            more = count_sites(lines[index])
            if length + more - num_sites > num_sites - length:
                break  # The row is short, and this line is the next taxon's.
            pieces.append(lines[index])
            length += more
            index += 1
        yield name, _joined(pieces)


def _joined(pieces: list[str]) -> str:
    return "".join("".join(pieces).split())

"""The character matrix and the charsets of a NEXUS file."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from numpyro_phylo.data.alphabet import DNA, PROTEIN
from numpyro_phylo.data.encoding import DIGITS, POLYMORPHISM, count_sites
from numpyro_phylo.data.errors import InputError
from numpyro_phylo.data.taxa import checked_taxa, describe_names
from numpyro_phylo.io.files import Input
from numpyro_phylo.io.rows import Row, Rows, check_dimensions
from numpyro_phylo.io.syntax import QUOTED, statements, unquote, without_comments, words

_ALPHABETS = {"dna": DNA, "rna": DNA, "nucleotide": DNA, "protein": PROTEIN}
_STANDARD = ("standard", "restriction", "binary")
_NAME = re.compile(rf"\s*({QUOTED}|\S+)")
_LETTERS = re.compile(rf"\s*((?:[^\s{{(]++|{POLYMORPHISM}|\S)++)")
_EQUATE = re.compile(rf"(\S)\s*=\s*({POLYMORPHISM}|\S)")
_RANGE = re.compile(r"([0-9]+|\.)(?:-([0-9]+|\.)(?:\\([1-9][0-9]*))?)?")


def read_nexus(file: Input) -> Rows:
    options: dict[str, str] = {}
    matrix: Rows | None = None
    charsets: list[tuple[str, str]] = []
    for statement in statements(file):
        command, text = statement.command(file.source)
        place = statement.place(file.source)
        if command == "begin":
            # Only the number of taxa carries over, from a TAXA block.
            options = {key: value for key, value in options.items() if key == "ntax"}
        elif command in ("dimensions", "format"):
            options |= _options(text)
        elif command == "charset":
            charsets.append((text, place))
        elif command == "matrix" and "nchar" in options:
            if matrix:
                raise InputError(f"{place}: found a second matrix. Put each in its own file.")
            matrix = _matrix(without_comments(text), options, place)
    if not matrix or not matrix.rows:
        raise InputError(
            f"{file.source} holds no sequences: expected DIMENSIONS NCHAR=... and then a MATRIX. "
            "For trees, use read_tree or read_trees."
        )
    sites: dict[str, np.ndarray] = {}
    for text, place in charsets:
        sites |= _charset(text, sites, count_sites(matrix.rows[0][1]), place)
    return matrix._replace(charsets=sites)


def _options(text: str) -> dict[str, str]:
    """The settings of a command. One without a value is "yes"."""
    tokens = [*words(text), "", ""]
    options = {}
    index = 0
    while key := tokens[index].lower():
        has_value = tokens[index + 1] == "=" and tokens[index + 2] != ""
        options[key] = unquote(tokens[index + 2]) if has_value else "yes"
        index += 3 if has_value else 1
    return options


def _matrix(text: str, options: dict[str, str], place: str) -> Rows:
    def is_on(key: str) -> bool:
        return options.get(key, "no").lower() not in ("no", "false")

    datatype = options.get("datatype", "").lower()
    if datatype and datatype not in (*_ALPHABETS, *_STANDARD):
        raise InputError(
            f"{place}: datatype={datatype} is not supported. Give DNA, RNA, protein or standard "
            "characters, each kind in its own file."
        )
    for layout in filter(is_on, ("transpose", "nolabels", "tokens")):
        raise InputError(f"{place}: {layout} is not supported. Write one named row for each taxon.")
    for key in ("ntax", "nchar"):
        if not options.get(key, "1").isdecimal():
            raise InputError(f"{place}: {key}={options[key]} must be a whole number.")
    num_taxa = int(options["ntax"]) if "ntax" in options else None
    num_sites = int(options["nchar"])

    lines = list(filter(str.strip, text.split("\n")))
    # A matrix with one line a taxon gives the clearest errors when it is read as a single block.
    one_line_each = len(lines) == num_taxa
    if one_line_each or is_on("interleave") or _repeats_first_name(lines, num_taxa):
        rows = _interleaved(lines, num_taxa, place)
    else:
        rows = list(_sequential(text, num_sites))
    check_dimensions(rows, num_taxa, num_sites, place)

    meanings = _special_symbols(options)
    symbols = re.sub(r"[\s,]", "", options.get("symbols", "")) or DIGITS
    symbols = re.sub(r"(.)~(.)", _spell_out_range, symbols).translate(dict.fromkeys(meanings))
    return Rows(
        [(name, sequence.translate(meanings)) for name, sequence in rows],
        alphabet=_ALPHABETS.get(datatype),
        symbols=symbols
        if datatype in _STANDARD or ("symbols" in options and not datatype)
        else None,
        dots="match" if "matchchar" in options else None,
    )


def _special_symbols(options: dict[str, str]) -> dict[int, str]:
    """A table for `str.translate`, from the file's own symbols to "?", "." and sets of states."""
    meanings = {".": "?"} if "matchchar" in options else {}
    meanings |= dict(_EQUATE.findall(options.get("equate", "")))
    for key, meaning in (("gap", "?"), ("missing", "?"), ("matchchar", ".")):
        if symbol := options.get(key):
            meanings[symbol[0]] = meaning
    if "respectcase" not in options:
        meanings = {symbol.swapcase()[0]: text for symbol, text in meanings.items()} | meanings
    return str.maketrans(meanings)


def _spell_out_range(match: re.Match[str]) -> str:
    return "".join(map(chr, range(ord(match[1]), ord(match[2]) + 1)))


def _split_name(line: str) -> Row:
    match = _NAME.match(line)
    assert match  # Blank lines are gone.
    return unquote(match[1]), line[match.end() :]


def _repeats_first_name(lines: list[str], num_taxa: int | None) -> bool:
    """Whether a matrix is interleaved, though it may not say so."""
    if not num_taxa or len(lines) < 2 * num_taxa:
        return False
    return _split_name(lines[0])[0] == _split_name(lines[num_taxa])[0]


def _interleaved(lines: list[str], num_taxa: int | None, place: str) -> list[Row]:
    named = map(_split_name, lines)
    if len(lines) == num_taxa:
        return list(named)
    pieces: dict[str, list[str]] = {}
    for name, letters in named:
        pieces.setdefault(name, []).append(letters)
    num_blocks = len(lines) // (num_taxa or len(pieces) or 1)
    if num_taxa and len(pieces) < num_taxa and num_blocks * num_taxa == len(lines):
        checked_taxa([_split_name(line)[0] for line in lines[:num_taxa]], place)
    strangers = list(pieces)[num_taxa:] if num_taxa else []
    if any(len(pieces[name]) < max(map(len, pieces.values())) for name in strangers):
        raise InputError(
            f"{place}: taxon {describe_names(strangers, list(pieces)[:num_taxa])} is not in the "
            "first block of the matrix. Start every line with its taxon's name, spelled the same."
        )
    return [(name, "".join(letters)) for name, letters in pieces.items()]


def _sequential(text: str, num_sites: int) -> Iterator[Row]:
    """Rows that may be spread over any number of lines."""
    position = 0
    while name := _NAME.match(text, position):
        pieces, length, position = [], 0, name.end()
        while length < num_sites and (letters := _LETTERS.match(text, position)):
            pieces.append(letters[1])
            length += count_sites(letters[1])
            position = letters.end()
        yield unquote(name[1]), "".join(pieces)


def _charset(
    text: str, earlier: dict[str, np.ndarray], num_sites: int, place: str
) -> dict[str, np.ndarray]:
    """One charset by its name, with sites counted from zero."""
    tokens = [word for word in words(text) if word not in ("*", ",")]
    if "=" not in tokens[1:]:
        raise InputError(f"{place}: write a charset as in 'charset first = 1-300\\3;'.")
    name = unquote(tokens[0])
    definition = " ".join(tokens[len(tokens) - tokens[::-1].index("=") :])
    if "(vector)" in map(str.lower, tokens):
        return {name: np.flatnonzero([digit == "1" for digit in definition.replace(" ", "")])}

    known = {"all": range(num_sites)} | {key.lower(): sites for key, sites in earlier.items()}
    members: list[Iterable[int]] = []
    for item in words(re.sub(r"(?<=[0-9.])\s*([-\\])\s*(?=[0-9.])", r"\1", definition)):
        if match := _RANGE.fullmatch(item):
            ends = match[1], match[2] or match[1]
            first, last = (num_sites if end == "." else int(end) for end in ends)
            if not 1 <= first <= last <= num_sites:
                raise InputError(
                    f"{place}: charset {name!r} names sites {item}, but they run from 1 to "
                    f"{num_sites}. Correct the range."
                )
            members.append(range(first - 1, last, int(match[3] or 1)))
        elif unquote(item).lower() in known:
            members.append(known[unquote(item).lower()])
        else:
            raise InputError(
                f"{place}: in charset {name!r}, {describe_names([item], list(earlier))} is neither "
                "a range, such as 1-300\\3, nor an earlier charset. Correct it."
            )
    return {name: np.unique(np.fromiter(chain.from_iterable(members), dtype=np.int64))}

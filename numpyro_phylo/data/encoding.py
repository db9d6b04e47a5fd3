"""From the text of aligned sequences to codes."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Literal

import numpy as np

from numpyro_phylo.data.alphabet import DNA, PROTEIN, Alphabet
from numpyro_phylo.data.errors import InputError

Dots = Literal["match", "missing"]

DIGITS = "0123456789"
#: Several states in one cell, as in {01} or (0,1).
POLYMORPHISM = r"\{[^{}()]*\}|\([^{}()]*\)"

_POLYMORPHISM = re.compile(f"({POLYMORPHISM})")
# With this many letters that all differ from the first sequence, chance is no explanation.
_MIN_DIFFERENCES = 10


def encode(
    taxa: Sequence[str],
    sequences: Sequence[str],
    source: str,
    alphabet: Alphabet | None = None,
    dots: Dots | None = None,
    symbols: str | None = None,
    usual_dots: Dots = "missing",
) -> tuple[np.ndarray, Alphabet]:
    """Codes of shape (sites, taxa), and the alphabet that they belong to.

    :param alphabet: by default, told from the letters.
    :param dots: what a dot means; by default, told from where the dots are.
    :param symbols: the states in order, if the file declares standard characters.
    :param usual_dots: what a dot usually means in the file's format.
    """
    if not isinstance(alphabet, Alphabet | None):
        raise InputError(
            f"alphabet must be DNA, PROTEIN or another Alphabet, such as Alphabet('012'), "
            f"found {alphabet!r}."
        )
    if dots not in (None, "match", "missing"):
        raise InputError(f"dots must be 'match' or 'missing', found {dots!r}.")
    letters, polymorphisms = _letter_matrix(taxa, sequences, source)
    counts = _count_letters(letters) + Counter("".join(polymorphisms.values()))
    advice = "Correct it" + ("." if alphabet else ", or pass the right alphabet as alphabet=.")
    alphabet = alphabet or _detect_alphabet(counts, symbols)
    if any(len(state) != 1 for state in alphabet.states):
        raise InputError(
            f"{source}: text needs an alphabet whose states are single characters. For codons, "
            "read the DNA and call .codons()."
        )

    unknown = {letter for letter in counts if letter not in alphabet.codes} - set(".?")
    if unknown:
        row, site, letter = _first_cell(unknown, letters, polymorphisms)
        raise InputError(
            f"{source}: taxon {taxa[row]!r} has {letter!r} at position {site + 1}, which is not in "
            f"the {alphabet.name} alphabet ({''.join(alphabet.states)}). {advice}"
        )

    missing = alphabet.num_states
    states_of = {
        text: alphabet.allowed[[alphabet.codes.get(x, missing) for x in text]].max(axis=0)
        for text in set(polymorphisms.values())
    }
    alphabet, extra_codes = alphabet.with_sets(list(states_of.values()))
    code_of = dict(zip(states_of, extra_codes, strict=True))
    table = np.zeros(max(map(ord, counts)) + 1, dtype=alphabet.dtype)
    table[list(map(ord, counts))] = [alphabet.codes.get(letter, missing) for letter in counts]
    codes = table[letters]
    for cell, text in polymorphisms.items():
        codes[cell] = code_of[text]

    if "." in counts and alphabet.codes.get(".", missing) == missing:
        is_dot = letters == ord(".")
        dots = dots or _meaning_of_dots(taxa, codes, is_dot, missing, usual_dots, source)
        if dots == "match":
            if is_dot[0].any():
                raise InputError(
                    f"{source}: the first taxon, {taxa[0]!r}, has a match character at position "
                    f"{is_dot[0].argmax() + 1}, with nothing to match. Write its letters in full."
                )
            np.copyto(codes, codes[0], where=is_dot)
    return codes.T, alphabet


def count_sites(text: str) -> int:
    """How many cells a piece of a sequence holds."""
    return len(_split_polymorphisms(text)[0])


def check_lengths(taxa: Sequence[str], lengths: Sequence[int], source: str) -> None:
    """Refuse rows of different lengths, naming one that differs from most."""
    usual = Counter(lengths).most_common(1)[0][0]
    for name, length in zip(taxa, lengths, strict=True):
        if length != usual:
            raise InputError(
                f"{source}: taxon {name!r} has {length} sites, but {taxa[lengths.index(usual)]!r} "
                f"has {usual}. Sequences must be aligned: run an aligner such as MAFFT first."
            )


def _split_polymorphisms(text: str) -> tuple[str, dict[int, str]]:
    """One character for each cell, and the symbols at each site that holds several."""
    text = "".join(text.split())
    if "{" not in text and "(" not in text:
        return text, {}
    parts = _POLYMORPHISM.split(text)
    sites = np.cumsum([len(part) + 1 for part in parts[:-1:2]]) - 1
    # Empty brackets stay as they are, to be reported as unknown letters.
    symbols = [re.sub("[,/&]", "", part[1:-1]) or part for part in parts[1::2]]
    return "?".join(parts[::2]), dict(zip(sites.tolist(), symbols, strict=True))


def _letter_matrix(
    taxa: Sequence[str], sequences: Sequence[str], source: str
) -> tuple[np.ndarray, dict[tuple[int, int], str]]:
    """Code points of shape (taxa, sites), and the symbols in each polymorphic cell."""
    rows, polymorphisms = [], {}
    for row, sequence in enumerate(sequences):
        text, symbols_at = _split_polymorphisms(sequence)
        rows.append(text)
        polymorphisms.update({(row, site): symbols for site, symbols in symbols_at.items()})
    if not any(rows):
        raise InputError(f"{source} holds no sequences.")
    check_lengths(taxa, list(map(len, rows)), source)
    encoding, dtype = ("ascii", "u1") if all(map(str.isascii, rows)) else ("utf-32-le", "<u4")
    letters = np.frombuffer("".join(rows).encode(encoding), dtype)
    return letters.reshape(len(rows), -1), polymorphisms


def _count_letters(letters: np.ndarray) -> Counter[str]:
    size = int(letters.max()) + 1
    # bincount widens its input to 64 bits, so give it a little at a time.
    pieces = np.array_split(letters.ravel(), letters.size // 2**20 + 1)
    counts = np.sum([np.bincount(piece, minlength=size) for piece in pieces], axis=0)
    return Counter({chr(point): int(counts[point]) for point in np.flatnonzero(counts)})


def _detect_alphabet(counts: Counter[str], symbols: str | None) -> Alphabet:
    """The alphabet that most letters point to, so that a typo cannot change it."""

    def count(letters: str) -> int:
        return sum(counts[letter] for letter in set(letters + letters.lower()))

    total = counts.total() - count("-?.~X")
    if symbols or 2 * count(DIGITS) > total:
        symbols = symbols or DIGITS
        used = [number for number, symbol in enumerate(symbols, 1) if count(symbol.upper())]
        return Alphabet(symbols[: max([2, *used])], name="standard")
    # In a typical protein, 35% of letters are no nucleotide code, and 25% are A, C, G, T or N.
    is_protein = count("EFILPQ") >= max(2, 0.05 * total) and count("ACGTUN") < 0.7 * total
    return PROTEIN if is_protein else DNA


def _first_cell(
    wanted: set[str], letters: np.ndarray, polymorphisms: dict[tuple[int, int], str]
) -> tuple[int, int, str]:
    points = list(map(ord, wanted))
    for row, text in enumerate(letters):
        for site in np.flatnonzero(np.isin(text, points)):
            return row, int(site), chr(text[site])
    return next((*cell, x) for cell, text in polymorphisms.items() for x in text if x in wanted)


def _meaning_of_dots(
    taxa: Sequence[str],
    codes: np.ndarray,
    is_dot: np.ndarray,
    num_states: int,
    usual: Dots,
    source: str,
) -> Dots:
    """Rows written with match dots never spell out a letter of the reference; others mostly do."""
    num_dots = is_dot.sum(axis=1)
    dotted = num_dots > 0
    reference = int(num_dots.argmin())
    compared = (codes < num_states) & (codes[reference] < num_states)
    compared[reference] = False
    repeats = (compared & (codes == codes[reference])).sum(axis=1)
    differences = compared.sum(axis=1) - repeats

    if not dotted[0] and not repeats[dotted].any():
        evidence = differences[dotted].sum()
        if usual == "match" and (evidence or not repeats.any()):
            return "match"
        if evidence >= _MIN_DIFFERENCES and not repeats.any():
            return "match"
    like_matches = dotted & (4 * repeats < differences)
    if not like_matches.any() and (dotted.all() or (usual == "missing" and repeats[dotted].any())):
        return "missing"
    row = int((like_matches if like_matches.any() else dotted).argmax())
    raise InputError(
        f"{source}: the '.' at position {is_dot[row].argmax() + 1} of taxon {taxa[row]!r} is "
        f"ambiguous: it may mean missing data, or the same letter as {taxa[reference]!r}. Pass "
        "dots='missing', or dots='match' with the fully written sequence first."
    )

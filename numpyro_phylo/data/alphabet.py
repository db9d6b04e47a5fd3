"""Alphabets: the states of a character, and the symbols for sets of them."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import compress

import numpy as np

from numpyro_phylo.data.errors import InputError

MAX_STATES = 256


class Alphabet:
    """The states that a character can take.

    Each cell of an alignment holds a code. With k states, codes 0 to k - 1 are the states, code k
    is missing data, and later codes are the other ambiguous sets. A symbol may be written in either
    case, unless the alphabet uses both.

    :param states: one symbol for each state, such as ``"012"``.
    :param ambiguities: further symbols, each with the states that it allows.
    :param missing: the symbols that allow every state.
    :param name: what messages call this alphabet.

    >>> Alphabet("012", {"x": "01"}).codes["X"]
    4
    """

    def __init__(
        self,
        states: Iterable[str],
        ambiguities: Mapping[str, Iterable[str]] | None = None,
        missing: Iterable[str] = "-?",
        name: str = "custom",
    ) -> None:
        self.states = tuple(states)
        self.name = name
        if not 2 <= len(set(self.states)) == len(self.states) <= MAX_STATES:
            raise InputError(
                f"An alphabet needs 2 to {MAX_STATES} distinct states, found {self.states}."
            )
        everything = frozenset(self.states)
        meanings = dict.fromkeys(missing, everything)
        meanings |= {symbol: frozenset(states) for symbol, states in (ambiguities or {}).items()}
        meanings |= {state: frozenset([state]) for state in self.states}

        symbol_of = {meanings[state]: state for state in self.states}
        symbol_of[everything] = next((s for s in meanings if meanings[s] == everything), "?")
        for symbol, allowed in meanings.items():
            if not allowed or not allowed <= everything:
                raise InputError(
                    f"Symbol {symbol!r} must stand for some of the states {self.states}, "
                    f"found {sorted(allowed)}."
                )
            symbol_of.setdefault(allowed, symbol)
        code_of = {allowed: code for code, allowed in enumerate(symbol_of)}

        #: The symbol that is written for each code.
        self.symbols = tuple(symbol_of.values())
        #: The code that each symbol is read as.
        self.codes = {symbol.swapcase(): code_of[allowed] for symbol, allowed in meanings.items()}
        self.codes |= {symbol: code_of[allowed] for symbol, allowed in meanings.items()}
        #: Shape (codes, states): whether a code allows a state.
        self.allowed = np.array([[state in each for state in self.states] for each in symbol_of])

    @property
    def num_states(self) -> int:
        return len(self.states)

    @property
    def dtype(self) -> np.dtype:
        """The smallest integer type that holds every code."""
        return np.min_scalar_type(len(self.symbols) - 1)

    def with_sets(
        self, sets: Sequence[np.ndarray], symbols: Sequence[str] | None = None
    ) -> tuple[Alphabet, list[int]]:
        """This alphabet, extended if need be to hold some sets of states, and the code of each.

        :param sets: for each set, whether it allows each state.
        :param symbols: how to write each set, if it is new. The default is as in ``{01}``.
        """
        members = [tuple(compress(self.states, row)) for row in sets]
        known = [tuple(compress(self.states, row)) for row in self.allowed]
        spellings = symbols or ["{" + "".join(states) + "}" for states in members]
        symbol_of = dict(zip(members, spellings, strict=True))
        new = sorted(set(members) - set(known))
        code_of = {states: code for code, states in enumerate(known + new)}
        codes = [code_of[states] for states in members]
        if not new:
            return self, codes
        meanings = dict(zip(self.symbols, known, strict=True))
        meanings |= {symbol: known[code] for symbol, code in self.codes.items()}
        meanings |= {symbol_of[states]: states for states in new}
        return Alphabet(self.states, meanings, missing=(), name=self.name), codes

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Alphabet)
            and self.states == other.states
            and np.array_equal(self.allowed, other.allowed)
        )

    def __hash__(self) -> int:
        return hash(self.states)

    def __repr__(self) -> str:
        return f"Alphabet({self.name}, {self.num_states} states)"


DNA = Alphabet(
    "ACGT",
    {"U": "T", "R": "AG", "Y": "CT", "M": "AC", "K": "GT", "S": "CG", "W": "AT"}
    | {"B": "CGT", "D": "AGT", "H": "ACT", "V": "ACG"},
    missing="-?NX.~",
    name="DNA",
)

# Stops and the two rare amino acids (U, O) have no state in any model, so they count as missing.
PROTEIN = Alphabet(
    "ARNDCQEGHILKMFPSTWYV", {"B": "DN", "Z": "EQ", "J": "IL"}, missing="-?X.~*UO", name="protein"
)


def default_alphabet(num_states: int) -> Alphabet:
    """The alphabet that gives meaning to a bare array of codes."""
    for alphabet in (DNA, PROTEIN):
        if alphabet.num_states == num_states:
            return alphabet
    return Alphabet(map(str, range(num_states)), name="standard")

import numpy as np
import pytest

from numpyro_phylo.data.alphabet import DNA, PROTEIN, Alphabet, default_alphabet
from numpyro_phylo.data.errors import InputError


def states_of(alphabet, symbol):
    return "".join(np.array(alphabet.states)[alphabet.allowed[alphabet.codes[symbol]]])


@pytest.mark.parametrize(
    ("symbol", "states"), [("a", "A"), ("U", "T"), ("r", "AG"), ("B", "CGT"), ("-", "ACGT")]
)
def test_nucleotide_codes(symbol, states):
    assert states_of(DNA, symbol) == states


def test_states_come_first_and_then_missing_data():
    for alphabet in (DNA, PROTEIN, Alphabet("xyz", missing="")):
        assert np.array_equal(alphabet.allowed[: alphabet.num_states], np.eye(alphabet.num_states))
        assert alphabet.allowed[alphabet.num_states].all()


def test_case_matters_only_where_the_alphabet_uses_both():
    alphabet = Alphabet("aAb")
    assert [states_of(alphabet, symbol) for symbol in "aAbB"] == ["a", "A", "b", "b"]


@pytest.mark.parametrize("arguments", [("A",), ("AAC",), ("AC", {"R": "AG"}), ("AC", {"R": ""})])
def test_faulty_alphabets(arguments):
    with pytest.raises(InputError):
        Alphabet(*arguments)


def test_default_alphabets():
    assert [default_alphabet(size) for size in (4, 20, 2)] == [DNA, PROTEIN, Alphabet("01")]


def test_new_sets_leave_the_old_codes_alone():
    old = Alphabet("012", {"x": "12"})
    new, codes = old.with_sets(np.array([[1, 1, 0], [0, 1, 1], [1, 1, 1]], dtype=bool))
    assert codes == [5, 4, 3]
    assert new.symbols == (*old.symbols, "{01}")
    assert old.codes.items() <= new.codes.items()

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis.strategies import lists, text

from numpyro_phylo.data.alignment import Alignment
from numpyro_phylo.data.alphabet import DNA
from numpyro_phylo.data.codons import sense_codons
from numpyro_phylo.data.errors import InputError


def codons(wren, robin, code="standard"):
    return Alignment.from_sequences({"wren": wren, "robin": robin}).codons(code)


def test_genetic_codes():
    standard = sense_codons()
    assert list(standard) == sorted(standard)
    assert (len(standard), standard["ATG"], "TAA" in standard) == (61, "M", False)
    assert sense_codons(2) == sense_codons("Vertebrate_Mitochondrial") != standard
    with pytest.raises(InputError, match="near match: 'standard'"):
        sense_codons("standrd")


@given(lists(text("ACGTRYSWKMBDHVN", min_size=3, max_size=3), min_size=1, max_size=400))
def test_a_codon_allows_exactly_its_sense_codons(triplets):
    def expand(triplet):
        bases = [np.array(DNA.states)[DNA.allowed[DNA.codes[letter]]] for letter in triplet]
        return set(map("".join, product(*bases))) & set(sense_codons())

    triplets = [*filter(expand, triplets), "ATG"]
    alignment = codons("".join(triplets), "ATG" * len(triplets))
    allowed = alignment.alphabet.allowed[np.asarray(alignment)[:, 0]]
    states = np.array(alignment.alphabet.states)
    assert [set(states[row]) for row in allowed] == list(map(expand, triplets))
    assert Alignment.from_sequences(alignment.sequences()).codons() == alignment


@pytest.mark.parametrize("stop", ["TGA", "TAR"])
def test_a_stop_codon_is_located(stop):
    with pytest.raises(InputError, match=f"'robin' has the stop codon {stop} at position 4"):
        codons("ATGAAAAAA", f"ATG{stop}AAA")


def test_stops_depend_on_the_code():
    assert codons("TGAAAA", "TGGAAA", 2).alphabet.num_states == 60


def test_final_stops():
    assert codons("ATGTAA", "ATG---").sequences() == {"wren": "ATG", "robin": "ATG"}
    assert codons("ATGTAA", "ATGCAA").sequences() == {"wren": "ATG---", "robin": "ATGCAA"}


def test_codons_need_whole_triplets_of_dna():
    with pytest.raises(InputError, match=r"'wren'.*multiple of 3.*position 4"):
        codons("ATGA", "ATGA")
    with pytest.raises(InputError, match="need DNA"):
        codons("010", "011")


def test_charsets_of_whole_codons_are_kept():
    charsets = {"gene": [3, 4, 5], "third": [2, 5]}
    kept = Alignment(["a", "b"], np.zeros((6, 2), int), DNA, charsets).codons()
    assert {name: list(sites) for name, sites in kept.charsets.items()} == {"gene": [1]}

"""Genetic codes, and reading nucleotides three at a time."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from numpyro_phylo.data.alphabet import DNA, Alphabet
from numpyro_phylo.data.errors import InputError
from numpyro_phylo.data.taxa import describe_names

_CODONS = ["".join(bases) for bases in product("ACGT", repeat=3)]


def sense_codons(genetic_code: int | str = "standard") -> dict[str, str]:
    """The amino acid of each sense codon, in the order of the states: AAA, AAC, ..., TTT.

    :param genetic_code: an NCBI table's number or name, such as 2 or "vertebrate mitochondrial".

    >>> len(sense_codons()), sense_codons(2)["TGA"]
    (61, 'W')
    """
    from Bio.Data.CodonTable import unambiguous_dna_by_id

    tables = {
        str(name).lower(): table
        for number, table in unambiguous_dna_by_id.items()
        for name in (number, *filter(None, table.names))
    }
    name = str(genetic_code).lower().replace("_", " ")
    if name not in tables:
        raise InputError(
            f"There is no genetic code {describe_names([str(genetic_code)], list(tables))}. Use "
            f"an NCBI table's name or number: {', '.join(map(str, unambiguous_dna_by_id))}."
        )
    amino_acids = tables[name].forward_table
    return {codon: amino_acids[codon] for codon in _CODONS if codon in amino_acids}


def encode_codons(
    taxa: Sequence[str], bases: np.ndarray, genetic_code: int | str, source: str
) -> tuple[np.ndarray, Alphabet]:
    """Codon codes of shape (codons, taxa) and their alphabet, from DNA codes (sites, taxa)."""
    if len(bases) % 3:
        raise InputError(
            f"{source}: every taxon, such as {taxa[0]!r}, has {len(bases)} sites, which is no "
            f"multiple of 3: the codon at position {len(bases) // 3 * 3 + 1} is incomplete. "
            "Pick the reading frame with select_sites."
        )
    sense = sense_codons(genetic_code)
    # Number every triplet of DNA codes, and find the sense codons that each allows.
    size = len(DNA.symbols)
    triplets = (bases[::3].astype(np.uint16) * size + bases[1::3]) * size + bases[2::3]
    allowed = np.einsum("ai,bj,ck->abcijk", *[DNA.allowed] * 3).reshape(size**3, len(_CODONS))
    allowed = allowed[:, [codon in sense for codon in _CODONS]]
    spellings = ["".join(letters) for letters in product(DNA.symbols, repeat=3)]

    is_stop = ~allowed.any(axis=1)[triplets]
    if is_stop[:-1].any():
        codon, taxon = np.argwhere(is_stop)[0]
        raise InputError(
            f"{source}: taxon {taxa[taxon]!r} has the stop codon "
            f"{spellings[triplets[codon, taxon]]} at position {3 * codon + 1} (codon {codon + 1}). "
            f"Check the reading frame and the genetic code ({genetic_code!r}), or write it as ---."
        )
    allowed[~allowed.any(axis=1)] = True
    if is_stop[-1].any() and allowed[triplets[-1]].all():
        triplets = triplets[:-1]

    seen = np.zeros(len(allowed), dtype=bool)
    seen[triplets] = True
    used = np.flatnonzero(seen)
    codons = Alphabet(sense, missing=["---"], name="codon")
    alphabet, codes = codons.with_sets(list(allowed[used]), [spellings[each] for each in used])
    table = np.zeros(len(allowed), dtype=alphabet.dtype)
    table[used] = codes
    return table[triplets], alphabet

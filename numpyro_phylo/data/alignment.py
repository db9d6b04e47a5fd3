"""Aligned sequences, with their site patterns."""

from collections.abc import Iterable, Mapping
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from numpyro_phylo.data.alphabet import DNA, Alphabet
from numpyro_phylo.data.codons import encode_codons
from numpyro_phylo.data.encoding import Dots, encode
from numpyro_phylo.data.errors import InputError
from numpyro_phylo.data.patterns import compress
from numpyro_phylo.data.taxa import checked_taxa, describe_names, find_taxa
from numpyro_phylo.data.traits import MISSING_CELLS


@jax.tree_util.register_static
class Alignment:
    """Aligned sequences: the value observed at a `PhyloCTMC` site.

    ``np.asarray(alignment)`` has shape (sites, taxa) and holds the codes of its `Alphabet`. An
    alignment never changes, and JAX treats it as a constant.

    :param taxa: the name of each column of `codes`.
    :param codes: integers of shape (sites, taxa), such as a draw from `PhyloCTMC`.
    :param alphabet: what the codes mean.
    :param charsets: named sets of sites, counted from zero.
    :param source: what messages call this alignment, usually its file.
    """

    ndim = 2

    def __init__(
        self,
        taxa: Iterable[str],
        codes: ArrayLike,
        alphabet: Alphabet = DNA,
        charsets: Mapping[str, ArrayLike] | None = None,
        source: str = "the alignment",
    ) -> None:
        self.taxa = checked_taxa(taxa, source)
        self.alphabet = alphabet
        self.charsets = {name: np.asarray(sites) for name, sites in (charsets or {}).items()}
        self.source = source
        codes = np.asarray(codes)
        if codes.ndim != 2 or codes.shape[1] != len(self.taxa) or codes.size == 0:
            raise InputError(
                f"{source}: expected codes of shape (sites, {len(self.taxa)} taxa) with at least "
                f"one site, found shape {codes.shape}."
            )
        num_codes = len(alphabet.symbols)
        if codes.dtype.kind not in "iu" or codes.min() < 0 or codes.max() >= num_codes:
            raise InputError(
                f"{source}: codes of the {alphabet.name} alphabet are integers from 0 to "
                f"{num_codes - 1}, found {codes.dtype} from {codes.min()} to {codes.max()}."
            )
        self.patterns = compress(codes.astype(alphabet.dtype, copy=False), alphabet.allowed)

    @classmethod
    def from_sequences(
        cls,
        sequences: Mapping[str, str],
        alphabet: Alphabet | None = None,
        *,
        dots: Dots | None = None,
    ) -> Alignment:
        """An alignment from each taxon's sequence as text. The options are `read_alignment`'s.

        >>> Alignment.from_sequences({"wren": "ACGT", "robin": "AC-U"})
        Alignment(2 taxa, 4 sites, DNA)
        """
        taxa = list(sequences)
        texts = ["".join(sequences[name]) for name in taxa]
        return cls(taxa, *encode(taxa, texts, "the alignment", alphabet, dots))

    @classmethod
    def from_labels(
        cls, labels: Mapping[str, Any], states: Iterable[str] | None = None
    ) -> Alignment:
        """One site, from each taxon's place, host or other label, as in a column of metadata.

        :param states: all the labels, in order. By default those that occur, sorted.

        >>> Alignment.from_labels({"a": "Peru", "b": "Chile", "c": "?"}).alphabet.states
        ('Chile', 'Peru')
        """
        found = {name: str(label).strip() for name, label in labels.items()}
        known = {label for label in found.values() if label.lower() not in MISSING_CELLS}
        alphabet = Alphabet(sorted(known) if states is None else states, name="labels")
        if others := sorted(known - set(alphabet.states)):
            raise InputError(f"{describe_names(others, alphabet.states)} are not among the states.")
        if states is None and len({label.casefold() for label in known}) < len(known):
            raise InputError(f"Some labels differ only in case: {sorted(known)}. Pass states.")
        code_of = {state: code for code, state in enumerate(alphabet.states)}
        codes = [code_of.get(label, alphabet.num_states) for label in found.values()]
        return cls(found, [codes], alphabet, source="the labels")

    @property
    def num_sites(self) -> int:
        return len(self.patterns.pattern_of_site)

    @property
    def num_patterns(self) -> int:
        return self.patterns.codes.shape[1]

    @property
    def shape(self) -> tuple[int, int]:
        return self.num_sites, len(self.taxa)

    @property
    def dtype(self) -> np.dtype:
        return self.alphabet.dtype

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.patterns.codes.T[self.patterns.pattern_of_site], dtype)

    def __jax_array__(self) -> jax.Array:
        """NumPyro broadcasts the value of a masked site."""
        return jax.numpy.asarray(np.asarray(self))

    def sequences(self) -> dict[str, str]:
        """Each taxon's sequence as text."""
        symbols = np.array(self.alphabet.symbols, dtype=object)
        rows = np.asarray(self).T
        return {name: "".join(symbols[row]) for name, row in zip(self.taxa, rows, strict=True)}

    def frequencies(self) -> np.ndarray:
        """The share of each state among the unambiguous cells."""
        num_states = self.alphabet.num_states
        codes = np.asarray(self)
        counts = np.bincount(codes[codes < num_states], minlength=num_states)
        return counts / counts.sum()

    def is_variable(self) -> np.ndarray:
        """For each site, whether no one state fits every taxon."""
        codes, allowed, pattern_of_site = self.patterns
        fits_all = np.any([fits[codes].all(axis=0) for fits in allowed.T], axis=0)
        return ~fits_all[pattern_of_site]

    def select_sites(self, sites: str | slice | ArrayLike) -> Alignment:
        """Some of the sites: a charset's name, a slice, indices from zero or a boolean mask."""
        if isinstance(sites, str):
            if sites not in self.charsets:
                raise InputError(
                    f"{self.source} has no charset {describe_names([sites], list(self.charsets))}. "
                    f"Its charsets are {list(self.charsets)}."
                )
            sites = self.charsets[sites]
        index = sites if isinstance(sites, slice) else np.asarray(sites)
        return Alignment(self.taxa, np.asarray(self)[index], self.alphabet, source=self.source)

    def select_taxa(self, names: Iterable[str]) -> Alignment:
        """The named taxa, in the order given."""
        columns = find_taxa(names, self.taxa, self.source)
        taxa = [self.taxa[column] for column in columns]
        codes = self.patterns.codes.T[:, columns][self.patterns.pattern_of_site]
        return Alignment(taxa, codes, self.alphabet, self.charsets, self.source)

    def codons(self, genetic_code: int | str = "standard") -> Alignment:
        """The same data with one site for each codon, and the sense codons as states.

        A stop codon is an error, except in the last codon, where it counts as missing data. A last
        codon with only stops and missing data is dropped. Charsets of whole codons are kept.

        :param genetic_code: an NCBI table's number or name.

        >>> Alignment.from_sequences({"wren": "ATGAAATAA", "robin": "ATGAARTGA"}).codons()
        Alignment(2 taxa, 2 sites, codon)
        """
        if self.alphabet != DNA:
            raise InputError(f"{self.source}: codons need DNA, found {self.alphabet.name} data.")
        codes, alphabet = encode_codons(self.taxa, np.asarray(self), genetic_code, self.source)
        charsets = {}
        for name, sites in self.charsets.items():
            codons, counts = np.unique(sites // 3, return_counts=True)
            if (counts == 3).all():
                charsets[name] = codons[codons < len(codes)]
        return Alignment(self.taxa, codes, alphabet, charsets, self.source)

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Alignment)
            and (self.taxa, self.alphabet) == (other.taxa, other.alphabet)
            and all(map(np.array_equal, self.patterns, other.patterns, strict=True))
            and self.charsets.keys() == other.charsets.keys()
            and all(np.array_equal(v, other.charsets[k]) for k, v in self.charsets.items())
        )

    def __hash__(self) -> int:
        return hash((self.shape, self.num_patterns))

    def __repr__(self) -> str:
        return f"Alignment({len(self.taxa)} taxa, {self.num_sites} sites, {self.alphabet.name})"

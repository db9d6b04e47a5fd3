"""Codon models. States are the sense codons in alphabetical order."""

import functools
from typing import Any, ClassVar

import numpy as np
from jax.typing import ArrayLike

from numpyro_phylo.data.codons import sense_codons
from numpyro_phylo.evolution.parameters import nonnegative, probabilities
from numpyro_phylo.evolution.substitution import ReversibleModel


class GY94(ReversibleModel):
    """Codons that change one base at a time (Goldman and Yang 1994).

    Branch lengths are in substitutions per codon.

    :param kappa: the rate of transitions over that of transversions.
    :param omega: the rate of changes of amino acid over that of silent changes.
    :param freqs: a frequency for each sense codon; equal by default. See `codon_frequencies`.
    :param genetic_code: an NCBI table, by name or number.
    """

    event_dims: ClassVar = {"kappa": 0, "omega": 0, "freqs": 1}

    def __init__(
        self,
        kappa: ArrayLike,
        omega: ArrayLike,
        freqs: ArrayLike | None = None,
        genetic_code: str | int = "standard",
    ) -> None:
        self.required_states = size = len(sense_codons(genetic_code))
        self.kappa = nonnegative("kappa", kappa)
        self.omega = nonnegative("omega", omega)
        self.freqs = np.full(size, 1 / size) if freqs is None else freqs
        self.genetic_code = genetic_code

    def exchangeabilities(self) -> Any:
        one_step, transition, silent = _kinds_of_change(self.genetic_code)
        by_base = self.kappa * transition + ~transition
        return by_base * (self.omega * ~silent + silent) * one_step


def codon_frequencies(base_freqs: ArrayLike, genetic_code: str | int = "standard") -> Any:
    """Sense-codon frequencies from those of bases: shape (4,) for F1x4, or (3, 4) for F3x4."""
    by_position = probabilities("base_freqs", base_freqs, 4) * np.ones((3, 1))
    product = by_position[..., np.arange(3), _bases(genetic_code)].prod(axis=-1)
    return product / product.sum(axis=-1, keepdims=True)


def _bases(genetic_code: str | int) -> np.ndarray:
    return np.array([list(map("ACGT".index, codon)) for codon in sense_codons(genetic_code)])


@functools.cache
def _kinds_of_change(genetic_code: str | int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    bases = _bases(genetic_code)
    gaps = abs(bases[:, None] - bases)  # In the order ACGT, transitions are two apart.
    amino_acids = np.array(list(sense_codons(genetic_code).values()))
    return (gaps > 0).sum(axis=2) == 1, (gaps == 2).any(axis=2), amino_acids[:, None] == amino_acids

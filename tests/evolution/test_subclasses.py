"""Models that users write themselves."""

from typing import ClassVar

import numpy as np
import pytest

import numpyro_phylo as phylo
from tests import reference

TREE = reference.quartet()
DATA = reference.random_alignment(TREE.taxa, 5)


class Exchanges(phylo.ReversibleModel):
    event_dims: ClassVar = {"matrix": 2, "freqs": 1}

    def __init__(self, matrix, freqs):
        self.matrix, self.freqs = matrix, freqs

    def exchangeabilities(self):
        return self.matrix


class MissingWeight(phylo.SiteRates):
    def categories(self):
        return np.ones(2), np.ones(1)


def log_prob(*models):
    return phylo.PhyloCTMC(TREE, models[0], 5, *models[1:]).log_prob(DATA)


def test_a_subclass_gives_the_likelihood_of_its_matrix():
    own = Exchanges(np.ones((4, 4)), reference.FREQS)
    np.testing.assert_allclose(log_prob(own), log_prob(phylo.F81(reference.FREQS)))


def test_mistakes_in_a_subclass_are_refused():
    with pytest.raises(ValueError, match="sum to one"):
        Exchanges(np.ones((4, 4)), [1, 1, 1, 1])
    with pytest.raises(ValueError, match="must be symmetric"):
        log_prob(Exchanges(np.triu(np.ones((4, 4))), reference.FREQS))
    with pytest.raises(ValueError, match="one rate and one weight"):
        log_prob(phylo.JC69(), MissingWeight())

import itertools

import numpy as np
import pytest
from jax import random
from scipy import linalg, stats

import numpyro_phylo as phylo
from tests import reference

MOVEMENT = phylo.AsymmetricRates([1.0, 0.1, 3.0, 0.5, 0.2, 2.0], [0.2, 0.5, 0.3])


def test_rate_matrices():
    rates = np.array([[0, 1.0, 0.1], [3.0, 0, 0.5], [0.2, 2.0, 0]])
    expected = phylo.RateMatrix(rates, MOVEMENT.freqs).rate_matrix()
    np.testing.assert_allclose(MOVEMENT.rate_matrix(), expected)
    with np.errstate(divide="ignore"):
        predictors = np.stack([np.log(rates), np.full((3, 3), 900.0)])
    linear = phylo.GLMRates(predictors, [1.0, 2.0], MOVEMENT.freqs)
    np.testing.assert_allclose(linear.rate_matrix(), expected)
    with pytest.raises(ValueError, match=r"k \(k - 1\)"):
        phylo.AsymmetricRates([1.0, 2.0, 3.0])


def test_joint_draws_match_enumeration():
    tree, site_rates = reference.tree_of([4, 4, 4, 5, 5, -1], 4), phylo.GammaRates(0.5, 2)
    column = phylo.Alignment.from_labels({"t3": "x", "t1": "y", "t2": "?", "t0": "z"})
    many = column.select_sites(np.zeros(30_000, int))
    sites = phylo.PhyloCTMC(tree, MOVEMENT, many.num_sites, site_rates, 3.0)
    states = np.asarray(sites.sample_ancestors(random.key(0), many), int)
    assert (states[:, [0, 1, 3]] == [2, 1, 0]).all()

    weights = np.zeros((3, 3, 3))
    for hidden, rate in itertools.product(np.ndindex(3, 3, 3), site_rates.categories()[0]):
        state, weight = [2, 1, hidden[0], 0, *hidden[1:]], MOVEMENT.freqs[hidden[2]]
        for node, length in enumerate(3.0 * rate * tree.branch_lengths):
            matrix = linalg.expm(MOVEMENT.rate_matrix() * length)
            weight *= matrix[state[tree.parent[node]], state[node]]
        weights[hidden] += weight
    counts = np.bincount(states[:, [2, 4, 5]] @ [9, 3, 1], minlength=27)
    assert stats.chisquare(counts, len(states) * weights.ravel() / weights.sum()).pvalue > 1e-3


def test_a_deep_tree_does_not_underflow():
    tree = reference.random_tree(np.random.default_rng(0), 1500, (2, 800))
    alignment = reference.random_alignment(tree.taxa, 3)
    states = phylo.PhyloCTMC(tree, phylo.JC69(), 3).sample_ancestors(random.key(0), alignment)
    assert phylo.DNA.allowed[np.asarray(alignment), states[:, :1500]].all()
    assert len(np.unique(states[0, 1500:])) > 1

import jax
import numpy as np
import pytest
from jax import random
from scipy import stats

import numpyro_phylo as phylo
from tests import reference

ROOT, COVARIANCE = np.array([1.0, -2.0]), np.array([[2.0, 0.6], [0.6, 0.5]])
TREE = phylo.parse_newick("((a:0,b:.3,(c:.1,d:.2):.3):.2,((e:.3,f:.1):0,g:.2):.1);")
RATES = np.linspace(0.5, 2, TREE.num_branches)
VALUES = np.random.default_rng(1).normal(ROOT, 1, (7, 2))
VALUES[[2, 3]] = np.nan


def dense_covariance(tree, rates):
    """Of all nodes and traits, from the branches that their paths to the root share."""
    paths = np.eye(tree.num_nodes)
    for _ in range(tree.num_nodes):
        paths[:-1] = np.maximum(paths[:-1], paths[tree.parent[:-1]])
    return np.kron(paths[:, :-1] * (rates * tree.branch_lengths) @ paths[:, :-1].T, COVARIANCE)


@pytest.mark.parametrize("seed", range(4))
def test_density_and_gradient(seed):
    below = reference.random_tree(np.random.default_rng(seed), 7, (1, 2, 3))
    tree = reference.tree_of([*below.parent[:-1], below.num_nodes, -1], 7)
    (known,) = np.nonzero(np.isfinite(VALUES).ravel())
    backwards = phylo.Traits(tree.taxa[::-1], VALUES[::-1])

    def expected(rates):
        covariance = dense_covariance(tree, rates)[np.ix_(known, known)]
        return stats.multivariate_normal(np.tile(ROOT, 5), covariance).logpdf(VALUES.flat[known])

    def density(rates):
        return phylo.BrownianTraits(tree, ROOT, COVARIANCE, rates).log_prob(backwards)

    rates, direction = np.random.default_rng(seed).uniform(0.5, 2, (2, tree.num_branches))
    value, gradient = jax.jit(jax.value_and_grad(density))(rates)
    assert value == pytest.approx(expected(rates))
    slope = (expected(rates + 1e-6 * direction) - expected(rates - 1e-6 * direction)) / 2e-6
    assert gradient @ direction == pytest.approx(slope, rel=1e-5)


def test_draws_of_tips_and_of_ancestors():
    traits, full = (
        phylo.BrownianTraits(TREE, ROOT, COVARIANCE, RATES),
        dense_covariance(TREE, RATES),
    )
    tips = np.reshape(traits.sample(random.key(0), (40_000,)) - ROOT, (40_000, -1))
    np.testing.assert_allclose(tips.T @ tips / len(tips), full[:14, :14], atol=0.07)

    keys, (known,) = random.split(random.key(1), 40_000), np.nonzero(np.isfinite(VALUES).ravel())
    nodes = jax.jit(jax.vmap(lambda key: traits.sample_ancestors(key, VALUES)))(keys) - ROOT
    nodes, gain = (
        nodes.reshape(len(keys), -1),
        full[:, known] @ np.linalg.inv(full[known][:, known]),
    )
    np.testing.assert_allclose(nodes.mean(0), gain @ (VALUES - ROOT).flat[known], atol=0.02)
    np.testing.assert_allclose(np.cov(nodes.T), full - gain @ full[known], atol=0.04)


def test_bad_input_is_refused():
    with pytest.raises(phylo.InputError, match="'b' must have all"):
        phylo.Traits(["a", "b"], [[1, 2], [np.nan, 2]])
    with pytest.raises(ValueError, match="positive definite"):
        phylo.BrownianTraits(TREE, ROOT, [[1, 2], [2, 1]])
    with pytest.raises(ValueError, match="rates of shape"):
        phylo.BrownianTraits(TREE, ROOT, 1.0, [1, 2])
    with pytest.raises(ValueError, match="has none"):
        phylo.BrownianTraits(phylo.unrooted(TREE), ROOT, 1.0)

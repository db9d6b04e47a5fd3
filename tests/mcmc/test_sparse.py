"""Moves in the sparse form see the same density as the whole model."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.infer.util import log_density

import numpyro_phylo as phylo
from numpyro_phylo.target.priors import LOG_GRID
from tests import reference
from tests.mcmc.blocks import BlockChain, plan

HKY = phylo.HKY(4.0, reference.FREQS)


@pytest.mark.parametrize("rates", [None, phylo.InvariantSites(0.3, phylo.GammaRates(0.4, 4))])
def test_the_running_score_is_the_change_in_log_density(rates):
    start, alignment = reference.outbreak(np.random.default_rng(0), 120, 1500)
    traits = reference.random_alignment(start.taxa, 2, phylo.PROTEIN)

    def model():
        tree = numpyro.sample("tree", phylo.UniformTree(start.taxa, dist.Exponential(2000.0)))
        numpyro.sample("traits", phylo.PhyloCTMC(tree, phylo.LG(), 2, clock_rate=300.0), obs=traits)
        sites = phylo.PhyloCTMC(tree, HKY, alignment.num_sites, rates, backend="sparse")
        numpyro.sample("alignment", sites, obs=alignment)

    chain = BlockChain(model)
    assert chain.packed.sparse.is_used.tolist() == [0, 1]
    chain.start = start
    chain.learn(1000, step_size=0.02)
    moves = plan(300, 0.02, 2, length=1, interchange=1, regraft=0.3, guided=1, jump=2, stretch=20)
    trees, gains, accepted = chain.run(10, moves)
    expected = jax.lax.map(lambda tree: log_density(model, (), {}, {"tree": tree})[0], trees)
    # The moves know the prior from a table.
    lengths = np.asarray(trees.branch_lengths)
    expected += 2000 * (lengths - np.interp(np.log(lengths), LOG_GRID, np.exp(LOG_GRID))).sum(1)
    assert all(accepted.values())
    np.testing.assert_allclose(gains[1:], np.diff(expected), atol=2e-3)

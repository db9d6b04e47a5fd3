"""Blocks of compiled moves on their own, with no NUTS and no correction to hide a fault."""

from functools import cache, partial

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from jax import random
from numpyro.infer.util import log_density

import numpyro_phylo as phylo
from numpyro_phylo.mcmc.moves import MoveMix
from numpyro_phylo.mcmc.packing import pack
from numpyro_phylo.mcmc.tour import Plan, run_block
from numpyro_phylo.target.model import Model
from numpyro_phylo.target.surrogate import find_partitions, length_table
from tests.mcmc import small_models
from tests.mcmc.enumeration import (
    MAX_Z,
    assert_agrees,
    enumerated_means,
    flow_z_scores,
    topology_codes,
)

MIXES = {
    "walker": MoveMix(True, True, 0.0),
    "regraft and lengths": MoveMix(False, True, 0.5),
    "all": MoveMix(True, True, 0.3),
}


@cache
def block_chain(model, num_blocks):
    """A function from a plan to the start, the tree after each block, and each block's gain."""
    trace = Model(model, (), {}).trace_with(random.key(0), lambda site: None)
    start = trace["tree"]["value"]
    data = pack(find_partitions(trace, "tree"), len(start.taxa))
    prior = length_table(trace["tree"])

    @jax.jit
    def run(plan):
        def step(tree, seed):
            tree, gain = run_block(seed, tree, plan, prior, data)
            return tree, (tree, gain)

        seeds = random.bits(random.key(1), (num_blocks,), np.uint64)
        return start, *jax.lax.scan(step, start, seeds)[1]

    return run


@cache
def small_model(name, num_taxa):
    model = partial(getattr(small_models, name), num_taxa)
    taxa = small_models.data(num_taxa).taxa
    return model, enumerated_means(model, taxa, 20_000 if num_taxa == 5 else 3_000)


@pytest.mark.parametrize("mix", MIXES)
@pytest.mark.parametrize(("name", "num_taxa"), [("no_data", 6), ("with_data", 5)])
def test_blocks_keep_the_surrogate(name, num_taxa, mix):
    model, exact = small_model(name, num_taxa)
    _, trees, _ = block_chain(model, 60_000)(Plan(MIXES[mix], 12, 0.25))
    assert_agrees({"tree": trees}, exact)


@pytest.mark.parametrize(
    ("mix", "num_steps"),
    [(MoveMix(True, True, 0.7), 1), (MoveMix(True, True, 0.7), 3), (MoveMix(regraft_rate=1.0), 2)],
)
def test_a_block_is_as_likely_as_its_inverse(mix, num_steps):
    model, (_, codes) = small_model("with_data", 5)
    _, trees, _ = block_chain(model, 200_000)(Plan(mix, num_steps, 0.25))
    lengths, own = np.asarray(trees.branch_lengths), topology_codes(trees)
    series = [own == code for code in codes] + [*lengths.T, lengths.min(1)]
    assert max(map(abs, flow_z_scores(series))) < MAX_Z


RATES = np.array([1.3, 4.1, 0.7, 0.9, 5.2, 1.0])
GAMMA = phylo.GammaRates(0.4, 4)
GTR = phylo.GTR(RATES, small_models.FREQS)
# Taxa, then the substitution model, sites and other options of each partition.
PROCESSES = {
    "three taxa": (3, [(phylo.JC69(), 50, {})]),
    "invariant sites": (30, [(GTR, 300, {"site_rates": phylo.InvariantSites(0.3, GAMMA)})]),
    "user's matrix": (8, [(phylo.RateMatrix(GTR.rate_matrix()), 60, {"clock_rate": 3.0})]),
    "mixed": (12, [(phylo.LG(), 40, {"site_rates": GAMMA}), (phylo.Mk(3), 9, {}), (GTR, 70, {})]),
    "codons": (6, [(phylo.GY94(2.0, 0.3), 30, {})]),
    "constant counts": (8, [(GTR, 40, {"constant_counts": [9e4, 1e4, 0, 3e4]})]),
    "deep": (600, [(phylo.JC69(), 40, {})]),
    "deep with categories": (400, [(GTR, 30, {"site_rates": GAMMA})]),
}


@pytest.mark.parametrize("case", PROCESSES)
def test_the_running_score_is_the_change_in_log_density(case):
    """This fails if a stale message is ever read, or if the moves see another model."""
    num_taxa, partitions = PROCESSES[case]
    prior = phylo.UniformTree([f"t{i}" for i in range(num_taxa)], dist.Gamma(1.5, 20.0))

    def distributions(tree):
        return [phylo.PhyloCTMC(tree, model, sites, **rest) for model, sites, rest in partitions]

    observed = [
        np.array(d.sample(random.key(3))) for d in distributions(prior.sample(random.key(2)))
    ]
    observed[0][::3, 1] = partitions[0][0].num_states  # Missing data.

    def model():
        for i, sites in enumerate(distributions(numpyro.sample("tree", prior))):
            numpyro.sample(f"part {i}", sites, obs=observed[i])

    start, trees, gains = block_chain(model, 10)(Plan(MoveMix(True, True, 0.1), 100, 0.1))
    density = jax.jit(lambda tree: log_density(model, (), {}, {"tree": tree})[0])
    changes = np.diff([density(tree) for tree in [start, *trees]])
    assert abs(changes).max() > 1
    np.testing.assert_allclose(gains, changes, atol=0.02)

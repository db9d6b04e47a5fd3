"""Each compiled move alone, against enumeration, the prior and the whole model's density."""

from functools import cache, partial

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from jax import random
from numpyro.infer.util import log_density

import numpyro_phylo as phylo
from tests.mcmc import small_models
from tests.mcmc.blocks import BlockChain, plan
from tests.mcmc.enumeration import (
    MAX_Z,
    assert_agrees,
    enumerated_means,
    flow_z_scores,
    mean_and_error,
    topology_codes,
)

MOVES = {
    "interchange": {"interchange": 1},
    "regraft": {"regraft": 0.5},
    "near regraft": {"regraft": 0.5, "radius": 1},
    "guided": {"guided": 0.5},
    "near guided": {"guided": 0.5, "radius": 1},
    "jump": {"jump": 1.5},
    "all": {"interchange": 0.5, "regraft": 0.3, "guided": 0.3, "jump": 0.7, "radius": 2},
}


@cache
def small_model(name, num_taxa):
    model = partial(getattr(small_models, name), num_taxa)
    exact = enumerated_means(
        model, small_models.data(num_taxa).taxa, 20_000 if num_taxa == 5 else 3_000
    )
    return BlockChain(model).learn(20_000, noise=1.0), exact  # Until the DAG holds every tree.


@pytest.mark.parametrize("move", MOVES)
@pytest.mark.parametrize(("name", "num_taxa"), [("no_data", 6), ("with_data", 5), ("with_data", 6)])
def test_blocks_keep_the_surrogate(name, num_taxa, move):
    chain, exact = small_model(name, num_taxa)
    trees, _, _ = chain.run(40_000, plan(12 if num_taxa == 5 else 50, length=0.7, **MOVES[move]))
    assert_agrees({"tree": trees}, exact)


@pytest.mark.parametrize(
    ("moves", "num_steps"),
    [
        ({"length": 1, "interchange": 1, "regraft": 0.7}, 1),
        ({"length": 1, "interchange": 1, "regraft": 0.7, "jump": 1}, 3),
        ({"regraft": 1}, 2),
        ({"guided": 1}, 2),
        ({"jump": 1, "length": 1}, 2),
    ],
)
def test_a_block_is_as_likely_as_its_inverse(moves, num_steps):
    chain, (_, codes) = small_model("with_data", 5)
    trees, _, _ = chain.run(200_000, plan(num_steps, **moves))
    lengths, own = np.asarray(trees.branch_lengths), topology_codes(trees)
    series = [own == code for code in codes] + [*lengths.T, lengths.min(1)]
    assert max(map(abs, flow_z_scores(series))) < MAX_Z


@cache
def prior_chain(num_taxa):
    prior = phylo.UniformTree([f"t{i}" for i in range(num_taxa)], dist.Gamma(2.0, 15.0))
    return BlockChain(lambda: numpyro.sample("tree", prior)).learn(2000, noise=1.0)


@pytest.mark.parametrize(("move", "n"), [("regraft", 14), ("guided", 14), ("jump", 9)])
def test_larger_trees_keep_their_prior(move, n):
    """Here the radius matters, and the guide is full and lacks many divisions."""
    rates = {"length": 0.3, "interchange": 0.05 * (move == "jump"), move: 2}
    trees, _, accepted = prior_chain(n).run(20_000, plan(20, radius=2, **rates))
    assert accepted[move] > 10_000
    tips, lengths = np.sort(trees.parent[:, :n]), np.asarray(trees.branch_lengths)
    cherries = (tips[:, 1:] == tips[:, :-1]).sum(axis=1)
    for series, expected in [
        (cherries, n * (n - 1) / (2 * (2 * n - 5))),
        (lengths[:, :n].mean(axis=1), 2 / 15),
        (lengths[:, n:].mean(axis=1), 2 / 15),
        (np.square(lengths).mean(axis=1), 6 / 15**2),
    ]:
        mean, error = mean_and_error(series)
        assert abs(mean - expected) < MAX_Z * error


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

    chain = BlockChain(model).learn(10 * num_taxa, step_size=0.1)
    trees, gains, accepted = chain.run(10, plan(100, 0.1, length=1, **MOVES["all"] | {"jump": 4}))
    assert all(accepted.values()) or num_taxa == 3
    density = jax.jit(lambda tree: log_density(model, (), {}, {"tree": tree})[0])
    changes = np.diff([density(tree) for tree in [chain.start, *trees]])
    assert abs(changes).max() > 1
    np.testing.assert_allclose(gains, changes, atol=0.02)

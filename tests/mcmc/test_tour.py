"""Each compiled move alone, against enumeration, the prior and the whole model's density."""

import copy
from collections import Counter
from functools import cache, partial

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from jax import random
from numpyro.infer.util import log_density

import numpyro_phylo as phylo
from numpyro_phylo.target.priors import LOG_GRID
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
    "stretch": {"stretch": 4, "interchange": 1},
    "all": {
        "interchange": 0.5,
        "regraft": 0.3,
        "guided": 0.3,
        "jump": 0.7,
        "stretch": 1,
        "radius": 2,
    },
}


@cache
def small_model(name, num_taxa):
    model = partial(getattr(small_models, name), num_taxa)
    exact = enumerated_means(
        model, small_models.data(num_taxa).taxa, 20_000 if num_taxa == 5 else 3_000
    )
    return BlockChain(model).learn(20_000, noise=1.0), exact  # Until the DAG holds every tree.


@pytest.mark.parametrize("move", MOVES)
@pytest.mark.parametrize(
    ("name", "num_taxa"),
    [("no_data", 6), ("with_data", 5), pytest.param("with_data", 6, marks=pytest.mark.slow)],
)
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
        ({"stretch": 5, "length": 1, "interchange": 1}, 2),
    ],
)
def test_a_block_is_as_likely_as_its_inverse(moves, num_steps):
    chain, (_, codes) = small_model("with_data", 5)
    trees, _, _ = chain.run(200_000, plan(num_steps, **moves))
    lengths, own = np.asarray(trees.branch_lengths), topology_codes(trees)
    series = [own == code for code in codes] + [*lengths.T, lengths.min(1)]
    assert max(map(abs, flow_z_scores(series))) < MAX_Z


@pytest.mark.parametrize("move", ["interchange", "regraft", "guided", "jump"])
def test_the_tour_leaves_a_change_as_it_would_come_to_it(move):
    """Count each change of topology by the tips whose lengths moved with it, in both directions."""
    chain = copy.copy(small_model("with_data", 5)[0])
    chain.guide = chain.guide._replace(shifts=0 * chain.guide.shifts)  # Jumps leave tips alone.
    trees, _, _ = chain.run(200_000, plan(2, length=2, **{move: 1}))
    codes = topology_codes(trees)
    tips = (np.diff(trees.branch_lengths[:, :5], axis=0) != 0) @ 2 ** np.arange(5)
    counts = Counter(zip(codes[:-1], codes[1:], tips, strict=True))
    pairs = {(min(a, b), max(a, b), moved) for a, b, moved in counts if a != b}
    there, back = np.array([(counts[a, b, i], counts[b, a, i]) for a, b, i in pairs]).T
    assert ((there - back) ** 2 / (there + back)).sum() < len(pairs) + MAX_Z * (
        2 * len(pairs)
    ) ** 0.5


@cache
def larger_chain():
    prior = phylo.UniformTree(list("abcdefghij"))
    sites = phylo.PhyloCTMC(prior.sample(random.key(0)), phylo.JC69(), 16)
    data = phylo.Alignment(prior.taxa, sites.sample(random.key(1)))
    model = lambda: small_models.observe(numpyro.sample("tree", prior), None, data)  # noqa: E731
    return BlockChain(model).learn(5000)


@cache
def mean_log_density(move):
    _, gains, _ = larger_chain().run(
        60_000, plan(30, **{"length": 0.2, "interchange": 0.05, move: 1})
    )
    return mean_and_error(np.cumsum(gains))


@pytest.mark.parametrize("move", ["regraft", "guided", "jump"])
def test_moves_agree_with_the_walker_on_a_larger_posterior(move):
    (mean, error), (expected, own_error) = mean_log_density(move), mean_log_density("interchange")
    assert abs(mean - expected) < MAX_Z * np.hypot(error, own_error) < 0.6


def test_lengths_explore_a_prior_with_a_spike_at_zero():
    prior = phylo.UniformTree(list("abcde"), dist.Gamma(0.1, 1.0))
    chain = BlockChain(lambda: numpyro.sample("tree", prior))
    trees, _, _ = chain.run(20_000, plan(14, 0.03, length=1, interchange=1))
    mean, error = mean_and_error(np.log(trees.branch_lengths).mean(axis=1))
    assert abs(mean - jax.scipy.special.digamma(0.1)) < MAX_Z * error < 1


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
    trees, gains, accepted = chain.run(
        10,
        plan(
            100,
            0.1,
            length=1,
            **MOVES["all"] | {"guided": 3, "jump": 4, "stretch": 1 + num_taxa / 2},
        ),
    )
    assert all(accepted.values()) or num_taxa == 3
    table = dist.Gamma(1.5, 20.0).log_prob(np.exp(LOG_GRID))

    @jax.jit
    def density(tree):
        """With the prior as the moves have it: over a whole stretched tree, its errors add up."""
        tabulated = jax.numpy.interp(jax.numpy.log(tree.branch_lengths), LOG_GRID, table).sum()
        return log_density(model, (), {}, {"tree": tree})[0] - prior.log_prob(tree) + tabulated

    changes = np.diff([density(tree) for tree in [chain.start, *trees]])
    assert abs(changes).max() > 1
    np.testing.assert_allclose(gains, changes, atol=0.02)

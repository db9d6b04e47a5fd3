"""Dated models small enough to check by weighing draws from the prior."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import random
from numpyro import handlers
from numpyro.infer.util import compute_log_probs

import numpyro_phylo as phylo
from tests.mcmc import small_models
from tests.mcmc.enumeration import mean_and_error

TAXA = tuple("abcde")
EXACT = phylo.TipDates(TAXA, [2020, 2019.6, 2020, 2019.2, 2019.9])
VAGUE = phylo.TipDates(TAXA, EXACT.earliest - [0, 1.0, 0, 0.1, 0], EXACT.latest)


def prior_alone():
    numpyro.sample("tree", phylo.Coalescent(VAGUE, phylo.ExponentialGrowth(1.5, 0.6)))


def branch_rates():
    tree = numpyro.sample(
        "tree", phylo.Coalescent(VAGUE, phylo.Skygrid([0.5, 2.0, 0.7], [0.5, 1.2]))
    )
    small_models.observe(tree, clock_rate=np.geomspace(0.03, 0.4, 8))


def yule():
    small_models.observe(numpyro.sample("tree", phylo.Yule(TAXA, 1.0)), clock_rate=0.1)


def skygrid():
    sizes = numpyro.sample("sizes", dist.LogNormal(0.0, 0.6).expand([3]))
    rate = numpyro.sample("rate", dist.LogNormal(-2.0, 0.5))
    tree = numpyro.sample("tree", phylo.Coalescent(VAGUE, phylo.Skygrid(sizes, [0.5, 1.2])))
    small_models.observe(tree, clock_rate=rate)


def skyline_and_relaxed_clock():
    sizes = numpyro.sample("sizes", dist.LogNormal(0.0, 0.6).expand([2]))
    tree = numpyro.sample("tree", phylo.Coalescent(EXACT, phylo.Skyline(sizes)))
    sigma = numpyro.sample("sigma", dist.LogNormal(-0.5, 0.3))
    small_models.observe(tree, clock_rate=phylo.relaxed_clock("rates", tree, 0.15, sigma))


def birth_death_skyline():
    numbers = numpyro.sample("numbers", dist.LogNormal(0.3, 0.5).expand([2]))
    origin = 1.5 + numpyro.sample("before", dist.LogNormal(-0.5, 0.5))
    prior = phylo.BirthDeathSkyline(EXACT, numbers, 1.5, 0.4, origin, 0.7, conditioning="dates")
    small_models.observe(numpyro.sample("tree", prior), clock_rate=0.15)


def traits_and_calibration():
    tree = numpyro.sample("tree", phylo.Coalescent(EXACT, 1.0))
    hosts = phylo.Alignment.from_labels(dict(zip(TAXA, "xxyzy", strict=True)))
    moves = phylo.AsymmetricRates([3.0, 0.1, 0.2, 2.0, 1.0, 0.3], [0.8, 0.1, 0.1])
    small_models.observe(tree, moves, hosts)
    numpyro.factor("fossil", dist.Normal(1.5, 0.5).log_prob(tree.mrca_height(["a", "c"])))


def calibrated():
    tree = numpyro.sample("tree", phylo.Coalescent(VAGUE, phylo.Skyline([0.5, 2.0, 0.8])))
    phylo.monophyly("ingroup", tree, ["a", "b", "d"])
    phylo.calibration("fossil", tree, ["a", "c"], dist.Uniform(1.2, 3.0))
    phylo.calibration("oldest", tree, TAXA, dist.Exponential(1.0), offset=1.4, monophyletic=True)
    phylo.calibration("split", tree, ["b", "d"], date=dist.Normal(2018.8, 0.4))


def inherited_rates():
    tree = numpyro.sample("tree", phylo.Coalescent(VAGUE, 1.0))
    sigma = numpyro.sample("sigma", dist.LogNormal(-0.5, 0.3))
    drifting = phylo.autocorrelated_clock("drifting", tree, 0.15, sigma)
    small_models.observe(tree, clock_rate=drifting * phylo.local_clocks("local", tree, 1.0, 0.2))


def beside_an_unrooted_tree():
    rate = numpyro.sample("rate", dist.LogNormal(-2.0, 0.7))
    small_models.observe(numpyro.sample("tree", phylo.Coalescent(EXACT, 1.0)), clock_rate=rate)
    other = numpyro.sample("tree 2", phylo.UniformTree(TAXA, dist.Gamma(8.0, 8.0 / rate)))
    numpyro.deterministic("other", jnp.log(other.total_length))


def features(values):
    """Of one draw: each clade, each ranked height, each date, and the other sites."""
    tree = values["tree"]
    below = jnp.zeros(10, int).at[:5].set(2 ** np.arange(5))
    for _ in range(4):
        below = below.at[5:].set(0).at[jnp.where(tree.parent < 0, 9, tree.parent)].add(below[:9])
    clades = (below[5:9, None] == np.array([i for i in range(31) if i & (i - 1)])).any(axis=0)
    others = [jnp.ravel(values[name]) for name in sorted(values) if not name.startswith("tree")]
    lengths = tree.branch_lengths[np.array([0, 3, 5, 7])]
    heights = jnp.log(jnp.sort(tree.heights[5:]))
    return jnp.concatenate(
        [clades, heights, tree.heights[1:4:2].round(9), jnp.sqrt(lengths), *others]
    )


def weighted_means(model, num_draws):
    """The posterior mean of each feature, and its standard error."""

    def draw(key):
        log_probs, trace = compute_log_probs(handlers.seed(model, key), (), {}, {})
        seen = [name for name in log_probs if trace[name]["is_observed"]]
        values = {name: site["value"] for name, site in trace.items() if name not in seen}
        return features(values), sum((log_probs[name] for name in seen), 0.0)

    keys = random.split(random.key(0), num_draws)
    drawn, log_weights = jax.jit(lambda: jax.lax.map(draw, keys, batch_size=500))()
    weights = np.asarray(jax.nn.softmax(log_weights))
    means = weights @ np.asarray(drawn)
    return means, np.sqrt(weights**2 @ (np.asarray(drawn) - means) ** 2)


def z_scores(samples, exact):
    series = np.asarray(jax.jit(jax.vmap(features))(samples)).T
    means, errors = np.transpose([mean_and_error(each) for each in series])
    floor = np.maximum(series.std(axis=1) / len(series.T) ** 0.5, 1 / len(series.T))
    return (means - exact[0]) / np.hypot(np.maximum(errors, floor), exact[1])

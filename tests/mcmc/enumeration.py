"""Posteriors on a few taxa without MCMC: list every topology, and weigh draws from the prior."""

import itertools

import jax
import numpy as np
from jax import random
from numpyro import handlers
from numpyro.infer.util import compute_log_probs

import numpyro_phylo as phylo
from numpyro_phylo.trees.reshaping import unrooted

MAX_Z = 4.5


def all_topologies(taxa):
    def additions(subtree, name):
        yield subtree, name
        if isinstance(subtree, tuple):
            yield from ((grown, subtree[1]) for grown in additions(subtree[0], name))
            yield from ((subtree[0], grown) for grown in additions(subtree[1], name))

    shapes = [taxa[1]]
    for name in taxa[2:]:
        shapes = [grown for shape in shapes for grown in additions(shape, name)]
    trees = [phylo.parse_newick(f"{(taxa[0], shape)};".replace(" ", "")) for shape in shapes]
    return phylo.stack_trees(unrooted(tree.with_taxa(taxa), binary=True) for tree in trees)


def topology_codes(trees):
    """An integer for each tree of up to six taxa, whatever its node numbers."""
    parent, num_taxa = np.asarray(trees.parent), len(trees.taxa)
    rows, below = np.arange(len(parent)), np.zeros((len(parent), parent.shape[1] + 1), np.int64)
    for tip in range(num_taxa):
        node = np.full(len(parent), tip)
        for _ in range(num_taxa):
            below[rows, node] |= 1 << tip
            node = np.where(node < 0, -1, parent[rows, node])
    clades = below[:, :-2]
    return np.bitwise_or.reduce(
        1 << (np.where(clades & 1, 2**num_taxa - 1 - clades, clades) >> 1), 1
    )


def features(samples, codes):
    """The quantities whose means are compared."""
    trees = samples["tree"]
    lengths, own = np.asarray(trees.branch_lengths), topology_codes(trees)
    found = {f"topology {i}": own == code for i, code in enumerate(codes)}
    found |= {f"tip {name}": lengths[:, i] for i, name in enumerate(trees.taxa[: lengths.shape[1]])}
    found |= {"total": lengths.sum(1), "shortest": lengths.min(1), "longest": lengths.max(1)}
    if len(trees.taxa) > 3:
        found["inner"] = lengths[:, len(trees.taxa) :].sum(1)
    for name, value in samples.items():
        if not isinstance(value, phylo.Tree):
            found[name] = np.asarray(value).reshape(len(lengths), -1)[:, 0]
            found[f"{name} by total"] = found[name] * found["total"]
        elif name != "tree":
            found[f"{name} total"] = np.asarray(value.total_length)
            found[f"{name} clade"] = np.asarray(value.has_clade(value.taxa[:2]))
    return found


def enumerated_means(model, taxa, num_draws):
    """Each feature's posterior mean and standard error, and the codes of the topologies."""
    topologies = all_topologies(taxa)
    codes = topology_codes(topologies)
    assert len(set(codes)) == np.prod(np.arange(1, 2 * len(taxa) - 4, 2))

    def draw(key, parent):
        prior_key, length_key = random.split(key)

        def choose(site):
            if site["name"] == "tree":
                return phylo.Tree(parent, site["fn"].sample(length_key).branch_lengths, taxa)

        seeded = handlers.substitute(handlers.seed(model, prior_key), substitute_fn=choose)
        log_probs, trace = compute_log_probs(seeded, (), {}, {})
        latent = {
            name: trace[name]["value"] for name in log_probs if not trace[name]["is_observed"]
        }
        return latent, sum((log_probs[name] for name in log_probs if name not in latent), 0.0)

    draw_many = jax.jit(lambda keys, parent: jax.lax.map(lambda key: draw(key, parent), keys))
    moments = {}
    for i, parent in enumerate(topologies.parent):
        samples, log_weights = draw_many(random.split(random.key(i), num_draws), parent)
        w = np.exp(log_weights)
        for name, x in features(samples, codes).items():
            sums = [w.sum(), w @ x, w @ w, w**2 @ x, w**2 @ np.square(x, dtype=float)]
            moments[name] = moments.get(name, 0) + np.array(sums)
    means = {}
    for name, (w, wx, ww, wwx, wwxx) in moments.items():
        mean = wx / w
        means[name] = mean, np.sqrt(max(wwxx - 2 * mean * wwx + mean**2 * ww, 0)) / w
    return means, codes


def mean_and_error(series, num_batches=100):
    batches = np.asarray(series, float)[: len(series) // num_batches * num_batches]
    batches = batches.reshape(num_batches, -1).mean(axis=1)
    return batches.mean(), batches.std(ddof=1) / np.sqrt(num_batches)


def z_scores(samples, exact):
    """How many standard errors each sampled mean is from the enumerated one."""
    means, codes = exact
    scores = {}
    sampled = features(samples, codes)
    for name, (expected, own_error) in means.items():
        series = sampled[name]
        mean, error = mean_and_error(series)
        if series.dtype == bool:  # A rare topology's own series understates its error.
            error = max(error, np.sqrt(expected * (1 - expected) / len(series)), 1 / len(series))
        scores[name] = (mean - expected) / np.hypot(error, own_error)
    return scores


def assert_agrees(samples, exact):
    assert not {name: z for name, z in z_scores(samples, exact).items() if not abs(z) < MAX_Z}


def flow_z_scores(series):
    """For a reversible chain, E[f(before) g(after)] is symmetric in f and g."""
    for f, g in itertools.combinations(series, 2):
        mean, error = mean_and_error(f[:-1] * 1.0 * g[1:] - g[:-1] * 1.0 * f[1:])
        yield mean / error if error else 0.0

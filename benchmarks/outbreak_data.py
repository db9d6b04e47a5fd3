"""Simulated data for the benchmarks of large trees. Sequences are drawn in NumPy."""

import numpy as np

import numpyro_phylo as phylo
from examples.dated.outbreaks import sampled_tree
from numpyro_phylo.trees.clades import walk_down

FREQS = np.array([0.3, 0.2, 0.2, 0.3])


def evolved(rng, tree, num_sites, clock_rate=1.0, kappa=4.0, shape=None):
    """Under HKY, by uniformisation: only the sites where something may happen are visited."""
    matrix = np.asarray(phylo.HKY(kappa, FREQS).rate_matrix())
    speed = -matrix.diagonal().min()
    thresholds = (np.eye(4) + matrix / speed).cumsum(axis=1)[:, :-1]
    rates = np.ones(num_sites) if shape is None else rng.gamma(shape, 1 / shape, num_sites)
    parent, lengths, ends = np.asarray(tree.parent), np.asarray(tree.branch_lengths), rates.cumsum()
    states = np.empty((len(parent), num_sites), np.uint8)
    states[-1] = rng.choice(4, num_sites, p=FREQS)
    for node in walk_down(parent.tolist())[1][1:]:
        states[node] = states[parent[node]]
        count = rng.poisson(speed * clock_rate * lengths[node] * ends[-1])
        for site in np.searchsorted(ends, rng.uniform(0, ends[-1], count)):
            states[node, site] = (thresholds[states[node, site]] < rng.uniform()).sum()
    return phylo.Alignment(tree.taxa, states[: len(tree.taxa)].T)


def radiation(rng, num_taxa, height=0.25):
    """A Yule tree with rates that vary by branch, as an unrooted tree in substitutions."""
    size, times = 2 * num_taxa - 1, rng.exponential(1 / np.arange(num_taxa, 1, -1)).cumsum()
    parent, lineages = np.full(size, -1, np.int32), list(range(num_taxa))
    for node in range(num_taxa, size):
        pair = [lineages.pop(rng.integers(len(lineages))) for _ in range(2)]
        parent[pair], lineages = node, [*lineages, node]
    heights = np.r_[np.zeros(num_taxa), height * times / times[-1]]
    lengths = (heights[parent] - heights)[:-1] * rng.lognormal(-0.18, 0.6, size - 1)
    return phylo.unrooted(phylo.Tree(parent, lengths, [f"t{i}" for i in range(num_taxa)]))


def epidemic(rng, number_at, rate, span, num_samples):
    """A birth-death process, one generation at a time: a sample's tree, dates and share of cases.

    An outbreak is redrawn unless it has from 5 to 50 infections for each sample.

    :param number_at: R, as a function of the time since the first infection.
    """
    most = number_at(np.linspace(0, span, 1000)).max()
    while True:
        starts, sources, ends, first = np.zeros(1), np.full(1, -1), np.zeros(0), 0
        while first < len(starts) < 50 * num_samples:
            ends = np.append(ends, starts[first:] + rng.exponential(1 / rate, len(starts) - first))
            counts = rng.poisson(most * rate * (ends - starts)[first:])
            hosts, first = np.repeat(np.arange(first, len(starts)), counts), len(starts)
            times = rng.uniform(starts[hosts], ends[hosts])
            is_kept = (times < span) & (rng.uniform(0, most, len(times)) < number_at(times))
            starts, sources = np.append(starts, times[is_kept]), np.append(sources, hosts[is_kept])
        if first == len(starts) and (ends < span).sum() > 5 * num_samples:
            break
    sampled = rng.choice(np.flatnonzero(ends < span), num_samples, replace=False)
    tips = phylo.TipDates([f"t{i}" for i in range(num_samples)], ends[sampled])
    share = num_samples / (ends < span).sum()
    return sampled_tree(tips, sampled, sources, tips.present - starts), tips, share

"""Simulated outbreaks and posteriors, and comparisons between samples of dated trees."""

import numpy as np
from scipy import stats

import numpyro_phylo as phylo


def summaries(trees):
    """Heights and shapes, for trees whose first two taxa are a cherry now and then."""
    num_taxa, parent = len(trees.taxa), np.asarray(trees.parent)
    inner = np.sort(trees.heights[:, num_taxa:], axis=1)
    first_meeting = np.asarray(trees.mrca_height(trees.taxa[:2]))
    tip_lengths = np.asarray(trees.branch_lengths)[:, :num_taxa]
    cherries = (parent[:, :num_taxa, None] == parent[:, None, :num_taxa]).sum(axis=(1, 2))
    return np.c_[inner, first_meeting, tip_lengths, cherries]


def assert_same_distribution(first, second):
    p_values = stats.ks_2samp(summaries(first), summaries(second), method="asymp").pvalue
    assert p_values.min() > 1e-3 / len(p_values)


def wobbling_trees(rng, num_trees, num_taxa, noise=0.3):
    """Like a posterior: tips keep their places in a row, and the heights between them vary."""
    usual = np.random.default_rng(0).permutation(1 / np.arange(1, num_taxa))
    gaps = usual * rng.lognormal(0, noise, (num_trees, num_taxa - 1))
    parent, rows = np.full((num_trees, 2 * num_taxa - 1), -1, np.int32), np.arange(num_trees)
    # For each end of a run of joined tips: the run's other end, and its top node.
    other_end, top = np.tile(np.arange(num_taxa), (2, num_trees, 1))
    for node, left in enumerate(gaps.argsort(axis=1).T, num_taxa):
        parent[rows, top[rows, left]] = parent[rows, top[rows, left + 1]] = node
        first, last = other_end[rows, left], other_end[rows, left + 1]
        other_end[rows, first], other_end[rows, last] = last, first
        top[rows, first] = top[rows, last] = node
    heights = np.pad(np.sort(gaps), ((0, 0), (num_taxa, 0)))
    return phylo.TimeTree(parent, heights, [f"t{i}" for i in range(num_taxa)])


def outbreak(rng, rates_at, origin, rho, fastest):
    """The heights of the samples of one birth-death process, by thinning."""
    height, alive, samples = origin, 1, []
    while alive and (height := height - rng.exponential(1 / (alive * fastest))) > 0:
        event = np.searchsorted(np.cumsum(rates_at(height)), rng.random() * fastest)
        alive += (1, -1, -1, 0)[event]
        samples += [height] * int(event == 2)
    return samples + [0.0] * rng.binomial(alive, rho)

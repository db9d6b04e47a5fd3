"""Simulated outbreaks, and comparisons between samples of dated trees."""

import numpy as np
from scipy import stats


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


def outbreak(rng, rates_at, origin, rho, fastest):
    """The heights of the samples of one birth-death process, by thinning."""
    height, alive, samples = origin, 1, []
    while alive and (height := height - rng.exponential(1 / (alive * fastest))) > 0:
        event = np.searchsorted(np.cumsum(rates_at(height)), rng.random() * fastest)
        alive += (1, -1, -1, 0)[event]
        samples += [height] * int(event == 2)
    return samples + [0.0] * rng.binomial(alive, rho)

"""VBSKY's density against the distributions that it stands for, and a small fit."""

import jax
import numpy as np
import numpyro
import pytest
from jax import random
from numpy.testing import assert_allclose
from numpyro.infer import SVI, Trace_ELBO
from numpyro.infer.util import log_density

import numpyro_phylo as phylo
from benchmarks.outbreak_data import epidemic, evolved
from numpyro_phylo.target.heights import HeightCoordinates
from numpyro_phylo.vi.vbsky import HEIGHTS


@pytest.fixture(scope="module")
def outbreak():
    rng = np.random.default_rng(0)
    tree, tips, _ = epidemic(rng, lambda times: np.where(times < 0.9, 1.8, 0.7), 10.0, 1.4, 301)
    alignment = evolved(rng, tree, 2000, 0.01)
    return phylo.VBSKY(alignment, tips, 10.0, change_times=[0.5], subsample_size=150)


def test_the_density_is_that_of_a_skyline_and_an_alignment_for_each_subsample(outbreak):
    found, numbers, origin = outbreak.subsamples, np.array([0.8, 1.5]), 1.2 * outbreak.likely_origin
    assert len({name for each in found.alignments for name in each.taxa}) == 3 * found.size == 300
    tips, process = outbreak.dates, (phylo.JC69(), phylo.GammaRates(0.5, 2))

    def model():
        outbreak.observe(numbers, 0.3, origin, process[0], 0.01, process[1])

    def of_last_subsample(shifts):
        own, parent = found.alignments[-1], found.parents[-1]
        dates = phylo.TipDates(own.taxa, tips.select_taxa(own.taxa).latest, present=tips.present)
        prior = phylo.BirthDeathSkyline(dates, numbers, 10.0, 0.3 * 100 / 301, origin, [0.5])
        x = outbreak.centres[-1] + shifts[-1]
        heights, log_jacobian = HeightCoordinates(prior, parent).heights(x)
        tree = phylo.TimeTree(parent, heights, own.taxa, tips.present)
        sites = phylo.PhyloCTMC(tree, process[0], own.num_sites, process[1], 0.01)
        return prior.log_prob(tree) + log_jacobian + sites.log_prob(own).sum()

    def change(function):
        """Only the last subsample moves."""
        both, start = jax.jit(jax.value_and_grad(function)), np.zeros((3, 99))
        value, slopes = both(start + np.random.default_rng(1).normal(0, 0.3, 99) * np.c_[[0, 0, 1]])
        return np.append(value - both(start)[0], slopes[-1])

    ours = change(lambda shifts: log_density(model, (), {}, {HEIGHTS: shifts})[0])
    assert_allclose(ours, change(of_last_subsample), rtol=1e-6, atol=1e-8)


@pytest.mark.slow
def test_a_fall_in_r_is_found(outbreak):
    guide = outbreak.guide()
    svi = SVI(outbreak, guide, numpyro.optim.Adam(0.02), Trace_ELBO())
    params = svi.run(random.key(0), 1000, progress_bar=False).params
    draws = guide.sample_posterior(random.key(1), params, sample_shape=(100,))
    assert_allclose(draws["R"].mean(axis=0), [0.7, 1.8], atol=0.2)
    assert_allclose(draws["clock_rate"].mean(), 0.01, rtol=0.15)


def test_dates_that_say_nothing_are_refused(outbreak):
    alignment = outbreak.subsamples.alignments[0]
    with pytest.raises(phylo.InputError, match="dates that differ"):
        phylo.VBSKY(alignment, phylo.TipDates(alignment.taxa, np.zeros(100)), 10.0)
    shuffled = dict(zip(alignment.taxa, np.random.default_rng(0).uniform(size=100), strict=True))
    with pytest.raises(phylo.InputError, match="do not clearly grow"):
        phylo.VBSKY(alignment, shuffled, 10.0, subsample_size=20)


def test_dates_are_not_taken_for_heights(outbreak):
    alignment = outbreak.subsamples.alignments[0]
    dates = phylo.TipDates(alignment.taxa, 2020 + np.arange(100) / 100)
    with pytest.raises(ValueError, match="change_times is measured back"):
        phylo.VBSKY(alignment, dates, 10.0, change_times=[2020.5])


@pytest.mark.parametrize(
    ("values", "message"),
    [((1, 1.5, 2), "at most one"), ((1, 0.1, 0.5), "origin"), (([1] * 3, 0.1, 2), "each epoch")],
)
def test_refusals(outbreak, values, message):
    with pytest.raises(ValueError, match=message):
        outbreak.observe(*values, phylo.JC69(), 0.01)

"""New taxa go where they belong, old trees are kept, and the run that follows is exact."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from jax import random
from numpy.testing import assert_allclose

import numpyro_phylo as phylo
from tests import reference
from tests.mcmc import small_models
from tests.mcmc.enumeration import assert_agrees, enumerated_means

TIPS = phylo.TipDates(reference.names(14), np.linspace(2001, 2000, 14))
OLD = [TIPS.taxa[i] for i in (9, 2, 3, 4, 11, 6, 7, 8, 13, 10)]  # Not the first, nor the latest.


def pruned(tree):
    kept = phylo.to_dendropy(tree).extract_tree_with_taxa_labels(OLD)
    return phylo.from_dendropy(kept).with_taxa(OLD)


@pytest.mark.parametrize("is_dated", [False, True])
def test_new_taxa_are_placed_on_the_old_trees(is_dated):
    prior, rate = phylo.UniformTree(TIPS.taxa, dist.Gamma(5.0, 50.0)), 0.2
    if is_dated:
        prior, rate = phylo.Coalescent(TIPS, 1.0), 0.05
    truth = prior.sample(random.key(3))
    sites = phylo.PhyloCTMC(truth, phylo.JC69(), 20_000, clock_rate=rate)
    alignment, old = phylo.Alignment(TIPS.taxa, sites.sample(random.key(1))), pruned(truth)
    old = phylo.dated(old, TIPS.select_taxa(OLD)) if is_dated else phylo.unrooted(old)

    def model():
        tree = numpyro.sample("tree", prior)
        numpyro.sample("by_branch", dist.Normal().expand([tree.num_branches]))
        small_models.observe(tree, phylo.JC69(), alignment, clock_rate=rate)

    earlier = {"tree": old.with_batch_shape(1, 1), "by_branch": old.branch_lengths[None, None]}
    draws = phylo.carried_on(random.key(0), earlier, model).draws
    assert not phylo.robinson_foulds(draws["tree"], truth).any()
    assert np.isfinite(prior.log_prob(draws["tree"])).all()
    assert_allclose(phylo.path_lengths(pruned(draws["tree"][0])), phylo.path_lengths(old))
    tips = [TIPS.taxa.index(name) for name in OLD]
    assert_allclose(draws["by_branch"][0, tips], old.branch_lengths[:10])
    assert phylo.changed_splits(old, draws["tree"], min_change=0.01).empty


@pytest.mark.slow
def test_the_run_has_the_larger_posterior():
    old = phylo.UniformTree(list("dbca")).sample(random.key(0), (20,))
    model = lambda: small_models.with_data(5)  # noqa: E731
    run = phylo.add_taxa(random.key(1), old, model, targets=phylo.Targets(ess=2000))
    exact = enumerated_means(model, tuple("abcde"), 4000)
    assert_agrees({"tree": phylo.stack_trees(run.trees)}, exact)
    table = phylo.changed_splits(old, run, min_change=0.0)
    assert_allclose([len(table), table["before"].sum(), table["after"].sum()], [3, 1, 1])


def test_a_lost_taxon_is_refused():
    old = phylo.UniformTree(list("abcx")).sample(random.key(0), (2,))
    with pytest.raises(phylo.InputError, match="'x'"):
        phylo.add_taxa(random.key(1), old, lambda: small_models.with_data(5))


def test_trees_on_another_calendar_are_refused():
    old = phylo.Coalescent(OLD, 1.0).sample(random.key(0), (2,))
    with pytest.raises(phylo.InputError, match="date"):
        phylo.carried_on(
            random.key(1), old, lambda: numpyro.sample("tree", phylo.Coalescent(TIPS, 1.0))
        )

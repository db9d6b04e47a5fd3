from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from jax import random
from numpyro.infer import MCMC

import numpyro_phylo as phylo
from numpyro_phylo.mcmc.path_hmc import PathProposal, interchanged, refracted
from numpyro_phylo.mcmc.start import Wishes, find_start
from numpyro_phylo.mcmc.tree_update import Surrogate
from numpyro_phylo.target.model import Model
from tests import reference
from tests.mcmc import small_models
from tests.mcmc.enumeration import (
    MAX_Z,
    assert_agrees,
    enumerated_means,
    mean_and_error,
    topology_codes,
)


def sample(model, move):
    """NUTS all but stands still, so that it cannot hide a fault in the lengths."""
    kernel = phylo.TreeNUTS(model, [move], step_size=1e-6, adapt_step_size=False, max_tree_depth=1)
    mcmc = MCMC(kernel, num_warmup=300, num_samples=12_000, progress_bar=False)
    mcmc.run(random.key(0))
    return mcmc


def test_the_boundary_rule():
    np.testing.assert_allclose(refracted(1.0, 0.32), (True, 0.6))
    np.testing.assert_allclose(refracted(1.0, 0.6), (False, 1.0))


@pytest.mark.parametrize("node", [5, 6])
def test_an_interchange_reaches_both_neighbours_and_keeps_every_other_branch(node):
    tree = reference.tree_of([7, 7, 6, 5, 5, 6, 7, -1], 5)
    parents = [interchanged(jnp.asarray(tree.parent), jnp.array(node), x) for x in (False, True)]
    trees = [tree, *(phylo.Tree(np.array(x), tree.branch_lengths, tree.taxa) for x in parents)]
    assert len({*topology_codes(phylo.stack_trees(trees))}) == 3
    assert all(
        len(reference.splits(tree).items() - reference.splits(x).items()) == 1 for x in trees[1:]
    )


def test_the_prior():
    model = partial(small_models.no_data_from_zero, 5)
    mcmc = sample(model, phylo.PathHMC(20))
    assert_agrees(mcmc.get_samples(), enumerated_means(model, small_models.data(5).taxa, 10_000))
    assert phylo.move_summary(mcmc).accepted["tree", "path"] == pytest.approx(0.6, abs=0.15)


def test_a_quartet_whose_posterior_has_a_closed_form():
    columns = "AAAA", "CCCC", "GGGG", "TTTT", "AACC", "GGTT", "ACAC", "AAAG"
    rows = map("".join, zip(*columns, strict=True))
    alignment = phylo.Alignment.from_sequences(dict(zip("abcd", rows, strict=True)))

    def model():
        tree = small_models.sample_tree(4, dist.Exponential(10.0))
        small_models.observe(tree, phylo.JC69(), alignment)

    # Wide smoothing makes the jumps in energy large.
    trees = sample(model, phylo.PathHMC(20, step_size=0.03, repeats=2)).get_samples()["tree"]
    series = [*(trees.has_clade(["a", other]) for other in "bcd"), trees.branch_lengths[:, 4]]
    for values, exact in zip(series, [0.924407, 0.065871, 0.009722, 0.175342], strict=True):
        mean, error = mean_and_error(values)
        assert abs(mean - exact) < MAX_Z * error < 0.03


@pytest.mark.parametrize("name", ["scaled_and_masked_partitions", "variable_sites_only"])
def test_paths_follow_the_gradient_of_the_model(name):
    """The chain would be exact with any other, but would hardly move."""
    model = Model(partial(getattr(small_models, name), 5), (), {})

    @jax.jit
    def gradients(key):
        point, _, values, *_ = find_start(key, model, Wishes(None, None, {}, {}))
        tree = values["tree"]
        surrogate = Surrogate(model, "tree", point, tree)
        path, site = PathProposal(surrogate, phylo.PathHMC(smoothing=0), tree, 1.0), surrogate.site
        exact = jax.grad(
            lambda x: -site.log_density(site.moved(point, reference.with_lengths(tree, x)))
        )
        return jax.grad(path._energy, 1)(tree.parent, tree.branch_lengths), exact(
            tree.branch_lengths
        )

    np.testing.assert_allclose(*gradients(random.key(0)), atol=0.5)  # The prior is a table.


def test_refusals():
    with pytest.raises(Exception, match="no density there"):
        kernel = phylo.TreeNUTS(partial(small_models.sample_tree, 4), [phylo.PathHMC()])
        mcmc = MCMC(kernel, num_warmup=0, num_samples=2, progress_bar=False)
        mcmc.run(random.key(0))
        jax.block_until_ready(mcmc.get_samples())
    with pytest.raises(ValueError, match="smoothing"):
        phylo.PathHMC(smoothing=-1)
    with pytest.raises(ValueError, match="unrooted"):
        phylo.PathHMC().dated_steps()

"""TreeNUTS against enumeration. validation/exact_posteriors.py has longer runs, and more."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import random
from numpyro.infer import MCMC, DiscreteGibbs, Gibbs

import numpyro_phylo as phylo
from examples import custom_move, two_sequences
from numpyro_phylo.mcmc.coupling import with_values_from
from numpyro_phylo.target.model import Model
from tests.mcmc import small_models
from tests.mcmc.enumeration import MAX_Z, assert_agrees, enumerated_means, mean_and_error


def check(name, num_taxa, make_kernel=phylo.TreeNUTS, extra_fields=(), num_warmup=500):
    model = partial(getattr(small_models, name), num_taxa)
    mcmc = MCMC(make_kernel(model), num_warmup=num_warmup, num_samples=12_000, progress_bar=False)
    mcmc.run(random.key(0), extra_fields=extra_fields)
    per_topology = 2_000 if num_taxa == 6 else 10_000
    exact = enumerated_means(model, small_models.data(num_taxa).taxa, per_topology)
    assert_agrees(mcmc.get_samples(), exact)
    return mcmc


@pytest.mark.parametrize(
    ("name", "num_taxa"),
    [
        pytest.param("no_data", 5, marks=pytest.mark.slow),
        ("with_data", 2),
        ("with_data", 3),
        pytest.param("with_data", 6, marks=pytest.mark.slow),
        pytest.param("clade_factor", 5, marks=pytest.mark.slow),
        ("parameter_depends_on_tree", 5),
        ("bounded_lengths", 4),
        pytest.param("scaled_and_masked_partitions", 5, marks=pytest.mark.slow),
        ("variable_sites_only", 5),
        ("discrete_site", 4),
        pytest.param("two_trees", 5, marks=pytest.mark.slow),
    ],
)
def test_default_moves(name, num_taxa):
    fields = check(name, num_taxa, extra_fields=["block_accept_prob"]).get_extra_fields()
    accepted = fields["block_accept_prob"]
    surrogate_is_whole = name not in ("clade_factor", "parameter_depends_on_tree", "two_trees")
    assert (accepted.mean() > 0.99) == surrogate_is_whole


@pytest.mark.parametrize(
    "move",
    [phylo.Walker(lengths=False), pytest.param(phylo.Regraft(0.5), marks=pytest.mark.slow)],
    ids=repr,
)
def test_one_move_under_a_user_factor(move):
    check("clade_factor", 5, partial(phylo.TreeNUTS, moves=[move], num_moves=6))


@pytest.mark.parametrize("num_warmup", [0, pytest.param(6, marks=pytest.mark.slow)])
def test_a_short_warm_up_leaves_a_poor_guide_but_a_valid_chain(num_warmup):
    check("with_data", 5, partial(phylo.TreeNUTS, step_size=0.3), num_warmup=num_warmup)


@pytest.mark.parametrize(
    ("name", "num_taxa"),
    [
        ("clade_factor", 5),
        pytest.param("discrete_site", 4, marks=pytest.mark.slow),
        pytest.param("latent_scale", 4, marks=pytest.mark.slow),
    ],
)
def test_coupling(name, num_taxa):
    mcmc = check(name, num_taxa, partial(phylo.TreeNUTS, num_temperatures=3))
    swaps = phylo.move_summary(mcmc).loc["swap"]
    assert list(swaps.proposals) == [6025, 6025]  # The pairs take turns.
    assert swaps.accepted.between(0.25, 0.99).all()
    assert mcmc.last_state.coupling.heated.context.power[0] < 0.5  # It has adapted.

    # A swap exchanges whole values, though each rung has coordinates of its own.
    rungs, model = mcmc.last_state.coupling.heated, Model(mcmc.sampler.model, (), {})
    distinct = {name: jnp.array([1, 3]) for name in rungs.context.discrete}
    rungs = rungs._replace(context=rungs.context._replace(discrete=distinct))
    values = jax.jit(jax.vmap(lambda rung: model.constrain(rung.hmc.z, rung.context)))
    before, after = values(rungs), values(with_values_from(rungs, jnp.array([1, 0])))
    jax.tree.map(lambda old, new: np.testing.assert_allclose(old[::-1], new), before, after)


def test_moves_in_plain_jax_alone():
    def stretch(rng_key, tree):
        factor = jnp.exp(0.5 * random.normal(rng_key))
        stretched = phylo.Tree(tree.parent, factor * tree.branch_lengths, tree.taxa)
        return stretched, tree.num_branches * jnp.log(factor)

    moves = [phylo.CustomMove(custom_move.swap_taxa, 4), phylo.CustomMove(stretch)]
    table = phylo.move_summary(check("clade_factor", 5, partial(phylo.TreeNUTS, moves=moves)))
    assert table.proposals.to_dict() == {("tree", "swap_taxa"): 48_200, ("tree", "stretch"): 12_050}
    assert table.accepted.between(0.1, 0.9).all()


def test_one_block_when_a_parameter_depends_on_the_tree():
    """Many blocks would mix so well that a surrogate traced at the current tree did no harm."""
    check("parameter_depends_on_tree", 4, partial(phylo.TreeNUTS, num_moves=10))


def test_as_a_block_of_gibbs():
    def kernel(model):
        return Gibbs([(DiscreteGibbs(model), ["switch"]), (phylo.TreeNUTS(model), None)])

    check("switched_bound", 4, kernel)


def test_the_distance_between_two_sequences_matches_quadrature():
    distances, levels = two_sequences.sampled_distances(), two_sequences.LEVELS
    for level, quantile in zip(levels, two_sequences.exact_quantiles(levels), strict=True):
        mean, error = mean_and_error(distances < quantile)
        assert abs(mean - level) < MAX_Z * error < 0.02

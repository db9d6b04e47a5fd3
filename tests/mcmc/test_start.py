"""Where chains start, and what is said when they cannot."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from jax import random
from numpyro.infer import init_to_value

import numpyro_phylo as phylo
from tests.mcmc import small_models
from tests.mcmc.small_models import observe, sample_tree


def start(model, key=0, init_params=None, **options):
    kernel = phylo.TreeNUTS(model, **options)
    rng_key = random.key(key) if isinstance(key, int) else key
    state = kernel.init(rng_key, 10, init_params, (), {})
    return {name.removeprefix("_tree:"): value for name, value in state.z.items()}


def test_parsimony_starts_are_near_the_truth_and_differ():
    taxa = [f"t{i}" for i in range(40)]
    truth = phylo.UniformTree(taxa, dist.Exponential(50.0)).sample(random.key(0))
    alignment = phylo.Alignment(
        taxa, phylo.PhyloCTMC(truth, phylo.JC69(), 400).sample(random.key(1))
    )

    def model():
        observe(numpyro.sample("tree", phylo.UniformTree(taxa)), phylo.JC69(), alignment)

    trees = start(model, random.split(random.key(2), 4))["tree"]
    splits = [frozenset(phylo.split_frequencies(tree)) for tree in trees]
    assert len(set(splits)) == 4
    assert min(len(found & set(phylo.split_frequencies(truth))) for found in splits) >= 25
    np.testing.assert_allclose(trees.total_length, truth.total_length, rtol=0.2)


@pytest.mark.parametrize(
    "newick", ["((f:0,(e:0.2,a:0):0.3):0.1,(d:0.1,c:-0.1,b:0.4):0.2);", "(((a,e),f),b,c,d);"]
)
def test_the_users_tree_may_be_rooted_or_unresolved(newick):
    tree = start(partial(small_models.with_data, 6), init_tree=phylo.parse_newick(newick))["tree"]
    assert tree.taxa == tuple("abcdef")
    assert tree.num_branches == 9
    assert tree.has_clade(["a", "e"])
    assert tree.has_clade(["b", "c", "d"])
    assert (tree.branch_lengths > 0).all()
    assert ":" not in newick or tree.branch_lengths[1] == pytest.approx(0.4)


def test_other_sites_start_where_asked():
    model = partial(small_models.discrete_site, 4)
    values = start(
        model, init_params={"speed": 2}, init_strategy=init_to_value(values={"kappa": 7.0})
    )
    assert (values["speed"], values["kappa"]) == (2, pytest.approx(7.0))


def test_arguments_changed_in_place_are_read_again():
    kernel, data = phylo.TreeNUTS(lambda data: sample_tree(len(data["now"].taxa))), {}
    for num_taxa in 2, 3:
        data["now"] = small_models.data(num_taxa)
        state = kernel.init(random.key(0), 0, None, (data,), {})
        assert len(state.z["_tree:tree"].taxa) == num_taxa


def forbidden():
    tree = sample_tree(5)
    numpyro.factor("constraint", jnp.where(tree.total_length > 100, 0.0, -jnp.inf))


def test_a_start_of_zero_probability_is_explained():
    with pytest.raises(RuntimeError, match=r"'constraint' has log probability -inf.*init_tree"):
        start(forbidden)
    with pytest.raises(Exception, match="'constraint' has log probability -inf"):
        jax.block_until_ready(jax.vmap(partial(start, forbidden))(random.split(random.key(0))))


def not_reversible():
    rates = numpyro.sample("rates", dist.Exponential(jnp.ones((4, 4))))
    observe(sample_tree(4), phylo.RateMatrix(rates))


def rate_per_branch():
    observe(sample_tree(4), clock_rate=np.arange(1.0, 6.0))


def trees_in_a_plate():
    with numpyro.plate("genes", 2):
        sample_tree(4)


def subsampled():
    with numpyro.plate("rows", 10, subsample_size=3):
        numpyro.sample("x", dist.Normal(), obs=np.zeros(3))


def unbounded_count():
    numpyro.sample("count", dist.Poisson(3.0))
    sample_tree(4)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (not_reversible, "not reversible"),
        (rate_per_branch, "clock_rate for each branch"),
        (trees_in_a_plate, "batch of trees"),
        (subsampled, "'rows'] are subsampled"),
        (unbounded_count, "'count' is latent and discrete"),
    ],
)
def test_models_that_cannot_be_sampled_exactly_are_refused(model, message):
    with pytest.raises(ValueError, match=message):
        start(model)


def test_a_start_on_other_taxa_is_refused():
    with pytest.raises(phylo.InputError, match="near match: 'D'"):
        start(partial(sample_tree, 4), init_tree=phylo.parse_newick("(a,b,(c,D));"))

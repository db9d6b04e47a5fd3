"""The distributions and the tree value under NumPyro's handlers and utilities."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from jax import random
from numpy.testing import assert_allclose
from numpyro import handlers
from numpyro.infer import SVI, Predictive, Trace_ELBO, log_likelihood
from numpyro.infer.autoguide import AutoLaplaceApproximation
from numpyro.infer.util import initialize_model, log_density
from scipy import optimize

import numpyro_phylo as phylo
from tests import reference
from tests.reference import FREQS, sum_over_ancestors, with_lengths

TREE, HKY = reference.quartet(), phylo.HKY(3.0, FREQS)
ALIGNMENT = reference.random_alignment(TREE.taxa, 21)
WEIGHTS = np.random.default_rng(0).uniform(0.1, 2, 21)
MASK = WEIGHTS > 0.8


@pytest.mark.parametrize(
    ("handler", "num_sites", "weights"),
    [
        (lambda: handlers.mask(mask=MASK), 21, MASK),
        (lambda: handlers.mask(mask=np.arange(21) > 0), 21, np.arange(21) > 0),
        (lambda: handlers.scale(scale=0.3), 21, 0.3),
        (lambda: handlers.scale(scale=WEIGHTS), 21, WEIGHTS),
        (lambda: numpyro.plate("sites", 21), 21, 1),
        (lambda: numpyro.plate("sites", 21), 1, 1),
        (lambda: numpyro.plate("copies", 3, dim=-2), 21, 3),
    ],
    ids=["mask", "mask the first", "scale", "scales", "plate", "expanded", "outer plate"],
)
def test_handlers_weigh_the_sites(handler, num_sites, weights):
    def model(lengths):
        with handler():
            sites = phylo.PhyloCTMC(with_lengths(TREE, lengths), HKY, num_sites)
            numpyro.sample("alignment", sites, obs=ALIGNMENT)

    def exact(lengths):
        return (weights * sum_over_ancestors(with_lengths(TREE, lengths), ALIGNMENT, HKY)).sum()

    both = jax.jit(jax.value_and_grad(lambda x: log_density(model, (x,), {}, {})[0]))
    value, gradient = both(TREE.branch_lengths)
    assert_allclose(value, exact(TREE.branch_lengths))
    assert_allclose(gradient, reference.finite_differences(exact, TREE.branch_lengths), rtol=1e-6)


def test_trees_and_traits_can_be_masked():
    prior = phylo.Coalescent(TREE.taxa, 1.0)
    tree, traits = prior.sample(random.key(0)), phylo.Traits(TREE.taxa[::-1], np.arange(4.0))
    for fn, value in (prior, tree), (phylo.BrownianTraits(tree, np.zeros(1), np.eye(1)), traits):
        masked = jax.jit(lambda mask, value, fn=fn: fn.mask(mask).log_prob(value))
        assert_allclose(masked(np.array([True, False]), value), [fn.log_prob(value), 0])


def test_a_mask_on_the_distribution_and_a_subsample():
    sites, each = phylo.PhyloCTMC(TREE, HKY, 21), sum_over_ancestors(TREE, ALIGNMENT, HKY)
    assert_allclose(sites.mask(MASK).log_prob(ALIGNMENT), MASK * each)

    def model():
        with numpyro.plate("sites", 21, subsample_size=3):
            codes = numpyro.subsample(jax.numpy.asarray(np.asarray(ALIGNMENT)), event_dim=1)
            numpyro.sample("alignment", phylo.PhyloCTMC(TREE, HKY, 3), obs=codes)

    chosen = np.array([7, 2, 11])
    found = jax.jit(lambda chosen: log_density(model, (), {}, {"sites": chosen})[0])(chosen)
    assert_allclose(found, 7 * each[chosen].sum())


def test_partitions_in_a_plate():
    alignments = [reference.random_alignment(TREE.taxa, 21, seed=seed) for seed in range(3)]

    def model():
        with numpyro.plate("genes", 3, dim=-2):
            kappa = numpyro.sample("kappa", dist.LogNormal().mask(False))
            freqs = numpyro.sample("freqs", dist.Dirichlet(np.ones(4)).mask(False))
            shape = numpyro.sample("shape", dist.Exponential().mask(False))
            rate = numpyro.sample("rate", dist.Exponential().mask(False))
            sites = phylo.PhyloCTMC(
                TREE, phylo.HKY(kappa, freqs), 21, phylo.GammaRates(shape), rate
            )
            numpyro.sample("alignment", sites, obs=np.stack(alignments))

    def total(values):
        return log_density(model, (), {}, values)[0]

    drawn = handlers.trace(handlers.seed(model, 0)).get_trace()
    values = {name: drawn[name]["value"] for name in ("kappa", "freqs", "shape", "rate")}
    expected = 0.0
    for alignment, kappa, freqs, shape, rate in zip(alignments, *values.values(), strict=True):
        tree, rates = with_lengths(TREE, TREE.branch_lengths * rate), phylo.GammaRates(shape[0])
        expected += sum_over_ancestors(tree, alignment, phylo.HKY(kappa[0], freqs[0]), rates).sum()
    assert_allclose(total(values), expected)
    reference.assert_gradient(total, values)


def test_a_tree_for_each_gene_in_a_plate():
    def model():
        with numpyro.plate("genes", 3, dim=-2):
            tree = numpyro.sample("tree", phylo.UniformTree(TREE.taxa))
            numpyro.sample("alignment", phylo.PhyloCTMC(tree, HKY, 21), obs=ALIGNMENT)

    trace = handlers.trace(handlers.seed(model, 0)).get_trace()
    trees = trace["tree"]["value"]
    expected = [sum_over_ancestors(trees[i, 0], ALIGNMENT, HKY) for i in range(3)]
    assert_allclose(trace["alignment"]["fn"].log_prob(ALIGNMENT), expected)


def model(alignment=None):
    tree = numpyro.sample("tree", phylo.UniformTree(TREE.taxa))
    kappa = numpyro.sample("kappa", dist.LogNormal(1.0, 1.0))
    numpyro.deterministic("length", tree.total_length)
    numpyro.deterministic("cherry", tree.has_clade(["t0", "t1"]))
    numpyro.sample("alignment", phylo.PhyloCTMC(tree, phylo.HKY(kappa, FREQS), 21), obs=alignment)


@pytest.fixture(scope="module")
def draws():
    return Predictive(model, num_samples=6)(random.key(0))


def test_the_prior_predictive(draws):
    trees = draws["tree"]
    assert isinstance(trees, phylo.Tree) and len(trees) == 6 and trees.taxa == TREE.taxa
    assert draws["alignment"].shape == (6, 21, 4)
    assert_allclose(draws["length"], [sum(reference.splits(tree).values()) for tree in trees])
    assert list(draws["cherry"]) == [frozenset(["t2", "t3"]) in reference.splits(t) for t in trees]


@pytest.mark.parametrize("parallel", [False, True])
def test_the_posterior_predictive_uses_the_given_trees(draws, parallel):
    lengths = draws["tree"].branch_lengths * (np.arange(6) % 2 * 100)[:, None]
    given = {"tree": with_lengths(draws["tree"], lengths), "kappa": draws["kappa"]}
    codes = Predictive(model, given, parallel=parallel)(random.key(1))["alignment"]
    assert list(np.ptp(codes, axis=2).any(axis=1)) == [False, True] * 3


@pytest.mark.parametrize("batch", [(6,), (2, 3)])
def test_log_likelihood(draws, batch):
    given = {name: draws[name] for name in ("tree", "kappa")}
    expected = [
        sum_over_ancestors(tree, ALIGNMENT, phylo.HKY(kappa, FREQS))
        for tree, kappa in zip(*given.values(), strict=True)
    ]
    given = jax.tree.map(lambda array: array.reshape(*batch, *array.shape[1:]), given)
    found = log_likelihood(model, given, ALIGNMENT, batch_ndims=len(batch))["alignment"]
    assert_allclose(found, np.reshape(expected, (*batch, 21)))


def test_stock_inference_on_a_free_tree_names_the_way_out():
    with pytest.raises(RuntimeError, match=r"TreeNUTS.*FixedTopology"):
        initialize_model(random.key(0), model, model_args=(ALIGNMENT,))


def test_the_laplace_approximation_on_a_fixed_topology():
    fixed = handlers.reparam(model, {"tree": phylo.FixedTopology(TREE)})
    guide = AutoLaplaceApproximation(fixed)
    svi = SVI(fixed, guide, numpyro.optim.SGD(0.0), Trace_ELBO())
    start = svi.get_params(svi.init(random.key(0), ALIGNMENT))["auto_loc"]
    potential = initialize_model(random.key(0), fixed, model_args=(ALIGNMENT,)).potential_fn
    both = jax.jit(
        jax.value_and_grad(lambda x: potential({"tree_branch_lengths": x[:5], "kappa": x[5]}))
    )
    mode = optimize.minimize(both, start, jac=True).x
    precision = reference.finite_differences(lambda x: both(x)[1], mode)
    posterior = jax.jit(guide.get_posterior)({"auto_loc": mode})
    assert_allclose(posterior.covariance_matrix, np.linalg.inv(precision), rtol=1e-5, atol=1e-8)

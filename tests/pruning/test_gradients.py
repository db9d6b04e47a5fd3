"""Derivatives of the likelihood in every parameter, in every mode and under JAX's transforms."""

import jax
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose

import numpyro_phylo as phylo
from numpyro_phylo.data.alphabet import default_alphabet
from numpyro_phylo.pruning import jax_backend
from tests import reference
from tests.reference import FREQS, RATES, assert_gradient, random_alignment, with_lengths

TREE = reference.tree_of([4, 4, 5, 6, 5, 6, -1], 4)
ALIGNMENT = random_alignment(TREE.taxa, 21)
WEIGHTS = np.random.default_rng(0).normal(size=21)
MATRIX = np.random.default_rng(0).lognormal(size=(4, 4))

MODELS = {
    "K80": (phylo.K80, 3.0),
    "HKY at kappa = 1": (phylo.HKY, 1.0, FREQS),
    "TN93": (phylo.TN93, 2.0, 5.0, FREQS),
    "F81, 3 states": (phylo.F81, np.array([0.2, 0.3, 0.5])),
    "GTR": (phylo.GTR, RATES, FREQS),
    "GTR at JC69": (phylo.GTR, np.ones(6), np.full(4, 0.25)),
    "LG": (phylo.LG, phylo.WAG().freqs),
    "GY94": (lambda k, w, f: phylo.GY94(k, w, phylo.codon_frequencies(f)), 2.0, 0.4, FREQS),
    "RateMatrix": (phylo.RateMatrix, MATRIX),
    "RateMatrix with a root": (lambda q, f: phylo.RateMatrix(q, f, False), MATRIX, FREQS),
}


@pytest.mark.parametrize("name", MODELS)
def test_substitution_parameters(name):
    make, *values = MODELS[name]
    alignment = random_alignment(TREE.taxa, 21, default_alphabet(make(*values).num_states))

    def total(parameters):
        lengths, *values = parameters
        sites = phylo.PhyloCTMC(with_lengths(TREE, lengths), make(*values), 21)
        return sites.log_prob(alignment).sum()

    assert_gradient(total, [TREE.branch_lengths, *values])


def gamma_and_invariant(shape, proportion):
    return {"site_rates": phylo.InvariantSites(proportion, phylo.GammaRates(shape))}


OPTIONS = {
    "+I+G": (gamma_and_invariant, 0.6, 0.3),
    "free rates": (lambda r, w: {"site_rates": phylo.FreeRates(r, w)}, RATES[:4], FREQS),
    "a clock for each branch": (lambda rates: {"clock_rate": rates}, RATES),
    "variable only": (lambda rate: {"clock_rate": rate, "variable_only": True}, 0.8),
    "constant counts": (lambda counts: {"constant_counts": counts}, 50 * FREQS),
    "the JAX back end": (lambda *x: gamma_and_invariant(*x) | {"backend": "jax"}, 0.6, 0.3),
}


@pytest.mark.parametrize("name", OPTIONS)
def test_other_parameters_with_unequal_weights_on_the_sites(name):
    make, *values = OPTIONS[name]
    kept = ALIGNMENT.is_variable() | (name != "variable only")
    alignment = ALIGNMENT.select_sites(kept)

    def total(parameters):
        lengths, freqs, *values = parameters
        tree, model = with_lengths(TREE, lengths), phylo.HKY(2.0, freqs)
        sites = phylo.PhyloCTMC(tree, model, alignment.num_sites, **make(*values))
        return sites.log_prob(alignment) @ WEIGHTS[kept]

    assert_gradient(total, [TREE.branch_lengths, FREQS, *values])


def each_site(x):
    tree, model = with_lengths(TREE, x[:6]), phylo.GTR(x[6:12], x[12:16])
    sites = phylo.PhyloCTMC(tree, model, 21, **gamma_and_invariant(*x[16:]))
    return sites.log_prob(ALIGNMENT)


def total(x):
    return each_site(x).sum()


POINT = np.r_[TREE.branch_lengths, RATES, FREQS, 0.6, 0.3]
REPEATED_EIGENVALUES = np.r_[TREE.branch_lengths, np.ones(6), np.full(4, 0.25), 0.6, 0.3]
POINTS = np.stack([POINT, REPEATED_EIGENVALUES])


@pytest.fixture(scope="module")
def jacobians():
    function = jax.jit(each_site)
    return np.stack([reference.finite_differences(function, point) for point in POINTS])


@pytest.mark.parametrize("jacobian", [jax.jacfwd, jax.jacrev])
def test_the_jacobian_of_the_sites(jacobian, jacobians):
    function = jax.jit(jacobian(each_site))
    assert_allclose([function(point) for point in POINTS], jacobians, atol=1e-7)


def test_vmap_where_only_one_member_weighs_its_sites_equally(jacobians):
    weights = np.stack([np.full(21, -2.5), WEIGHTS])
    found = jax.jit(jax.vmap(jax.grad(lambda x, w: each_site(x) @ w)))(POINTS, weights)
    assert_allclose(found, np.einsum("ps,psx->px", weights, jacobians), atol=1e-6)


@pytest.mark.parametrize(
    "mapped",
    [
        lambda xs: jax.vmap(total, in_axes=1)(xs.T),
        lambda xs: lax.scan(lambda _, x: (None, total(x)), None, xs)[1],
    ],
    ids=["vmap", "scan"],
)
def test_the_gradient_of_a_loop(mapped, jacobians):
    found = jax.jit(jax.grad(lambda xs: mapped(xs).sum()))(POINTS)
    assert_allclose(found, jacobians.sum(axis=1), atol=1e-6)


def test_the_hessian():
    def squares(x):  # Unlike a sum's, its cotangent has a derivative too.
        return (each_site(x) ** 2).mean()

    gradient, hessian = jax.jit(jax.grad(squares)), jax.jit(jax.hessian(squares))
    for point in POINTS:
        expected = reference.finite_differences(gradient, point)
        assert_allclose(hessian(point), expected, rtol=1e-6, atol=1e-6)


def test_the_jax_back_end_carries_a_stack_and_not_the_whole_tree():
    """Or else its gradient would take time quadratic in the number of taxa."""
    tree = reference.random_tree(np.random.default_rng(0), 200)
    process, parent = phylo.PhyloCTMC(tree, phylo.JC69(), 21).evolution.process()
    data = parent, random_alignment(tree.taxa, 21).patterns
    equations = jax.make_jaxpr(jax_backend.site_log_likelihoods)(process, data).eqns
    loops = [each for each in equations if each.primitive.name == "scan"]
    shapes = [out.aval.shape for loop in loops for out in loop.outvars if out.aval.dtype == float]
    assert max(shape[0] for shape in shapes) < 12


@pytest.mark.parametrize("backend", ["compiled", "jax"])
def test_a_category_of_rate_zero_has_a_one_sided_derivative(backend):
    tree = reference.quartet()
    alignment = phylo.Alignment(tree.taxa, [[0, 0, 0, 1], [2, 2, 2, 2]])

    def value(rate):
        rates = phylo.FreeRates(rate * np.array([1, 0]) + np.array([0, 1]), [0.5, 0.5])
        return (
            phylo.PhyloCTMC(tree, phylo.JC69(), 2, rates, backend=backend).log_prob(alignment).sum()
        )

    assert_allclose(jax.jit(jax.grad(value))(0.0), (value(1e-7) - value(0.0)) / 1e-7, rtol=1e-5)

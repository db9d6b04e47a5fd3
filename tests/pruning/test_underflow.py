"""Trees so large that a site's likelihood is far below the least float."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import numpyro_phylo as phylo
from tests import reference
from tests.reference import BACKENDS, FREQS, RATES

NUM_TAXA = 10_000
TAXA = reference.names(NUM_TAXA)


def caterpillar():
    inner = np.arange(NUM_TAXA, 2 * NUM_TAXA - 1)
    return np.r_[NUM_TAXA, inner, inner[1:], -1]


def balanced():
    return np.append(NUM_TAXA + np.arange(2 * NUM_TAXA - 2) // 2, -1)


def hard_sites():
    """Sites on which rate categories, and states, drift thousands of powers of two apart."""
    rng, half = np.random.default_rng(0), NUM_TAXA // 2
    codes = rng.integers(4, size=(8, NUM_TAXA))
    codes[1] = 2
    codes[2, :half] = 0  # The slowest category leads in one half and loses in the other.
    codes[3, half:] = 0
    codes[4] = np.arange(NUM_TAXA) < half
    codes[5] = np.arange(NUM_TAXA) == NUM_TAXA - 1
    codes[6] = 4
    codes[7, :-100] = 3
    return phylo.Alignment(TAXA, codes)


ALIGNMENT = hard_sites()


def parts(parent, parameters):
    lengths, rates, freqs, shape, proportion = parameters
    site_rates = phylo.InvariantSites(proportion, phylo.GammaRates(shape, 2))
    return phylo.Tree(parent, lengths, TAXA), phylo.GTR(rates, freqs), site_rates


@jax.jit(static_argnums=2)
def each_site(parameters, parent, backend):
    tree, substitution, site_rates = parts(parent, parameters)
    return phylo.PhyloCTMC(tree, substitution, 8, site_rates, backend=backend).log_prob(ALIGNMENT)


gradient = jax.jit(jax.grad(lambda *args: each_site(*args).sum()), static_argnums=2)


@pytest.mark.parametrize("topology", [caterpillar, balanced])
@pytest.mark.parametrize("choices", [(0.01, 0.1, 0.5), (1e-12, 1e-5, 0.05)])
def test_ten_thousand_taxa(topology, choices):
    rng, parent = np.random.default_rng(1), topology().astype(np.int32)
    parameters = rng.choice(choices, len(parent) - 1), RATES, FREQS, np.array(0.3), np.array(0.2)
    tree, substitution, site_rates = parts(parent, parameters)
    expected = reference.prune_in_logs(tree, ALIGNMENT, substitution, site_rates)
    assert expected.min() < -10_000
    for backend in BACKENDS:
        assert_allclose(each_site(parameters, parent, backend), expected, rtol=1e-10, atol=1e-9)

    compiled, plain = (gradient(parameters, parent, backend) for backend in BACKENDS)
    for index, value in enumerate(parameters):
        assert np.isfinite(compiled[index]).all()
        assert_allclose(value * compiled[index], value * plain[index], rtol=1e-7, atol=1e-8)
        direction = value * rng.normal(size=value.shape)

        def along(step, index=index, value=value, direction=direction):
            moved = *parameters[:index], value + step[0] * direction, *parameters[index + 1 :]
            return each_site(moved, parent, "compiled").sum()

        slope = reference.finite_differences(along, [0.0], step=1e-4)
        assert_allclose((compiled[index] * direction).sum(), slope, rtol=1e-5, atol=1e-5)


def test_two_clades_that_are_each_about_to_be_rescaled():
    """In a polytomy of 20 states nearly every branch changes, as the kernel's bound assumes."""
    parent = np.int32([40] * 20 + [41] * 20 + [42, 42, -1])
    alignment = phylo.Alignment(TAXA[:40], [np.arange(40) % 20], phylo.PROTEIN)

    @jax.jit
    def value(tree):
        return phylo.PhyloCTMC(tree, phylo.Mk(20), 1).log_prob(alignment)

    for length in np.logspace(-20, -1, 39):
        tree = phylo.Tree(parent, np.r_[np.full(40, length), 0.1, 0.1], alignment.taxa)
        assert_allclose(value(tree), reference.prune_in_logs(tree, alignment, phylo.Mk(20)))


@pytest.mark.parametrize("backend", BACKENDS)
def test_large_polytomies_whose_majority_comes_last(backend):
    """Under one exponent for all states, the majority's would underflow before it could lead."""
    tree = phylo.Tree(np.int32([800] * 400 + [801] * 401 + [-1]), np.full(801, 0.001), TAXA[:800])
    tree.branch_lengths[399] = 0.0
    codes = np.zeros((4, 800), int)
    codes[0, :120], codes[1, ::3], codes[2, 400:590], codes[3, :399] = 1, 1, 2, 3
    alignment, rates = phylo.Alignment(tree.taxa, codes), phylo.GammaRates(1.0, 2)
    branches = np.array([0, 200, 500, 800])

    def each_site(log_factors):
        lengths = tree.branch_lengths * jax.numpy.exp(np.eye(801)[:, branches] @ log_factors)
        sites = phylo.PhyloCTMC(
            reference.with_lengths(tree, lengths), phylo.JC69(), 4, rates, backend=backend
        )
        return sites.log_prob(alignment)

    expected = reference.prune_in_logs(tree, alignment, phylo.JC69(), rates)
    assert_allclose(each_site(np.zeros(4)), expected, rtol=1e-10)
    reference.assert_gradient(lambda x: each_site(x).sum(), np.zeros(4))

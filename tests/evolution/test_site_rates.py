import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import numpyro_phylo as phylo

# Both ends of the fitted range, the joins between its pieces, and points within them.
SHAPES = np.exp(np.r_[np.arange(-10, 22.1, 0.25), np.random.default_rng(0).uniform(-10, 22, 200)])


def exact_rates(shapes, count, median):
    shapes = shapes[:, None]
    if median:
        rates = stats.gamma.ppf((np.arange(count) + 0.5) / count, shapes)
        # Where SciPy's quantiles underflow, they are proportional to level^(1 / shape).
        tiny = ((np.arange(count) + 0.5) / (count - 0.5)) ** (1 / shapes)
        rates = np.where(rates[:, -1:] < 1e-100, tiny, rates)
    else:
        cuts = stats.gamma.ppf(np.arange(count + 1) / count, shapes)
        rates = np.diff(stats.gamma.cdf(cuts, shapes + 1))
    return rates / rates.mean(axis=1, keepdims=True)


@pytest.mark.parametrize("median", [False, True])
@pytest.mark.parametrize("count", [1, 2, 4, 9, 32])
def test_gamma_rates_over_the_whole_range_of_shapes(count, median):
    found = [phylo.GammaRates(shape, count, median).categories()[0] for shape in SHAPES]
    assert_allclose(found, exact_rates(SHAPES, count, median), rtol=1e-8, atol=1e-40)


@pytest.mark.parametrize("median", [False, True])
def test_traced_gamma_rates_and_their_derivative(median):
    def rates(shape):
        return phylo.GammaRates(shape, 4, median).categories()[0]

    values, slopes = jax.jit(jax.vmap(lambda x: jax.jvp(rates, (x,), (x,))))(SHAPES)
    assert_allclose(values, exact_rates(SHAPES, 4, median), rtol=1e-8, atol=1e-40)
    above, below = (exact_rates(SHAPES * np.exp(step), 4, median) for step in (1e-4, -1e-4))
    inside = abs(np.log(SHAPES) - 6) < 15.99
    assert_allclose(slopes[inside], (above - below)[inside] / 2e-4, rtol=1e-5, atol=1e-6)


def test_gamma_rates_beyond_the_fitted_range():
    assert_allclose(phylo.GammaRates(0.0).categories()[0], [0, 0, 0, 4], atol=1e-40)
    assert_allclose(phylo.GammaRates(1e300).categories()[0], 1, atol=3e-5)


def test_the_means_of_categories_are_integrals():
    density = stats.gamma(0.4, scale=1 / 0.4)
    cuts = density.ppf([0, 1 / 3, 2 / 3, 1])
    means = [density.expect(lb=cuts[i], ub=cuts[i + 1], conditional=True) for i in range(3)]
    assert_allclose(phylo.GammaRates(0.4, 3).categories()[0], means, rtol=1e-6)


def test_free_and_invariant_rates_have_mean_one():
    free = phylo.FreeRates([1.0, 6.0], [0.8, 0.2])
    assert_allclose(free.categories(), [[0.5, 3.0], [0.8, 0.2]])
    assert_allclose(phylo.InvariantSites(0.5, free).categories(), [[0, 1, 6], [0.5, 0.4, 0.1]])
    assert_allclose(phylo.InvariantSites(0.0).categories(), [[0, 1], [0, 1]])


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: phylo.GammaRates(-1.0), ValueError, "shape must be finite and not negative"),
        (lambda: phylo.GammaRates(1.0, 0), ValueError, "at least 1, found 0"),
        (lambda: phylo.FreeRates([1, 2, 3], [0.5, 0.5]), ValueError, "Each weight needs one rate"),
        (lambda: phylo.FreeRates([1, 2], [1, 1]), ValueError, "weights must sum to one"),
        (lambda: phylo.FreeRates([0, 2], [1, 0]), ValueError, "positive rate and weight"),
        (lambda: phylo.InvariantSites(1.0), ValueError, "must be below one"),
        (lambda: phylo.InvariantSites(0.2, 0.5), TypeError, "such as GammaRates"),
    ],
)
def test_mistakes_are_explained(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()

import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import linalg

from numpyro_phylo.evolution.spectrum import general_exponential, reversible_exponential
from tests.reference import reversible_matrix

TIMES = np.array([0.0, 1e-8, 0.05, 1.0, 30.0])
seeds = st.integers(0, 10_000)


@jax.jit
def pulled_back(matrix, freqs, cotangent):
    both = jax.vjp(lambda q, t: reversible_exponential(q, freqs, t), matrix, TIMES)[1]
    return both(cotangent)


@given(seeds, st.sampled_from([0.0, 1e-12, 1e-8, 5e-7, 2e-6, 1e-4, 1.0, 3.0]))
def test_the_derivative_however_close_the_eigenvalues_are(seed, spread):
    rng = np.random.default_rng(seed)
    noise, freqs = rng.normal(size=(5, 5)), rng.lognormal(0, spread, 5)
    freqs /= freqs.sum()
    matrix = reversible_matrix(np.exp(spread * (noise + noise.T) / 2), freqs)
    cotangent = rng.normal(size=(len(TIMES), 5, 5))
    by_matrix, by_time = pulled_back(matrix, freqs, cotangent)
    pairs = list(zip(TIMES, cotangent, strict=True))
    expected = sum(t * linalg.expm_frechet(t * matrix.T, each)[1] for t, each in pairs)
    assert_allclose(by_matrix, expected, rtol=1e-7, atol=1e-8)
    expected = [(each * (matrix @ linalg.expm(t * matrix))).sum() for t, each in pairs]
    assert_allclose(by_time, expected, rtol=1e-7, atol=1e-8)


@given(seeds, st.sampled_from([0.0, 1e-6, 1e-3, 1e-2, 1.0, 1e3]))
def test_any_rate_matrix(seed, scale):
    rng = np.random.default_rng(seed)
    matrix = scale * rng.lognormal(size=(5, 5)) * (rng.random((5, 5)) < 0.5)
    matrix -= np.diag(matrix.sum(axis=1))
    found = general_exponential(matrix, TIMES)
    assert_allclose(
        found, linalg.expm(TIMES[:, None, None] * matrix), rtol=0, atol=1e-13 * (1 + 100 * scale)
    )
    assert (found >= 0).all()


def test_a_matrix_that_cannot_be_diagonalised():
    chain = np.array([[-1.0, 1, 0], [0, -1, 1], [0, 0, 0]])
    assert_allclose(general_exponential(chain, TIMES)[:, 0, 1], TIMES * np.exp(-TIMES), atol=1e-15)

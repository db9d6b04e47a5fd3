import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from numpyro_phylo.vi.fields import Columns, Field, Places
from numpyro_phylo.vi.moments import fit_field

# Two cherries under a top node. Seven stands for none.
PLACES = Places(None, np.array([4, 4, 5, 5, 6, 6, 7]), np.array([7, 0, 7, 2, 7, 4, 7]))


@jax.jit
def density_and_jacobian(field, noise, others):
    return field.log_prob(field.draw(noise, others), others), jax.jacfwd(field.draw)(noise, others)


@given(st.integers(0, 2**32))
def test_the_density_is_that_of_the_noise_over_the_jacobian(seed):
    rng = np.random.default_rng(seed)
    field = Field(Columns(*0.6 * rng.normal(size=(7, 7))), PLACES, rng.normal(size=3))
    noise = 1.5 * rng.normal(size=7)
    log_prob, jacobian = density_and_jacobian(field, noise, rng.normal(size=3))
    assert_allclose(log_prob, stats.norm.logpdf(noise).sum() - np.linalg.slogdet(jacobian)[1])


def test_first_values_fit_skewed_lengths_that_follow_another_site():
    rng, shapes = np.random.default_rng(0), np.array([1.0, 2, 5, 1, 30, 3, 100])
    others = rng.normal(size=(4000, 2))
    noise = np.log(rng.gamma(shapes, size=(4000, 7)))
    x = noise + 0.4 * others[:, 1:]
    rows = np.broadcast_to(np.c_[np.arange(7), np.full((7, 2), 7)], (4000, 7, 3))
    start = fit_field(x, rows, 8, others)
    field = Field.at(PLACES._replace(rows=rows[0]), start, jax.tree.map(np.zeros_like, start))
    gaps = stats.loggamma(shapes).logpdf(noise).sum(1) - jax.jit(jax.vmap(field.log_prob))(
        x, others
    )
    assert -0.02 < gaps.mean() < 0.1  # The best normal distributions are 0.3 away.

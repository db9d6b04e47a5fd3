import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate

import numpyro_phylo as phylo
from numpyro_phylo.populations.curves import SizeFunction

CURVES = {
    "exponential": (lambda r: phylo.ExponentialGrowth(2.0, r), lambda t: 2 * np.exp(-0.7 * t)),
    "logistic": (
        lambda r: phylo.LogisticGrowth(3.0, r, 2.0),
        lambda t: 3 / (1 + np.exp(0.7 * (t - 2))),
    ),
    "skygrid": (
        lambda r: phylo.Skygrid(jnp.array([1, 1 + r, 4]), [1.0, 3.0]),
        lambda t: np.select([t <= 1, t <= 3], [1, 1.7], 4),
    ),
    "linear": (
        lambda r: phylo.PiecewiseLinear([3.0, 2.0, 1.0], jnp.array([0.1, 1 + r, 1])),
        lambda t: np.interp(t, [1, 2, 3], [1, 1.7, 0.1]),
    ),
    "function": (
        lambda r: SizeFunction(lambda t: 2 + r * jnp.sin(t / 2)),
        lambda t: 2 + 0.7 * np.sin(t / 2),
    ),
}
STARTS, ENDS = np.array([-0.1, 0.5, 1.0, 2.5, 4.0]), np.array([5.0, 0.5, 2.2, 2.6, 7.0])


@pytest.mark.parametrize("name", CURVES)
def test_sizes_integrals_and_gradients(name):
    make, size = CURVES[name]
    both = jax.jit(lambda r: jnp.stack([make(r)(ENDS), make(r).intensity(STARTS, ENDS)]))
    areas = [
        integrate.quad(lambda t: 1 / size(t), a, b, points=[t for t in (1, 2, 3) if a < t < b])[0]
        for a, b in zip(STARTS, ENDS, strict=True)
    ]
    np.testing.assert_allclose(both(0.7), [size(ENDS), areas], rtol=1e-9)
    slope = jax.jit(jax.grad(lambda r: both(r).sum()))
    for r in 0.0, 0.7:  # At zero, the usual formulas divide by it.
        difference = (both(r + 1e-6) - both(r - 1e-6)).sum() / 2e-6
        np.testing.assert_allclose(slope(r), difference, rtol=1e-5, equal_nan=False)


def test_a_skyline_changes_at_the_coalescences_of_a_tree():
    tree = phylo.dated(phylo.parse_newick("(((a:1,b:1):1,c:2):2,d:4);"))
    np.testing.assert_allclose(phylo.Skyline([5, 7]).on(tree)([0, 1.9, 2.1, 9]), [5, 5, 7, 7])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: phylo.Skygrid([1, 2, 3], [2020, 2019]), "tips.present - dates"),
        (lambda: phylo.Skygrid([1, 2], [1, 2]), "need 1 change_times"),
        (lambda: phylo.Skygrid([1, 0], 1), "must be positive"),
        (lambda: phylo.PiecewiseLinear([0, 1], [1]), "2 heights for 1 sizes"),
        (lambda: phylo.Skyline([1, 2], [1, 1]).after(0, 4), "3 coalescences"),
        (lambda: phylo.Coalescent(["a", "b"], [1, 2]), "Skygrid"),
    ],
)
def test_bad_curves_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()

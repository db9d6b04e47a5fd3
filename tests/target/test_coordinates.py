import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from numpyro_phylo.target.coordinates import LengthCoordinates, in_larger_unit, slope_in_size

XS = st.lists(st.floats(-5, 12), min_size=3, max_size=3).map(np.array)


@given(XS, st.floats(1e-5, 1e-2), st.sampled_from([(0.0, None), (0.01, None), (0.01, 0.5)]))
def test_inverse_jacobian_and_change_of_unit(x, unit, bounds):
    coordinates = LengthCoordinates(unit, *bounds)
    lengths = coordinates.lengths(x)
    assert (lengths > bounds[0]).all()
    assert (lengths < (bounds[1] or np.inf)).all()
    np.testing.assert_allclose(coordinates.of(lengths), x, atol=1e-6)
    slopes = jax.grad(lambda x: coordinates.lengths(x).sum())(x)
    np.testing.assert_allclose(coordinates.log_jacobian(x), np.log(slopes).sum())
    wider = LengthCoordinates(3 * unit, *bounds)
    np.testing.assert_allclose(wider.lengths(in_larger_unit(x, 3.0)), lengths)


@given(XS)
def test_the_slope_of_an_energy_in_the_unit(x):
    def energy(x, log_unit):
        coordinates = LengthCoordinates(jax.numpy.exp(log_unit), 0.0, None)
        return (coordinates.lengths(x) ** 1.5).sum() - coordinates.log_jacobian(x)

    in_x, in_unit = jax.grad(energy, (0, 1))(x, -3.0)
    np.testing.assert_allclose(slope_in_size(x, in_x), in_unit, atol=1e-9)

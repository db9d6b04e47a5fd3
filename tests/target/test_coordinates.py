import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from numpyro_phylo.target.coordinates import LengthCoordinates, in_larger_unit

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

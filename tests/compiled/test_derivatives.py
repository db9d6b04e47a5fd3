import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from numpyro_phylo.compiled.derivatives import with_fast_gradient

X, DATA = np.array([0.3, 1.1]), np.array([2, 3])


def plain(params, data):
    return jnp.sin(params["x"] * data) * params["y"]


def opaque(function):
    """The same function, hidden from autodiff as a compiled kernel is."""

    def call(*args):
        shapes = jax.eval_shape(function, *args)
        return jax.pure_callback(function, shapes, *args, vmap_method="sequential")

    return call


def pullback(params, data, cosines, cotangent):
    by_y = (cotangent * jnp.sin(params["x"] * data)).sum()
    return {"x": cotangent * cosines * data * params["y"], "y": by_y}


def with_residuals(params, data):
    return plain(params, data), jnp.cos(params["x"] * data)


fast = with_fast_gradient(plain, opaque(plain), opaque(with_residuals), opaque(pullback))


def of_vector(function):
    return lambda x: function({"x": x, "y": x.prod()}, DATA) ** 2


ORDERS = [modes for n in (1, 2, 3) for modes in itertools.product(["fwd", "rev"], repeat=n)]


@pytest.mark.parametrize("modes", ORDERS, ids="-".join)
def test_every_order_in_every_mode(modes):
    found, expected = of_vector(fast), of_vector(plain)
    for mode in modes:
        found, expected = getattr(jax, f"jac{mode}")(found), jax.jacfwd(expected)
    assert_allclose(jax.jit(found)(X), jax.jit(expected)(X))


def test_a_hessian_without_jit():
    assert_allclose(jax.hessian(of_vector(fast))(X), jax.jit(jax.hessian(of_vector(plain)))(X))


def test_a_gradient_never_runs_the_reference():
    def refuse(*_):
        raise AssertionError

    function = of_vector(with_fast_gradient(refuse, plain, with_residuals, pullback))
    assert_allclose(jax.jacrev(function)(X), jax.jacrev(of_vector(plain))(X))


def test_vmap_over_the_data_alone():
    def gradient(function):
        def total(params):
            return jax.vmap(function, (None, 1))(params, np.stack([DATA, DATA + 2, -DATA]).T).sum()

        return jax.jit(jax.grad(total))({"x": X, "y": 2.0})

    jax.tree.map(assert_allclose, gradient(fast), gradient(plain))

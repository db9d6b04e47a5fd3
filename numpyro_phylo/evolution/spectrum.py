"""Transition probabilities of a reversible chain from the eigenvalues of its rate matrix."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from numpyro_phylo.compiled.arrays import is_concrete, namespace
from numpyro_phylo.compiled.derivatives import with_fast_gradient

# Below this gap between eigenvalues, a divided difference loses more digits than a derivative.
_SAME_EIGENVALUE = 1e-6
_TAYLOR_TERMS = 12
_MAX_SQUARINGS = 30


class Spectrum(NamedTuple):
    """exp(Q t) = I + Σ expm1(eigenvalue t) projector, over the eigenvalues other than zero.

    In this form the matrix is exact at t = 0, and its small entries keep their digits.
    """

    eigenvalues: Any  # (terms,)
    projectors: Any  # (terms, states, states)

    def exponential(self, times: Any) -> Array:
        xp = namespace(self, times)
        steps = xp.expm1(times[..., None] * self.eigenvalues)
        if len(self.eigenvalues) > 3:
            change = xp.tensordot(steps, self.projectors, 1)
        else:  # A few products fuse into one loop, which is quicker than calling a matrix product.
            change = sum(steps[..., i, None, None] * x for i, x in enumerate(self.projectors))
        return np.eye(self.projectors.shape[-1]) + change


class Eigensystem(NamedTuple):
    values: Any  # Ascending, so the last is zero.
    right: Any  # Eigenvectors, by column.
    left: Any  # Its inverse.

    def spectrum(self) -> Spectrum:
        return Spectrum(self.values[:-1], self.right.T[:-1, :, None] * self.left[:-1, None, :])


def decompose(rate_matrix: Any, freqs: Any) -> Eigensystem:
    xp = namespace(rate_matrix, freqs)
    root = xp.sqrt(freqs)
    values, vectors = xp.linalg.eigh(root[:, None] * rate_matrix / root)
    return Eigensystem(values, vectors / root[:, None], vectors.T * root)


def spectrum_of(rate_matrix: Any, freqs: Any) -> Spectrum:
    """The spectrum of a matrix that is reversible under `freqs`. Do not differentiate it."""
    return decompose(rate_matrix, freqs).spectrum()


@jax.jit
def general_exponential(rate_matrix: Array, times: Array) -> Array:
    """exp(Q t) for each t and any rate matrix, by scaling and squaring a Taylor series.

    All times share the powers of Q, which makes this far cheaper than one `expm` for each.
    """
    speed = lax.stop_gradient(jnp.maximum(abs(rate_matrix).max(), 1e-30))
    squarings = jnp.ceil(jnp.log2(8 * speed * lax.stop_gradient(times).max()))
    squarings = jnp.clip(squarings, 0, _MAX_SQUARINGS)
    short_times = jnp.minimum(speed * times / 2**squarings, 1.0)

    def next_term(term: tuple[Array, Array], order: Array) -> tuple[Any, Any]:
        term = term[0] * short_times / order, term[1] @ rate_matrix / speed
        return term, term

    def square(change: Array, step: Array) -> tuple[Array, None]:
        return lax.cond(step < squarings, lambda x: 2 * x + x @ x, lambda x: x, change), None

    identity = jnp.eye(len(rate_matrix))
    first = jnp.ones_like(short_times), identity
    factors, powers = lax.scan(next_term, first, jnp.arange(1.0, _TAYLOR_TERMS + 1))[1]
    change = lax.scan(square, jnp.tensordot(factors, powers, (0, 0)), jnp.arange(_MAX_SQUARINGS))[0]
    return _without_negatives(identity + change)


def _without_negatives(matrices: Any) -> Array:
    """Rounding can leave an entry just below zero. Its derivative is still wanted."""
    return matrices - lax.stop_gradient(jnp.minimum(matrices, 0.0))


def reversible_exponential(rate_matrix: Any, freqs: Any, times: Any) -> Array:
    """exp(Q t) for each t, with derivatives that stay finite where eigenvalues coincide."""
    if is_concrete(rate_matrix):
        return _without_negatives(spectrum_of(rate_matrix, freqs).exponential(times))
    return _reversible_exponential((rate_matrix, jnp.asarray(times)), jnp.asarray(freqs))


def _value_and_system(params: tuple[Array, Array], freqs: Array) -> tuple[Array, Eigensystem]:
    system = decompose(params[0], freqs)
    return jnp.maximum(system.spectrum().exponential(params[1]), 0.0), system


def _pullback(
    params: tuple[Array, Array], _: Array, system: Eigensystem, cotangent: Array
) -> tuple[Array, Array]:
    """In the eigenbasis, the derivative of exp(Q t) is a divided difference of exp(λ t)."""
    values, right, left = system
    times, size = params[1].reshape(-1, 1), len(values)
    cotangent = cotangent.reshape(-1, size * size)
    steps = jnp.expm1(times * values)
    projectors = (right.T[:, :, None] * left[:, None, :]).reshape(size, -1)
    by_time = ((cotangent @ projectors.T) * (steps + 1) * values).sum(axis=1)

    # Sum over branches first: sums[f, m] weighs each branch by the f-th function of eigenvalue m.
    functions = jnp.concatenate([steps, times * (steps + 1)], axis=1)
    sums = (functions.T @ cotangent).reshape(2, size, size, size)
    at_row = (right.T[:, :, None] * sums).sum(axis=2) @ left.T
    at_column = right.T @ (sums * left[:, None, :]).sum(axis=3).swapaxes(1, 2)
    gaps = values[:, None] - values
    same = abs(gaps) < _SAME_EIGENVALUE
    differences = (at_row[0] - at_column[0]) / jnp.where(same, 1.0, gaps)
    in_eigenbasis = jnp.where(same, (at_row[1] + at_column[1]) / 2, differences)
    return left.T @ in_eigenbasis @ right.T, by_time.reshape(params[1].shape)


_reversible_exponential = with_fast_gradient(
    reference=lambda params, _: general_exponential(*params),
    value=lambda params, freqs: _value_and_system(params, freqs)[0],
    value_and_residuals=_value_and_system,
    pullback=_pullback,
)

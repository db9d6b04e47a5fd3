"""Functions that stay smooth where their usual formulas divide zero by zero, and an inverse."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

_NEAR_ZERO = 1e-5
_WIDEST = 60.0  # log


def expm1_ratio(x: Any) -> Array:
    """(exp(x) - 1) / x."""
    is_small = abs(x) < _NEAR_ZERO
    safe = jnp.where(is_small, 1.0, x)
    return jnp.where(is_small, 1 + x / 2 + x**2 / 6, jnp.expm1(safe) / safe)


def log1p_ratio(x: Any) -> Array:
    """log(1 + x) / x."""
    return 1 / expm1_ratio(jnp.log1p(x))


def solve_increasing(function: Callable[[Array], Array], target: Array) -> Array:
    """The positive x at which a function that rises from zero meets its target, or infinity."""

    def halve(_: int, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (ends[0] + ends[1]) / 2
        is_short = function(jnp.exp(middle)) < target
        return jnp.where(is_short, middle, ends[0]), jnp.where(is_short, ends[1], middle)

    def is_short(log_x: Array) -> Array:
        return (function(jnp.exp(log_x)) < target) & (log_x < _WIDEST)

    # Upwards in small steps, since a quadrature over a vast span may see nothing.
    first = jnp.zeros(jnp.shape(target))
    upper = lax.while_loop(lambda x: is_short(x).any(), lambda x: x + is_short(x), first)
    found = lax.fori_loop(0, 56, halve, (jnp.where(upper > 0, upper - 1, -_WIDEST), upper))[1]
    return jnp.where(upper < _WIDEST, jnp.exp(found), jnp.inf)

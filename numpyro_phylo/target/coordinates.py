"""Unconstrained coordinates for branch lengths."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, nn


class LengthCoordinates(NamedTuple):
    """t = unit softplus(x)², shifted and bent to fit between the bounds.

    The posterior of √t is about equally wide on every branch, however long. So one scale serves
    them all, and stays right when a move gives a branch another meaning.
    """

    unit: Any
    lowest: Any
    highest: Any | None

    def lengths(self, x: Array) -> Array:
        excess = self.unit * nn.softplus(x) ** 2
        if self.highest is not None:
            room = self.highest - self.lowest
            excess = -room * jnp.expm1(-excess / room)
        return self.lowest + excess

    def of(self, lengths: Array) -> Array:
        excess = lengths - self.lowest
        if self.highest is not None:
            room = self.highest - self.lowest
            excess = -room * jnp.log1p(-excess / room)
        return _inverse_softplus(jnp.sqrt(excess / self.unit))

    def log_jacobian(self, x: Array) -> Array:
        root = nn.softplus(x)
        terms = jnp.log(2 * self.unit * root) + x - root
        if self.highest is not None:
            terms -= self.unit * root**2 / (self.highest - self.lowest)
        return terms.sum()


def in_larger_unit(x: Array, factor: Array) -> Array:
    """The coordinates of the same lengths once the unit is multiplied by `factor`."""
    return _inverse_softplus(nn.softplus(x) / jnp.sqrt(factor))


def _inverse_softplus(y: Array) -> Array:
    return y + jnp.log(-jnp.expm1(-y))

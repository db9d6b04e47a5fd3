"""Unconstrained coordinates for branch lengths."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, nn

from numpyro_phylo.trees.tree import Tree


class Unit(NamedTuple):
    """A tree's unit of length. Its log is linear in the unconstrained values of some sites."""

    size: Any
    tilts: dict[str, Any]
    origin: dict[str, Any]

    def at(self, position: dict[str, Any]) -> Array:
        terms = (jnp.vdot(self.tilts[k], position[k] - self.origin[k]) for k in self.tilts)
        return self.size * jnp.exp(sum(terms)) if self.tilts else self.size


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
        return inverse_softplus(jnp.sqrt(excess / self.unit))

    def log_jacobian(self, x: Array) -> Array:
        root = nn.softplus(x)
        terms = jnp.log(2 * self.unit * root) + nn.log_sigmoid(x)
        if self.highest is not None:
            terms -= self.unit * root**2 / (self.highest - self.lowest)
        return terms.sum()


class UnrootedCoordinates(NamedTuple):
    taxa: tuple[str, ...]
    lengths: LengthCoordinates

    def tree(self, x: Array, parent: Array, spacing: None) -> tuple[Tree, Array]:
        """With the log of the Jacobian."""
        return Tree(parent, self.lengths.lengths(x), self.taxa), self.lengths.log_jacobian(x)

    def of(self, tree: Tree) -> tuple[Array, None]:
        return self.lengths.of(tree.branch_lengths), None


def in_larger_unit(x: Array, factor: Array) -> Array:
    """The coordinates of the same lengths once the unit is multiplied by `factor`."""
    return inverse_softplus(nn.softplus(x) / jnp.sqrt(factor))


def log_size(unit: Array, x: Array) -> Array:
    """The log of the total length, if no length is near a bound."""
    return jnp.log(unit * (nn.softplus(x) ** 2).sum())


def slope_in_size(x: Array, gradient: Array) -> Array:
    """The derivative of an energy in the log of the unit, given its gradient in the coordinates."""
    root = nn.softplus(x)
    return (gradient * root / nn.sigmoid(x) + root * jnp.exp(-x) - 1).sum() / 2


def inverse_softplus(y: Array) -> Array:
    return y + jnp.log(-jnp.expm1(-y))

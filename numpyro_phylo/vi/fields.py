"""A distribution of one real number for each of some nodes of a tree, given its topology.

Standard normal noise is correlated along the tree, bent, scaled and shifted. A log length is skewed
where its branch has few changes, and is correlated with its neighbours where it has many.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.scipy.stats import norm

from numpyro_phylo.target.model import Values
from numpyro_phylo.trees.traversal import solve_down


class Columns(NamedTuple):
    """The parameters of a node. Each is the sum of a term from each of its rows of a table."""

    loc: Any
    log_scale: Any
    log_left_power: Any  # See `_straightened`.
    log_right_power: Any
    by_parent: Any
    by_sibling: Any
    by_drive: Any  # The *drive* is one linear function of the model's other sites.


class Places(NamedTuple):
    """Where each node of a field is, in one tree."""

    rows: Any  # (nodes, 3): those of its clade, its own subsplit and its side of its parent's.
    parent: Any  # (nodes,): among the field's nodes, whose number stands for none.
    sibling: Any  # The same, and none for the first of two.


class Field(NamedTuple):
    columns: Columns
    places: Places
    drive_weights: Array

    @classmethod
    def at(cls, places: Places, start: Values, learnt: Values) -> Field:
        """What is learnt is in units of the first scale, so that one step size suits it all."""
        first, change = (
            Columns(*jnp.asarray(each["table"]).at[places.rows].get(mode="clip").sum(axis=1).T)
            for each in (start, learnt)
        )
        change = change._replace(loc=change.loc * jnp.exp(first.log_scale))
        return cls(
            Columns(*map(jnp.add, first, change, strict=True)),
            places,
            start["drive"] + learnt["drive"],
        )

    def shift(self, others: Array) -> Array:
        """What the other sites, standardised, add to the numbers."""
        scale = jnp.exp(self.columns.log_scale)
        return scale * self.columns.by_drive * (self.drive_weights * others).sum()

    def draw(self, noise: Array, others: Array) -> Array:
        columns, places = self.columns, self.places
        own = noise + columns.by_sibling * _padded(noise)[places.sibling]
        z = solve_down(_padded(places.parent), _padded(columns.by_parent), _padded(own))[:-1]
        power = self._power(z)
        bent = _sign(z) * jnp.expm1(jnp.log1p(power * abs(z)) / power)
        return columns.loc + jnp.exp(columns.log_scale) * bent + self.shift(others)

    def log_prob(self, x: Array, others: Array) -> Array:
        columns, places = self.columns, self.places
        bent = (x - columns.loc - self.shift(others)) * jnp.exp(-columns.log_scale)
        z, log_slopes = _straightened(bent, self._power(bent))
        own = z - columns.by_parent * _padded(z)[places.parent]
        noise = own - columns.by_sibling * _padded(own)[places.sibling]
        return (norm.logpdf(noise) + log_slopes - columns.log_scale).sum()

    def _power(self, x: Array) -> Array:
        return jnp.exp(jnp.where(x < 0, self.columns.log_left_power, self.columns.log_right_power))


def _straightened(x: Array, power: Array) -> tuple[Array, Array]:
    """The map of Yeo and Johnson (2000) with a power for each side, and the log of its slope.

    A power of one leaves a normal tail, and one of a half gives an exponential tail.
    """
    log_distance = jnp.log1p(abs(x))
    return _sign(x) * jnp.expm1(power * log_distance) / power, (power - 1) * log_distance


def _sign(x: Array) -> Array:
    return jnp.where(x < 0, -1.0, 1.0)


def _padded(x: Array) -> Array:
    return jnp.pad(x, (0, 1))

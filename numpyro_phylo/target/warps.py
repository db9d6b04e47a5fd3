"""Maps of time that take steps and bounds out of a prior on heights, for NUTS."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, nn

from numpyro_phylo.populations.curves import piece_at
from numpyro_phylo.target.coordinates import inverse_softplus

_BEND = 0.1


class Warp(NamedTuple):
    """A map of time whose slope jumps where a prior's density does, so that their product does not.

    It leaves those heights where they are, and is a rational quadratic between them.
    """

    edges: Any
    first_slopes: Any  # at the two ends of each piece
    last_slopes: Any

    @classmethod
    def cancelling(cls, heights: Any, jumps: Any) -> Warp:
        beyond = heights[-1] + heights[-1] / len(heights)
        edges = jnp.concatenate([jnp.zeros(1), heights, beyond[None]])
        return cls(edges, jnp.exp(-jnp.pad(jumps, (1, 0)) / 2), jnp.exp(jnp.pad(jumps, (0, 1)) / 2))

    def _piece(self, times: Array) -> tuple[Array, Array, Array, Array]:
        """How far along its piece each time is, the piece's width, and its slopes."""
        piece = piece_at(self.edges[1:-1], times)
        width = jnp.maximum(jnp.diff(self.edges)[piece], 1e-300)
        share = jnp.clip((times - self.edges[piece]) / width, 0.0, 1.0)
        return share, width, self.first_slopes[piece], self.last_slopes[piece]

    def forward(self, times: Array) -> tuple[Array, Array]:
        """The heights, and the log of the slope at each."""
        x, width, first, last = self._piece(times)
        scale = 1 + (first + last - 2) * x * (1 - x)
        slope = (last * x**2 + 2 * x * (1 - x) + first * (1 - x) ** 2) / scale**2
        return times + width * ((x**2 + first * x * (1 - x)) / scale - x), jnp.log(slope)

    def inverse(self, heights: Array) -> Array:
        y, width, first, last = self._piece(heights)
        b = first - y * (first + last - 2)
        return heights + width * (2 * y / (b + jnp.sqrt(b**2 + 4 * (1 - b) * y)) - y)


class Ceiling(NamedTuple):
    """A map of all times to those below `highest`, which moves only those that come near it."""

    oldest_tip: Any
    highest: Any

    def forward(self, times: Array) -> tuple[Array, Array]:
        width = _BEND * (self.highest - self.oldest_tip)
        room = (self.highest - times) / width
        return self.highest - width * nn.softplus(room), nn.log_sigmoid(room)

    def inverse(self, heights: Array) -> Array:
        width = _BEND * (self.highest - self.oldest_tip)
        width = jnp.where(width > 0, width, jnp.nan)
        return self.highest - width * inverse_softplus((self.highest - heights) / width)

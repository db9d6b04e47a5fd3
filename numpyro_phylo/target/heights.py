"""Unconstrained coordinates for the heights of a dated tree of a given topology."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax, nn

from numpyro_phylo.distributions.time_tree_distribution import TimeTreeDistribution
from numpyro_phylo.target.warps import Warp
from numpyro_phylo.trees.traversal import oldest_tips, reduce_subtrees


class HeightCoordinates:
    """The ratio transform (Ji et al. 2023), on warped time.

    A node lies a share of the way from its oldest tip to its parent. With m inner nodes below it,
    itself included, the share is sigmoid(x)^(1/m). Uniform heights then make each x
    logistic, however deep the node. An uncertain tip lies within its range, and below its parent.
    """

    def __init__(self, prior: TimeTreeDistribution, parent: Any) -> None:
        self._prior, self._parent, num_taxa = prior, jnp.asarray(parent), len(prior.taxa)
        self._lowest, self._highest = prior.tips.height_bounds
        self._uncertain = np.flatnonzero(self._highest > self._lowest)
        self._inner = np.arange(num_taxa, 2 * num_taxa - 1)
        self.size = len(self._inner) + len(self._uncertain)

    def heights(self, x: Array) -> tuple[Array, Array]:
        """The heights of all nodes, and the log of the Jacobian."""
        inner, log_jacobian = self._inner_heights(x[: len(self._inner)])
        heights = inner.at[: len(self._lowest)].set(self._lowest)
        tips, x = self._uncertain, x[len(self._inner) :]
        room = jnp.minimum(inner[self._parent[tips]], self._highest[tips]) - self._lowest[tips]
        log_jacobian += (jnp.log(room) + nn.log_sigmoid(x) + nn.log_sigmoid(-x)).sum()
        return heights.at[tips].add(room * nn.sigmoid(x)), log_jacobian

    def _inner_heights(self, x: Array) -> tuple[Array, Array]:
        parent, highest, (times, jumps) = self._parent, self._prior.highest, self._prior.steps()
        floors = oldest_tips(parent, jnp.asarray(self._lowest))
        if not len(times):
            return self._by_ratios(x, floors, highest)
        warp = Warp.cancelling(times, jumps)
        highest = None if highest is None else warp.inverse(highest)
        warped, log_jacobian = self._by_ratios(x, warp.inverse(floors), highest)
        heights, log_slopes = warp.forward(warped)
        return heights, log_jacobian + log_slopes[self._inner].sum()

    def _by_ratios(self, x: Array, floors: Array, highest: Any) -> tuple[Array, Array]:
        parent, inner = self._parent, self._inner
        counts = reduce_subtrees(parent, jnp.zeros(len(parent)).at[inner].set(1.0))[inner]
        log_shares = nn.log_sigmoid(x) / counts
        log_slopes = log_shares + nn.log_sigmoid(-x) - jnp.log(counts)
        if highest is None:
            log_rise = log_slope = x[-1] + np.log(self._highest.max() or 1.0)
        else:
            log_room = jnp.log(highest - floors[-1])
            log_rise, log_slope = log_room + log_shares[-1], log_room + log_slopes[-1]
        below, shares = inner[:-1], jnp.exp(log_shares[:-1])
        factors = jnp.zeros(len(parent)).at[below].set(shares)
        offsets = jnp.zeros(len(parent)).at[below].set(floors[below] * (1 - shares))
        heights = _from_the_root(
            parent, factors, offsets.at[-1].set(floors[-1] + jnp.exp(log_rise))
        )
        rooms = heights[parent[below]] - floors[below]
        return heights, log_slope + (jnp.log(rooms) + log_slopes[:-1]).sum()


def _from_the_root(parent: Array, factors: Array, offsets: Array) -> Array:
    """Solve h = offset + factor × (the parent's h), in logarithmically many rounds."""

    def double(_: int, maps: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        above, factors, offsets = maps
        return above[above], factors * factors[above], offsets + factors * offsets[above]

    start = parent.at[-1].set(len(parent) - 1), factors, offsets
    return lax.fori_loop(0, len(parent).bit_length(), double, start)[2]

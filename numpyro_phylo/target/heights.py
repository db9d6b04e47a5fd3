"""Unconstrained coordinates for the heights of a dated tree of a given topology."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, nn

from numpyro_phylo.distributions.time_tree_distribution import TimeTreeDistribution
from numpyro_phylo.target.coordinates import inverse_softplus
from numpyro_phylo.target.warps import Warp
from numpyro_phylo.trees.traversal import oldest_tips, reduce_subtrees, solve_down


class HeightCoordinates:
    """The ratio transform (Ji et al. 2023), on warped time.

    A node lies a share of the way from its oldest tip to its parent. With m inner nodes below it,
    itself included, the share is sigmoid(x)^(1/m). Uniform heights then make each x
    logistic, however deep the node. An uncertain tip lies within its range, and below its parent.
    """

    def __init__(self, prior: TimeTreeDistribution, parent: Any, tips: Any = None) -> None:
        """`tips` are exact heights in place of the prior's own, and may be traced."""
        self._prior, self._parent, num_taxa = prior, jnp.asarray(parent), len(prior.taxa)
        lowest, highest = prior.tips.height_bounds
        self._lowest: Any = lowest if tips is None else tips
        self._highest: Any = highest if tips is None else tips
        self._uncertain = np.flatnonzero(highest > lowest)
        self._inner = np.arange(num_taxa, 2 * num_taxa - 1)
        self._time_unit = highest.max() or 1.0
        #: The node of each coordinate.
        self.nodes = np.r_[self._inner, self._uncertain]

    def heights(self, x: Array) -> tuple[Array, Array]:
        """The heights of all nodes, and the log of the Jacobian."""
        inner, log_jacobian = self._inner_heights(x[: len(self._inner)])
        heights = inner.at[: len(self._lowest)].set(self._lowest)
        tips, x = self._uncertain, x[len(self._inner) :]
        room = jnp.minimum(inner[self._parent[tips]], self._highest[tips]) - self._lowest[tips]
        log_jacobian += (jnp.log(room) + nn.log_sigmoid(x) + nn.log_sigmoid(-x)).sum()
        return heights.at[tips].add(room * nn.sigmoid(x)), log_jacobian

    def of(self, heights: Array) -> Array:
        parent, inner, tips = self._parent, self._inner, self._uncertain
        warp, floors, highest = self._limits()
        warped = heights if warp is None else warp.inverse(heights)
        rises, ceilings = warped[inner] - floors[inner], warped[parent[inner]]
        ceilings = ceilings.at[-1].set(floors[-1] + 2 * rises[-1] if highest is None else highest)
        x = -inverse_softplus(self._counts() * jnp.log((ceilings - floors[inner]) / rises))
        if highest is None:
            x = x.at[-1].set(jnp.log(rises[-1] / self._time_unit))
        above = jnp.minimum(heights[parent[tips]], self._highest[tips]) - heights[tips]
        return jnp.append(x, jnp.log((heights[tips] - self._lowest[tips]) / above))

    def _limits(self) -> tuple[Warp | None, Array, Any]:
        """The warp if any, and in its time the floor of each node and the ceiling of the root."""
        highest, (times, jumps) = self._prior.highest, self._prior.steps()
        floors = oldest_tips(self._parent, jnp.asarray(self._lowest))
        if not len(times):
            return None, floors, highest
        warp = Warp.cancelling(times, jumps)
        return warp, warp.inverse(floors), None if highest is None else warp.inverse(highest)

    def _counts(self) -> Array:
        is_inner = jnp.zeros(len(self._parent)).at[self._inner].set(1.0)
        return reduce_subtrees(self._parent, is_inner)[self._inner]

    def _inner_heights(self, x: Array) -> tuple[Array, Array]:
        warp, floors, highest = self._limits()
        warped, log_jacobian = self._by_ratios(x, floors, highest)
        if warp is None:
            return warped, log_jacobian
        heights, log_slopes = warp.forward(warped)
        return heights, log_jacobian + log_slopes[self._inner].sum()

    def _by_ratios(self, x: Array, floors: Array, highest: Any) -> tuple[Array, Array]:
        parent, inner, counts = self._parent, self._inner, self._counts()
        log_shares = nn.log_sigmoid(x) / counts
        log_slopes = log_shares + nn.log_sigmoid(-x) - jnp.log(counts)
        if highest is None:
            log_rise = log_slope = x[-1] + np.log(self._time_unit)
        else:
            log_room = jnp.log(highest - floors[-1])
            log_rise, log_slope = log_room + log_shares[-1], log_room + log_slopes[-1]
        below, shares = inner[:-1], jnp.exp(log_shares[:-1])
        factors = jnp.zeros(len(parent)).at[below].set(shares)
        offsets = jnp.zeros(len(parent)).at[below].set(floors[below] * (1 - shares))
        heights = solve_down(parent, factors, offsets.at[-1].set(floors[-1] + jnp.exp(log_rise)))
        rooms = heights[parent[below]] - floors[below]
        return heights, log_slope + (jnp.log(rooms) + log_slopes[:-1]).sum()

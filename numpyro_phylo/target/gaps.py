"""Coordinates for a dated tree whose topology changes: each inner node's gap to its older child.

A gap is the length of a branch, so it has that branch's coordinate, and scaling all gaps follows
the ridge between the heights and a rate. The tips stay where the moves have put them.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from numpyro_phylo.distributions.time_tree_distribution import TimeTreeDistribution
from numpyro_phylo.target.coordinates import LengthCoordinates
from numpyro_phylo.target.warps import Ceiling, Warp
from numpyro_phylo.trees.time_tree import TimeTree
from numpyro_phylo.trees.traversal import reduce_subtrees, sum_paths


class GapCoordinates(NamedTuple):
    """Gaps are in warped time, which takes out the prior's steps and its bound on the root."""

    prior: TimeTreeDistribution
    gaps: LengthCoordinates

    def tree(self, x: Array, parent: Array, tips: Array) -> tuple[TimeTree, Array]:
        """With the log of the Jacobian."""
        inner = _stack_gaps(parent, self._warped(tips), self.gaps.lengths(x))
        log_jacobian = self.gaps.log_jacobian(x)
        for warp in self._warps():
            inner, log_slopes = warp.forward(inner)
            log_jacobian += log_slopes.sum()
        heights = jnp.append(tips, inner)
        return TimeTree(parent, heights, self.prior.taxa, self.prior.tips.present), log_jacobian

    def of(self, tree: TimeTree) -> Array:
        times, num_taxa = self._warped(tree.heights), len(tree.taxa)
        older_child = jnp.full(len(times), -np.inf).at[tree.parent[:-1]].max(times[:-1])
        return self.gaps.of((times - older_child)[num_taxa:])

    def _warped(self, heights: Array) -> Array:
        for warp in reversed(self._warps()):
            heights = warp.inverse(heights)
        return heights

    def _warps(self) -> list[Any]:
        """From warped time to heights."""
        (heights, jumps), highest = self.prior.steps(), self.prior.highest
        warps = [Warp.cancelling(heights, jumps)] if len(heights) else []
        if highest is None:
            return warps
        bounds = jnp.stack([jnp.asarray(self.prior.tips.height_bounds[0].max()), highest])
        return [Ceiling(*(warps[0].inverse(bounds) if warps else bounds)), *warps]


def _stack_gaps(parent: Array, tips: Array, gaps: Array) -> Array:
    """A node's height is the greatest, over the tips below, of a tip's plus the gaps in between."""
    num_taxa, own = len(tips), jnp.pad(gaps, (len(tips), 0))
    above = sum_paths(parent, own) - own
    reach = tips + above[:num_taxa]
    padded = jnp.pad(-lax.stop_gradient(reach), (0, len(gaps)), constant_values=np.inf)
    return reach[_least_below(parent, padded)[num_taxa:]] - above[num_taxa:]


def _least_below(parent: Array, values: Array) -> Array:
    """For each node, the one with the least value among it and those below."""
    order = jnp.argsort(values).astype(parent.dtype)
    ranks = jnp.zeros_like(order).at[order].set(jnp.arange(len(order), dtype=order.dtype))
    return order[reduce_subtrees(parent, ranks, "min")]

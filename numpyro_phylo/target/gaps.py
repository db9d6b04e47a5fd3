"""What NUTS moves in a dated tree whose topology changes: a few ways to stretch all of it.

The tour moves single heights far more cheaply than NUTS, but follows slowly where all must move at
once, as along the ridge between the heights and a rate. Each *mode* multiplies the gaps between
the inner nodes and their older children. The tips stay where the tour has put them.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax, random

from numpyro_phylo.distributions.time_tree_distribution import TimeTreeDistribution
from numpyro_phylo.target.warps import Ceiling, Warp
from numpyro_phylo.trees.time_tree import TimeTree
from numpyro_phylo.trees.traversal import oldest_tips, reduce_subtrees, sum_paths


class Spacing(NamedTuple):
    """The heights of a tree when its coordinates are zero, and how they change with those."""

    tips: Any
    log_gaps: Any
    modes: Any  # (inner nodes, modes)

    def redrawn(self, rng_key: Array, x: Array) -> tuple[Array, Spacing]:
        """Other coordinates for the same tree, from a wide normal that keeps idle modes proper."""
        new = len(self.modes) ** 0.5 * random.normal(rng_key, x.shape)
        return new, self._replace(log_gaps=self.log_gaps + self.modes @ (x - new))


class GapCoordinates(NamedTuple):
    """Gaps are in warped time, which takes out the prior's steps and its bound on the root."""

    prior: TimeTreeDistribution

    def tree(self, x: Array, parent: Array, spacing: Spacing) -> tuple[TimeTree, Array]:
        """With the log of the Jacobian, and of the coordinates' own normal density."""
        log_gaps = spacing.log_gaps + spacing.modes @ x
        inner = _stack_gaps(parent, self._warped(spacing.tips), jnp.exp(log_gaps))
        log_jacobian = log_gaps.sum() - x @ x / (2 * len(log_gaps))
        for warp in self._warps():
            inner, log_slopes = warp.forward(inner)
            log_jacobian += log_slopes.sum()
        heights = jnp.append(spacing.tips, inner)
        return TimeTree(parent, heights, self.prior.taxa, self.prior.tips.present), log_jacobian

    def of(self, tree: TimeTree) -> tuple[Array, Spacing]:
        times, num_taxa = self._warped(tree.heights), len(tree.taxa)
        older_child = jnp.full(len(times), -np.inf).at[tree.parent[:-1]].max(times[:-1])
        modes, gaps = _modes(tree), (times - older_child)[num_taxa:]
        return jnp.zeros(modes.shape[1]), Spacing(tree.heights[:num_taxa], jnp.log(gaps), modes)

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


def _modes(tree: TimeTree) -> Array:
    """All gaps alike, the root's alone, and each by its clade's size and by its oldest tip."""
    num_taxa = len(tree.taxa)
    sizes = reduce_subtrees(tree.parent, jnp.ones(tree.num_nodes))[num_taxa:]
    floors = oldest_tips(tree.parent, tree.heights[:num_taxa])[num_taxa:]
    modes = [
        jnp.ones(num_taxa - 1),
        jnp.zeros(num_taxa - 1).at[-1].set(1.0),
        jnp.log(sizes / 3) / np.log(num_taxa),
        floors / jnp.maximum(floors[-1], 1e-300),
    ]
    return jnp.stack(modes, axis=1) / num_taxa**0.5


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

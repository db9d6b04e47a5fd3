"""A first dated tree, from one whose lengths are numbers of changes."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from numpyro_phylo.distributions.calibrations import Calibration
from numpyro_phylo.trees.rooting import clock_misfits
from numpyro_phylo.trees.time_tree import TimeTree
from numpyro_phylo.trees.traversal import hung_beside, oldest_tips, reduce_subtrees, sum_paths

_LEAST_GAP = 0.1  # in changes
_LEAST_SHARE = 1e-6  # The same, of the root's height.
_LEAST_CORRELATION = 0.3


def rooted_by_dates(
    parent: Array, changes: Array, tips: Array, clades: np.ndarray
) -> tuple[Array, Array]:
    """Root an unrooted tree on the branch from whose middle distances best follow the dates.

    :param clades: shape (taxa, clades), true for the members of each that the root must not split.
    """
    size, num_taxa = len(parent), len(tips)
    members = reduce_subtrees(parent, jnp.pad(clades.astype(int), ((0, size - num_taxa), (0, 0))))
    splits_clade = ((members > 0) & (members < members[-1])).any(axis=1)
    misfits = clock_misfits(parent, changes, -tips, 0.5)
    node = jnp.argmin(jnp.where(splits_clade[:-1], np.inf, misfits))
    ends, half = jnp.stack([node, parent[node]]), changes[node] / 2
    parent, lengths = hung_beside(node, parent, changes)
    return jnp.append(parent.at[ends].set(size), np.int32(-1)), lengths.at[ends].set(half)


def speed_by_dates(parent: Array, changes: Array, tips: Array, otherwise: Any) -> Array:
    """Changes in a unit of time, if distances from the root clearly follow the dates."""
    dates, depths = tips.mean() - tips, sum_paths(parent, jnp.append(changes, 0.0))[: len(tips)]
    slope = dates @ (depths - depths.mean()) / (dates @ dates)
    return jnp.where(
        slope * dates.std() > _LEAST_CORRELATION * depths.std() + 1e-9, slope, otherwise
    )


def rough_heights(parent: Array, changes: Array, tips: Array, speed: Any) -> Array:
    """Of the inner nodes: the mean of what their tips suggest, but above their children."""
    num_taxa, depths = len(tips), sum_paths(parent, jnp.append(changes, 0.0)) / speed
    by_tip = jnp.stack([jnp.ones(num_taxa), tips + depths[:num_taxa]], axis=1)
    count, total = reduce_subtrees(parent, jnp.pad(by_tip, ((0, num_taxa - 1), (0, 0)))).T
    heights = (total / count - depths).at[:num_taxa].set(tips)
    return above_children(parent, heights, _LEAST_GAP / speed)


def calibrated(tree: TimeTree, targets: list[tuple[Calibration, Array]]) -> TimeTree:
    """Stretch each clade, the largest first, to the height that it is paired with."""
    if not targets:
        return tree
    parent, heights, num_taxa = tree.parent, tree.heights, len(tree.taxa)
    floors = oldest_tips(parent, heights[:num_taxa])
    for i, (each, target) in enumerate(sorted(targets, key=lambda pair: -len(pair[0].members))):
        node = tree.common_ancestor(each.taxa)[0]
        factor = (target - floors[node]) / (heights[node] - floors[node])
        factor = jnp.where(jnp.isfinite(factor) & (factor > 0), factor, 1.0)
        is_moved = (sum_paths(parent, 1 * (np.arange(len(parent)) == node)) > 0) | (i == 0)
        heights = jnp.where(is_moved, floors + factor * (heights - floors), heights)
    inner = above_children(parent, heights, _LEAST_SHARE * heights[-1])
    return TimeTree(parent, heights.at[num_taxa:].set(inner), tree.taxa, tree.present)


def above_children(parent: Array, heights: Array, gap: Any) -> Array:
    """The heights of the inner nodes, each raised to at least so far above its children."""
    rises = gap * sum_paths(parent, jnp.ones(len(parent)))
    return (-reduce_subtrees(parent, -heights - rises, "min") - rises)[len(parent) // 2 + 1 :]

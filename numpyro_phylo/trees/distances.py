"""Distances between trees, from the splits that they share, and between the tips of one."""

import math
from collections.abc import Callable

import numpy as np
from scipy import sparse

from numpyro_phylo.trees.clades import depths, walk_down
from numpyro_phylo.trees.splits import Splits
from numpyro_phylo.trees.time_tree import TimeTree
from numpyro_phylo.trees.tree import Tree

_NODES_AT_ONCE = 2_000_000


def robinson_foulds(first: Tree, second: Tree, rooted: bool | None = None) -> np.ndarray:
    """The number of splits that are in just one of two trees. Batches broadcast.

    :param rooted: whether to count clades, and not splits. By default, if both trees are dated.

    >>> from numpyro_phylo import parse_newick
    >>> int(robinson_foulds(parse_newick("(a,b,(c,d));"), parse_newick("(a,c,(b,d));")))
    2
    """
    return _squared_distances(first, second, rooted, lambda splits: splits.is_counted).astype(int)


def branch_score(first: Tree, second: Tree, rooted: bool | None = None) -> np.ndarray:
    """The distance of Kuhner and Felsenstein (1994). It is used as `robinson_foulds` is.

    It is the root of the sum of the squared differences in each split's length, trivial splits
    included. A split that a tree lacks has length zero there.
    """
    return np.sqrt(_squared_distances(first, second, rooted, Splits.lengths))


def _squared_distances(
    first: Tree, second: Tree, rooted: bool | None, weigh: Callable[[Splits], np.ndarray]
) -> np.ndarray:
    if rooted is None:
        rooted = isinstance(first, TimeTree) and isinstance(second, TimeTree)
    splits = Splits([first, second], rooted)
    kept = splits.is_counted
    entries = weigh(splits)[kept].astype(float), splits.of_branch[kept]
    weights = sparse.csr_array((*entries, np.r_[0, kept.sum(axis=1).cumsum()]))
    weights.sort_indices()

    num_first = math.prod(first.batch_shape)
    rows, others = np.broadcast_arrays(
        np.arange(num_first).reshape(first.batch_shape),
        np.arange(num_first, len(kept)).reshape(second.batch_shape),
    )
    found, step = np.empty(rows.shape), max(_NODES_AT_ONCE // kept.shape[1], 1)
    for part in (slice(start, start + step) for start in range(0, found.size, step)):
        differences = weights[rows.flat[part]] - weights[others.flat[part]]
        found.flat[part] = differences.power(2).sum(axis=1)
    return found[()]


def path_lengths(tree: Tree) -> np.ndarray:
    """The length of the path between each two taxa of a known tree, in the order of its `taxa`."""
    if tree.batch_shape:
        return np.array([path_lengths(each) for each in tree])
    parent, num_taxa = np.asarray(tree.parent), len(tree.taxa)
    depth = depths(parent, np.asarray(tree.branch_lengths))
    (children, downwards), forks = walk_down(parent.tolist()), np.zeros((num_taxa, num_taxa))
    below = {tip: np.array([tip]) for tip in range(num_taxa)}
    for node in reversed(downwards):
        tips = below.get(node, np.zeros(0, int))
        for others in map(below.pop, children[node]):
            forks[tips[:, None], others], tips = depth[node], np.append(tips, others)
        below[node] = tips
    found = depth[:num_taxa, None] + depth[:num_taxa] - 2 * (forks + forks.T)
    np.fill_diagonal(found, 0.0)
    return found

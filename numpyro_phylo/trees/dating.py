"""Turning a rooted tree from elsewhere into a `TimeTree`."""

from collections import deque
from typing import Any

import numpy as np

from numpyro_phylo.data.dates import TipDates
from numpyro_phylo.data.errors import InputError
from numpyro_phylo.trees.clades import depths, walk_down
from numpyro_phylo.trees.time_tree import TimeTree
from numpyro_phylo.trees.tree import Tree, stack_trees

# As shares of the root's height: what rounding explains, and what a summary tree's averaging does.
_ROUNDING, _LARGEST_MISFIT = 1e-4, 0.05


def dated(tree: Tree, dates: TipDates | None = None) -> TimeTree:
    """A rooted tree whose lengths are times, or a batch of them, as a `TimeTree`.

    Branches of length zero resolve its polytomies. With `dates`, the tree is placed in the calendar
    where its tips fit them best. Otherwise its youngest tip is at date zero.

    >>> from numpyro_phylo import parse_newick
    >>> dated(parse_newick("((a:1,b:2):1,c:1);")).heights
    array([1., 0., 2., 2., 3.])
    """
    if dates is not None:
        tree = tree.with_taxa(dates.taxa, dates.source)
    tree = _binary(tree)
    below_root = depths(tree.parent, _checked(tree))
    tips, present = below_root[..., : len(tree.taxa)], 0.0 if dates is None else dates.present
    if dates is None:
        root_height = tips.max(axis=-1, keepdims=True)
    else:
        root_height = present - _root_date(tips, dates, tree)
    heights = np.subtract(root_height, below_root, out=below_root)
    return TimeTree(tree.parent, heights, tree.taxa, present, tree.annotations, tree.source)


def _binary(trees: Tree) -> Tree:
    """Binary trees keep their node numbers."""
    flat, num_taxa = stack_trees(trees), len(trees.taxa)
    pairs = np.repeat(np.arange(num_taxa, trees.num_nodes), 2)
    if not (len(pairs) == trees.num_branches and (np.sort(flat.parent[:, :-1]) == pairs).all()):
        flat = stack_trees(map(rooted_binary, flat))
    return flat.with_batch_shape(*trees.batch_shape)


def tip_dates_of(tree: Tree) -> TipDates:
    """Tips that only rounding keeps from the present are put there."""
    if tree.batch_shape:
        raise ValueError(f"Expected one tree, found a batch of shape {tree.batch_shape}.")
    own = tree if isinstance(tree, TimeTree) else dated(tree)
    dates = np.asarray(own.dates[: len(tree.taxa)])
    is_present = own.present - dates < _ROUNDING * float(own.root_height)
    dates = np.where(is_present, own.present, dates)
    return TipDates(tree.taxa, dates, source=tree.source, present=own.present)


def rooted_binary(tree: Tree) -> Tree:
    """With polytomies resolved. Children come before their parents."""
    num_taxa, old_lengths = len(tree.taxa), np.asarray(tree.branch_lengths).tolist()
    if tree.num_nodes == 2 or num_taxa < 2:
        raise InputError(f"{tree.source} must have a root and at least two taxa.")
    children, downwards = walk_down(np.asarray(tree.parent).tolist())

    size, new, joint = 2 * num_taxa - 1, list(range(tree.num_nodes)), num_taxa
    parent, lengths = np.full(size, -1, np.int32), np.zeros(size)
    for node in (node for node in reversed(downwards) if children[node]):
        waiting = deque(new[child] for child in children[node])
        lengths[list(waiting)] += [old_lengths[child] for child in children[node]]
        while len(waiting) > 1:
            parent[[waiting.popleft(), waiting.popleft()]] = joint
            waiting.append(joint)
            joint += 1
        new[node] = waiting[0]
    kept = [node for node in downwards if len(children[node]) != 1]
    annotations = {key: np.full(size, None) for key in tree.annotations}
    for key, values in tree.annotations.items():
        annotations[key][np.array(new)[kept]] = values[kept]
    return Tree(parent, lengths[:-1], tree.taxa, annotations, tree.source)


def _checked(tree: Tree) -> np.ndarray:
    lengths = np.asarray(tree.branch_lengths)
    if not np.isfinite(lengths).all():
        raise InputError(f"{tree.source} lacks some branch lengths, so it cannot be dated.")
    if (lengths.min(axis=-1) < -_ROUNDING * lengths.max(axis=-1)).any():
        raise InputError(
            f"{tree.source} has a branch of length {lengths.min():g}, so a node is older than its "
            "parent. Use a sampled tree, or a summary with common-ancestor heights."
        )
    return np.maximum(lengths, 0.0)


def _root_date(tips: np.ndarray, dates: TipDates, tree: Tree) -> np.ndarray:
    """The median of both ends of the ranges lies within all of them, if any date does."""
    ends = np.concatenate([dates.earliest - tips, dates.latest - tips], axis=-1)
    root = np.median(ends, axis=-1, keepdims=True)
    check_fit(root + tips, tips.max(axis=-1, keepdims=True), dates, tree)
    return root


def check_fit(found: np.ndarray, height: Any, dates: TipDates, tree: Tree) -> None:
    """Refuse a tree, or a batch of them, whose tips are far from their dates."""
    misfits = abs(found - np.clip(found, dates.earliest, dates.latest))
    if len(bad := np.argwhere(misfits > _LARGEST_MISFIT * height)):
        tip = bad[0, -1]
        raise InputError(
            f"{tree.source} does not fit {dates.source}: it puts {tree.taxa[tip]!r} at "
            f"{found[*bad[0]]:g}, not {dates.midpoints[tip]:g}. It must be rooted, with lengths in "
            "the unit of the dates. To date a tree of substitutions, use FixedTopology."
        )

"""Turning a rooted tree from elsewhere into a `TimeTree`."""

from collections import deque
from typing import Any

import numpy as np

from numpyro_phylo.data.dates import TipDates
from numpyro_phylo.data.errors import InputError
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
    if tree.batch_shape:
        flat = stack_trees(dated(each, dates) for each in stack_trees(tree))
        return flat[np.arange(len(flat)).reshape(tree.batch_shape)]  # type: ignore[return-value]
    if dates is not None:
        tree = tree.with_taxa(dates.taxa, dates.source)
    parent, lengths = rooted_binary(tree)
    lengths, depths = _checked(lengths, tree), np.zeros(len(parent))
    for node in reversed(range(len(lengths))):
        depths[node] = depths[parent[node]] + lengths[node]
    tips = depths[: len(tree.taxa)]
    if dates is None:
        return TimeTree(parent, tips.max() - depths, tree.taxa, source=tree.source)
    heights = dates.present - _root_date(tips, dates, tree) - depths
    return TimeTree(parent, heights, tree.taxa, dates.present, source=tree.source)


def tip_dates_of(tree: Tree) -> TipDates:
    """Tips that only rounding keeps from the present are put there."""
    if tree.batch_shape:
        raise ValueError(f"Expected one tree, found a batch of shape {tree.batch_shape}.")
    own = tree if isinstance(tree, TimeTree) else dated(tree)
    dates = np.asarray(own.dates[: len(tree.taxa)])
    is_present = own.present - dates < _ROUNDING * float(own.root_height)
    dates = np.where(is_present, own.present, dates)
    return TipDates(tree.taxa, dates, source=tree.source, present=own.present)


def rooted_binary(tree: Tree) -> tuple[np.ndarray, np.ndarray]:
    """Parents and lengths, with polytomies resolved. Children come before their parents."""
    num_taxa, old_lengths = len(tree.taxa), np.asarray(tree.branch_lengths).tolist()
    if tree.num_nodes == 2 or num_taxa < 2:
        raise InputError(f"{tree.source} must have a root and at least two taxa.")
    children: list[list[int]] = [[] for _ in range(tree.num_nodes)]
    for node, above in enumerate(np.asarray(tree.parent).tolist()):
        if above >= 0:
            children[above].append(node)
    downwards = [tree.num_nodes - 1]
    for node in downwards:
        downwards += children[node]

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
    return parent, lengths[:-1]


def _checked(lengths: np.ndarray, tree: Tree) -> np.ndarray:
    if not np.isfinite(lengths).all():
        raise InputError(f"{tree.source} lacks some branch lengths, so it cannot be dated.")
    if lengths.min() < -_ROUNDING * lengths.max():
        raise InputError(
            f"{tree.source} has a branch of length {lengths.min():g}, so a node is older than its "
            "parent. Use a sampled tree, or a summary with common-ancestor heights."
        )
    return np.maximum(lengths, 0.0)


def _root_date(depths: np.ndarray, dates: TipDates, tree: Tree) -> float:
    """The median of both ends of the ranges lies within all of them, if any date does."""
    root = float(np.median([dates.earliest - depths, dates.latest - depths]))
    check_fit(root + depths, depths.max(), dates, tree)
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

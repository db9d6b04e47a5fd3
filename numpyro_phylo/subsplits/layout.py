"""The subsplits and choices of a tree, as given or under all its rootings.

Each node v of a rooted binary tree of m nodes has two clades: number v is the taxa below it, and
m + v is the rest. It has three subsplits: v divides the taxa below it, m + v divides the rest, and
2m + v is the root subsplit if the root moves to its branch. So 2n - 3 rootings of n - 1 choices
each draw on only 6m choices in all.
"""

from typing import Any, NamedTuple

import numpy as np


class Kinds(NamedTuple):
    """A value for each kind of choice at a node v. The tree as given has only the first."""

    down: Any  # Divides v's clade, when the root is not below v's parent.
    root: Any  # Puts the root on v's branch.
    root_down: Any  # Then divides v's clade,
    root_up: Any  # and the rest.
    across: Any  # Divides the clade of v's sibling, when the root is on or below v's branch.
    up: Any  # Then divides the taxa that are not below v's parent.


class Layout(NamedTuple):
    """Each field has shape (..., kinds × m). What is absent is -1."""

    left: Any  # For each subsplit, its two clades
    right: Any
    divided: Any  # and their union.
    above: Any  # For each choice, the subsplit before it
    chosen: Any  # and its own.


def take(values: Any, places: Any) -> Any:
    """Index each tree's values by its own places."""
    return np.take_along_axis(values, places, axis=-1)


def family(parent: Any) -> tuple[Any, Any, Any]:
    """The two children of each node, and its sibling, or -1."""
    num_nodes = parent.shape[-1]
    children = np.argsort(parent[..., :-1], axis=-1).astype(parent.dtype)
    none = np.full((*parent.shape[:-1], num_nodes // 2 + 1), -1, parent.dtype)
    first, second = (np.concatenate([none, children[..., i::2]], axis=-1) for i in range(2))
    sibling = take(first + second, parent) - np.arange(num_nodes, dtype=parent.dtype)
    return first, second, np.where(parent < 0, -1, sibling)


def lay_out(parent: Any, all_rootings: bool) -> Layout:
    """With `all_rootings`, the given root must be on the branch of the first taxon."""
    m = parent.shape[-1]
    v = np.broadcast_to(np.arange(m, dtype=parent.dtype), parent.shape)
    first, second, sibling = family(parent)
    down = np.where(first < 0, -1, v)
    if not all_rootings:
        return Layout(first, second, v, parent, down)

    # The given root's two branches are one, for which the first taxon's sibling stands.
    root = np.where((v > 0) & (parent >= 0), 2 * m + v, -1)
    up = np.where((parent >= 0) & (parent < m - 1), m + v, -1)
    none = np.full_like(v, -1)

    def where_any(subsplit: Any, value: Any) -> Any:
        return np.where(subsplit < 0, -1, value)

    fields = (
        (first, where_any(up, sibling), where_any(root, v)),
        (second, where_any(up, m + parent), where_any(root, m + v)),
        (v, m + v, np.full_like(v, m - 1)),
        Kinds(down=parent, root=none, root_down=root, root_up=root, across=up, up=up),
        Kinds(
            down=down,
            root=root,
            root_down=where_any(root, down),
            root_up=up,
            across=where_any(up, take(down, sibling)),
            up=where_any(up, take(up, parent)),
        ),
    )
    return Layout(*(np.concatenate(field, axis=-1) for field in fields))

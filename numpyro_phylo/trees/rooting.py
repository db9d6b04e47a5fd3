"""Giving a known tree a root: by an outgroup, at its midpoint, or by the dates of its tips."""

from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from numpyro_phylo.data.dates import TipDates
from numpyro_phylo.data.errors import InputError
from numpyro_phylo.data.taxa import describe_names, find_taxa
from numpyro_phylo.trees.clades import Clades, depths
from numpyro_phylo.trees.reshaping import hung_from, link, neighbours_in, unrooted
from numpyro_phylo.trees.splits import Splits
from numpyro_phylo.trees.traversal import reduce_subtrees, sum_paths
from numpyro_phylo.trees.tree import Tree

_SHARES = np.linspace(0, 1, 101)
# How the keys start that describe a rooted tree's branch, and not the node below it.
_OF_BRANCHES = "label", "posterior", "prob", "length", "rate"

#: A branch, by the node below it, and how much of its length lies below the root.
_Place = tuple[int, float]


def rooted(
    tree: Tree, outgroup: Iterable[str] | None = None, *, dates: TipDates | None = None
) -> Tree:
    """The tree with a new root, by default halfway along its longest path.

    Annotations, such as support, stay with their splits.

    :param outgroup: put the root in the middle of the branch that leads to just these taxa.
    :param dates: put it where distances to the tips best follow their dates, by least squares.

    >>> from numpyro_phylo import parse_newick
    >>> rooted(parse_newick("(a:1,b:1,(c:1,d:7)0.9:2);")).to_newick()
    '(((a:1.0,b:1.0)0.9:2.0,c:1.0):2.0,d:5.0);'
    """
    plain = unrooted(tree)
    if outgroup is not None and dates is not None:
        raise ValueError("Give either an outgroup or dates, not both.")
    if outgroup is None and not plain.has_lengths:
        raise InputError(f"{tree.source} lacks some branch lengths. Root it by an outgroup.")
    if outgroup is not None:
        node, share = _above(plain, outgroup), 0.5
    else:
        node, share = _midpoint(plain) if dates is None else _by_dates(plain, dates)

    neighbours, root, above = neighbours_in(plain), plain.num_nodes, int(plain.parent[node])
    length, neighbours[root] = neighbours[node].pop(above), {}
    del neighbours[above][node]
    link(neighbours, root, node, share * length)
    link(neighbours, root, above, length - share * length)
    new = Tree(*hung_from(root, neighbours, len(tree.taxa)), tree.taxa, source=tree.source)
    return _with_annotations_of(tree, new)


def _above(tree: Tree, outgroup: Iterable[str]) -> int:
    members, num_taxa = np.unique(find_taxa(outgroup, tree.taxa, tree.source)), len(tree.taxa)
    if not 0 < len(members) < num_taxa:
        raise InputError("An outgroup must have some of the taxa, but not all.")
    side = np.setdiff1d(np.arange(num_taxa), members) if members[0] == 0 else members
    splits = Splits(tree)
    (nodes,) = np.nonzero(splits.sizes[splits.of_branch[0]] == len(side))
    for node, found in zip(nodes, splits.sides(splits.of_branch[0, nodes]), strict=True):
        if np.array_equal(np.sort(found), side):
            return int(node)
    raise InputError(
        f"No branch of {tree.source} separates {describe_names([tree.taxa[i] for i in members])} "
        "from the other taxa. Use an outgroup that is a clade of it, such as just one of these."
    )


def _midpoint(tree: Tree) -> _Place:
    """The deepest tip is an end of a longest path, and the middle of that path lies above it."""
    num_taxa, lengths = len(tree.taxa), tree.branch_lengths
    if num_taxa == 2:
        return 0, 0.5
    depth = depths(tree.parent, lengths)
    node = int(depth[:num_taxa].argmax())
    others = np.delete(np.arange(num_taxa), node)
    clades = Clades.of(tree.parent[None], num_taxa)
    (forks,) = clades.common_ancestors(np.full_like(others, node), others)
    middle = (depth[node] - (depth[others] - 2 * depth[forks]).max()) / 2
    while depth[tree.parent[node]] > max(middle, 0.0):
        node = int(tree.parent[node])
    return node, min((depth[node] - middle) / lengths[node], 1.0) if lengths[node] else 0.5


def _by_dates(tree: Tree, dates: TipDates) -> _Place:
    times = dates.select_taxa(tree.taxa).midpoints
    if not np.ptp(times):
        raise InputError(f"All taxa have one date in {dates.source}, which places no root.")
    at_shares = jax.jit(jax.vmap(clock_misfits, (None, None, None, 0)))
    with jax.enable_x64(True):
        misfits = np.asarray(at_shares(tree.parent, tree.branch_lengths, times, _SHARES))
    share, node = np.unravel_index(misfits.argmin(), misfits.shape)
    return int(node), 1 - _SHARES[share]


def clock_misfits(parent: Array, lengths: Array, dates: Array, share: Any) -> Array:
    """The squared residuals of distance on date, with a root so far down each branch.

    The sums that each regression needs differ between neighbours by terms of the branch between.
    A slope may not be negative.
    """
    num_taxa, dates, lengths = len(dates), dates - dates.mean(), jnp.append(lengths, 0.0)
    depth = sum_paths(parent, lengths)
    by_tip = jnp.stack([jnp.ones(num_taxa), dates, depth[:num_taxa]], axis=1)
    by_node = jnp.pad(by_tip, ((0, len(parent) - num_taxa), (0, 0)))
    count, date_sum, depth_sum = reduce_subtrees(parent, by_node).T

    def at_roots(at_top: Array, step: Any) -> tuple[Array, Array]:
        at_parents = (at_top + sum_paths(parent, step(lengths)))[parent]
        return at_parents + step(lengths * share), at_parents

    sums, sums_above = at_roots(depth_sum[-1], lambda x: x * (num_taxa - 2 * count))
    products, _ = at_roots(dates @ depth[:num_taxa], lambda x: -2 * x * date_sum)
    inside = depth_sum - count * (depth - lengths)
    squares, _ = at_roots(
        (depth[:num_taxa] ** 2).sum(),
        lambda x: num_taxa * x**2 + 2 * x * (sums_above - 2 * inside),
    )
    explained = jnp.maximum(products, 0.0) ** 2 / jnp.maximum(dates @ dates, 1e-300)
    return (squares - sums**2 / num_taxa - explained)[:-1]


def _with_annotations_of(old: Tree, new: Tree) -> Tree:
    """A clade keeps all of its own. One that is new takes those of the branch above it."""
    was, now = (Clades.of(np.asarray(x.parent)[None], len(old.taxa)).keys[0, 0] for x in (old, new))
    nodes = {key: node for node, key in enumerate(was.tolist())}
    same, opposite = (
        np.array([nodes.get(x, -1) for x in each.tolist()]) for each in (now, now ^ now[-1])
    )
    is_tip = np.minimum(opposite, np.arange(len(opposite))) < len(old.taxa)
    opposite[is_tip] = -1  # A tip's annotations are its own.
    if (same < 0).any():
        same[-1] = -1  # This is another root.
    for key, values in old.annotations.items():
        padded = np.append(values, np.array(None))
        new.annotations[key] = found = padded[same]
        if not old.has_root or key.startswith(_OF_BRANCHES):
            (lacking,) = np.nonzero([x is None for x in found])
            found[lacking] = padded[opposite[lacking]]
    return new

"""Trees from distances: neighbour joining and UPGMA, and their derivatives."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from numpyro_phylo.compiled.arrays import as_floats, floats, is_concrete, require_x64
from numpyro_phylo.data.errors import InputError
from numpyro_phylo.data.taxa import checked_taxa
from numpyro_phylo.trees.time_tree import TimeTree
from numpyro_phylo.trees.traversal import canonical_numbering, hung_beside
from numpyro_phylo.trees.tree import Tree

#: In place of the slots of each join, to have them chosen.
ANY_ORDER = np.zeros((0, 2), np.int32)


def neighbor_joining(distances: ArrayLike, taxa: Iterable[str] | None = None) -> Tree:
    """The tree of Saitou and Nei (1987). Its lengths may be negative.

    They can be differentiated in reverse mode, in quadratic time, with the topology held fixed.

    :param distances: a symmetric matrix, or a pandas table with the taxa for its labels.

    >>> neighbor_joining([[0, 3, 4], [3, 0, 5], [4, 5, 0]], ["a", "b", "c"]).to_newick()
    '(a:1.0,b:2.0,c:3.0);'
    """
    matrix, names = checked_distances(distances, taxa)
    parent, lengths, _ = by_neighbours(matrix, ANY_ORDER)
    return Tree(parent, lengths, names)


def upgma(distances: ArrayLike, taxa: Iterable[str] | None = None) -> TimeTree:
    """The tree of average linkage, whose heights are half its distances. See `neighbor_joining`."""
    matrix, names = checked_distances(distances, taxa)
    parent, inner, _ = by_averages(matrix, ANY_ORDER)
    return TimeTree(parent, jnp.pad(inner, (len(names), 0)), names)


def checked_distances(distances: Any, taxa: Iterable[str] | None) -> tuple[Any, tuple[str, ...]]:
    require_x64()
    if hasattr(distances, "columns"):
        taxa = list(distances.index if taxa is None else taxa)
        if missing := [x for x in taxa if x not in distances.index or x not in distances.columns]:
            raise InputError(f"The table of distances lacks a row or a column for {missing[0]!r}.")
        distances = distances.loc[taxa, taxa].to_numpy()
    if taxa is None:
        raise InputError("A matrix of distances needs its taxa. Pass them, or a labelled table.")
    matrix, names = as_floats(distances), checked_taxa(taxa, "the distances")
    if len(names) < 2 or matrix.shape != (len(names),) * 2:
        raise InputError(
            f"Expected a square matrix of distances between at least two taxa, found shape "
            f"{matrix.shape} for {len(names)} taxa."
        )
    if is_concrete(matrix):
        is_bad = ~np.isfinite(matrix) | (abs(matrix - matrix.T) > 1e-3 * np.nanmax(abs(matrix)))
        for i, j in np.argwhere(is_bad)[:1]:
            raise InputError(
                f"Distances must be finite and symmetric, but that from {names[i]!r} to "
                f"{names[j]!r} is {matrix[i, j]}, and the other way {matrix[j, i]}."
            )
        for i in np.flatnonzero(abs(np.diagonal(matrix)) > 1e-2 * abs(matrix).max())[:1]:
            raise InputError(
                f"The distance from {names[i]!r} to itself is {matrix[i, i]}, and must be zero. "
                "Are these similarities?"
            )
    return (matrix + matrix.T) / 2, names


@jax.jit
def by_neighbours(distances: Array, slots: Array) -> tuple[Array, Array, Array]:
    """The parents and lengths, numbered as in a sampled tree, and the slots of the joins."""
    joins = _join(True, distances, slots)
    if len(distances) == 2:
        return jnp.array([1, -1], np.int32), joins.gaps, joins.slots
    halves = (joins.gaps[:, None] + joins.leans[:, None] * np.array([1, -1])) / 2
    top = 2 * len(distances) - 3  # The last two nodes are linked, and not joined.
    parent = jnp.minimum(_parents(joins.children)[:-1], top).at[top].set(-1)
    lengths = jnp.zeros(top + 1).at[joins.children].set(halves.at[-1].set(joins.gaps[-1]))
    return *canonical_numbering(*hung_beside(0, parent, lengths[:-1])), joins.slots


@jax.jit
def by_averages(distances: Array, slots: Array) -> tuple[Array, Array, Array]:
    """The parents, the heights of the inner nodes, and the slots. Numbers follow the topology."""
    joins = _join(False, distances, slots)
    heights = jnp.pad(joins.gaps / 2, (len(distances), 0))
    parent, below_root = canonical_numbering(_parents(joins.children), heights)
    return parent, jnp.append(below_root[len(distances) :], heights[-1]), joins.slots


def _parents(children: Array) -> Array:
    made = len(children) + 1 + np.arange(len(children), dtype=np.int32)
    return jnp.full(2 * len(children) + 1, -1, np.int32).at[children].set(made[:, None])


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _join(by_neighbours: bool, distances: Array, slots: Array) -> Any:
    from numpyro_phylo.compiled import ffi  # These load Numba.
    from numpyro_phylo.trees.joining_kernel import join_all, memory

    return ffi.call(join_all, (distances, int(by_neighbours), slots), memory(len(distances)))[0]


def _join_forward(by_neighbours: bool, distances: Array, slots: Array) -> tuple[Any, Any]:
    joins = _join(by_neighbours, distances, slots)
    return joins, joins


def _join_backward(by_neighbours: bool, joins: Any, cotangents: Any) -> tuple[Array, None]:
    from numpyro_phylo.compiled import ffi
    from numpyro_phylo.trees.joining_kernel import undo_joins

    inputs = joins._replace(gaps=cotangents.gaps, leans=cotangents.leans), int(by_neighbours)
    size = len(joins.gaps) + 1
    return ffi.call(undo_joins, inputs, (floats(size, size),))[0], None


_join.defvjp(_join_forward, _join_backward)

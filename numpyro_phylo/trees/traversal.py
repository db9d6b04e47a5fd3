"""Traceable passes over a parent array, in a number of rounds logarithmic in the nodes."""

from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax, random


def _ancestors(parent: Array) -> Array:
    """Parents, with "none" out of bounds so that scatters drop it."""
    return jnp.where(parent < 0, len(parent), parent)


def _twice_as_far(ancestor: Array) -> Array:
    return ancestor.at[ancestor].get(mode="fill", fill_value=len(ancestor))


def reduce_subtrees(parent: Array, values: Array, how: Literal["add", "min"] = "add") -> Array:
    """Combine the value of each node with those of all nodes below it."""

    def double(_: int, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        total, ancestor = carry
        return getattr(total.at[ancestor], how)(total, mode="drop"), _twice_as_far(ancestor)

    return lax.fori_loop(0, len(parent).bit_length(), double, (values, _ancestors(parent)))[0]


def oldest_tips(parent: Array, tips: Array) -> Array:
    """For each node of a dated tree, the greatest height of a tip below it."""
    return -reduce_subtrees(parent, -jnp.pad(tips, (0, len(parent) - len(tips))), "min")


def postorder(parent: Array) -> Array:
    """The nodes other than the root, children before parents."""
    sizes = reduce_subtrees(parent, jnp.ones_like(parent))
    return jnp.argsort(sizes[:-1])


def sum_paths(parent: Array, values: Array) -> Array:
    """Add to the value of each node those of all nodes above it."""

    def double(_: int, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        total, ancestor = carry
        return total + total.at[ancestor].get(mode="fill", fill_value=0), _twice_as_far(ancestor)

    return lax.fori_loop(0, len(parent).bit_length(), double, (values, _ancestors(parent)))[0]


def solve_down(parent: Array, factors: Array, offsets: Array) -> Array:
    """Solve x = offset + factor × (the parent's x). The last node is the root, with factor zero."""

    def double(_: int, maps: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        above, factors, offsets = maps
        return above[above], factors * factors[above], offsets + factors * offsets[above]

    start = parent.at[-1].set(len(parent) - 1), factors, offsets
    return lax.fori_loop(0, len(parent).bit_length(), double, start)[2]


def shuffled_numbering(key: Array, parent: Array) -> tuple[Array, Array]:
    """A rooted binary tree with its inner nodes but the root renumbered, and each one's number."""
    new, inner = jnp.arange(len(parent), dtype=parent.dtype), slice(len(parent) // 2 + 1, -1)
    new = new.at[inner].set(random.permutation(key, new[inner]))
    return parent.at[new[:-1]].set(new[parent[:-1]]), new


class Visits(NamedTuple):
    """The nodes other than the root, in the order visited."""

    node: Array
    slot: Array  # The height of the stack at the node. A first child shares its parent's.
    is_first: Array  # Whether it comes before its siblings.
    is_leaf: Array
    is_used: Array  # Whether it hangs from the root, unlike padding.


def depth_first(parent: Array) -> Visits:
    """A postorder that takes the largest child first, so that no slot exceeds log2(nodes)."""
    nodes, sizes = jnp.arange(len(parent)), reduce_subtrees(parent, jnp.ones(len(parent), int))
    by_family = jnp.lexsort((-sizes, parent))
    families, before = parent[by_family], sizes[by_family].cumsum() - sizes[by_family]
    eldest = lax.cummax(jnp.where(families == jnp.roll(families, 1), 0, nodes))
    # How many nodes lie under a node's earlier siblings.
    offsets = jnp.zeros_like(sizes).at[by_family].set((before - before[eldest]) * (families >= 0))
    steps = jnp.stack([offsets, offsets > 0, nodes == nodes[-1]], axis=1)
    starts, slots, roots = sum_paths(parent, steps).T
    order = jnp.argsort((starts + sizes)[:-1])
    return Visits(order, slots[order], offsets[order] == 0, sizes[order] == 1, roots[order] > 0)


@jax.jit
def hung_beside(node: int | Array, parent: Array, lengths: Array) -> tuple[Array, Array]:
    """The same tree with this node's parent at the top, and a length for every node."""
    from numpyro_phylo.compiled import ffi  # These load Numba.
    from numpyro_phylo.trees.numbering_kernel import turn_path

    by_node = jax.ShapeDtypeStruct(parent.shape, parent.dtype)
    turned, source = ffi.call(turn_path, (jnp.asarray(node, int), parent), (by_node, by_node))
    return turned, jnp.append(lengths, 0.0)[source]


@jax.jit
def canonical_numbering(parent: Array, branch_lengths: Array) -> tuple[Array, Array]:
    """Number the inner nodes of a binary tree, rooted beside tip 0, by clade size and first tip.

    The numbers then depend on the topology alone, and so does anything that a model does with them.
    """
    from numpyro_phylo.compiled import ffi
    from numpyro_phylo.trees.numbering_kernel import Counts, number_by_size

    by_node = jax.ShapeDtypeStruct(parent.shape, parent.dtype)
    outputs = by_node, by_node, Counts(*[by_node] * len(Counts._fields))
    renumbered, old, _ = ffi.call(number_by_size, (parent,), outputs)
    return renumbered, branch_lengths[old[:-1]]

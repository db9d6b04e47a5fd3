"""Traceable passes over a parent array, in a number of rounds logarithmic in the nodes."""

from typing import Literal

import jax
import jax.numpy as jnp
from jax import Array, lax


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


def postorder(parent: Array) -> Array:
    """The nodes other than the root, children before parents."""
    sizes = reduce_subtrees(parent, jnp.ones_like(parent))
    return jnp.argsort(sizes[:-1])


@jax.jit
def canonical_numbering(parent: Array, branch_lengths: Array) -> tuple[Array, Array]:
    """Number the inner nodes of a binary tree, rooted beside tip 0, by clade size and first tip.

    The numbers then depend on the topology alone, and so does anything that a model does with them.
    """
    num_nodes = len(parent)
    num_taxa = num_nodes // 2 + 1
    nodes = jnp.arange(num_nodes)
    size = reduce_subtrees(parent, jnp.ones_like(nodes))
    first_tip = reduce_subtrees(parent, nodes, "min")
    old = jnp.argsort(size * num_taxa + first_tip)
    new = jnp.zeros_like(parent).at[old].set(nodes.astype(parent.dtype))
    return new[parent[old]].at[-1].set(-1), branch_lengths[old[:-1]]

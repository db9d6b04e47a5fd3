"""Turning trees into rooted binary parent arrays of 2n - 1 nodes, and back.

An unrooted tree gets its root on the branch of the first taxon.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array

from numpyro_phylo.data.errors import InputError
from numpyro_phylo.trees.traversal import hung_beside
from numpyro_phylo.trees.tree import Tree


def rooted_parents(trees: Tree, keep_root: bool) -> np.ndarray:
    """Shape (trees, 2n - 1), for known trees. Padding and nodes with one child are removed."""
    num_taxa = len(trees.taxa)
    parent = np.asarray(trees.parent).reshape(-1, trees.num_nodes)
    if not len(parent):
        return np.empty((0, 2 * num_taxa - 1), np.int32)
    if num_taxa == 2:
        return np.tile(np.array([2, 2, -1], np.int32), (len(parent), 1))
    if not keep_root:
        parent = _with_root_beside_first_taxon(parent)
    parent, num_children = _without_passages(parent, num_taxa)
    if (num_children > 2).any():
        row = (num_children > 2).any(axis=1).argmax()
        name = f"tree {row + 1} of {trees.source}" if trees.batch_shape else trees.source
        advice = (
            "A root must have two children: for unrooted trees, use rooted=False."
            if keep_root
            else "Leave it out, or resolve it with unrooted(tree, binary=True)."
        )
        raise InputError(f"A subsplit DAG holds binary trees, but {name} has a polytomy. {advice}")

    is_kept = (num_children == 2) | (np.arange(parent.shape[1]) < num_taxa)
    if (is_kept.sum(axis=1) != 2 * num_taxa - 1).any():
        raise ValueError(f"The parent array is not a tree on {num_taxa} taxa.")
    places = np.where(is_kept, parent < 0, 2).astype(np.int8)
    old = np.argsort(places, axis=1, kind="stable")[:, : 2 * num_taxa - 1]
    new = np.full((len(parent), parent.shape[1] + 1), -1, np.int32)
    rows = np.arange(len(parent))[:, None]
    new[rows, old] = np.arange(old.shape[1])
    return new[rows, parent[rows, old]]


def holds_first_taxon(parent: np.ndarray) -> np.ndarray:
    """Shape (trees, nodes): whether a node is on the path from the first taxon to the top."""
    on_path = np.zeros(parent.shape, bool)
    rows, nodes = np.arange(len(parent)), np.zeros(len(parent), int)
    while len(rows):
        on_path[rows, nodes] = True
        nodes = parent[rows, nodes]
        goes_on = (nodes >= 0) & ~on_path[rows, nodes]
        rows, nodes = rows[goes_on], nodes[goes_on]
    return on_path


def _with_root_beside_first_taxon(parent: np.ndarray) -> np.ndarray:
    rows, nodes = np.nonzero(holds_first_taxon(parent) & (parent >= 0))
    root = parent.shape[1]
    rooted = np.pad(parent, ((0, 0), (0, 1)), constant_values=-1)
    rooted[rows, parent[rows, nodes]] = np.where(nodes == 0, root, nodes)
    rooted[:, 0] = root
    return rooted


def _without_passages(parent: np.ndarray, num_taxa: int) -> tuple[np.ndarray, np.ndarray]:
    """Link each node to the nearest fork above it, and count the children that lead to taxa."""
    spare = parent.size  # Nodes are numbered through the batch, and this one is "no parent".
    offsets = np.arange(0, spare, parent.shape[1])[:, None]
    above = np.append(np.where(parent < 0, spare, parent + offsets), spare)
    is_inner = np.append(np.broadcast_to(np.arange(parent.shape[1]) >= num_taxa, parent.shape), 0)
    while True:  # Moving the root leaves a dead end where a root had one child.
        num_children = np.bincount(above, minlength=spare + 1)
        is_dead = (is_inner > 0) & (num_children == 0) & (above < spare)
        if not is_dead.any():
            break
        above[is_dead] = spare
    num_children[spare] = 0
    for _ in range(parent.shape[1].bit_length()):
        (nodes,) = np.nonzero((num_children == 1)[above])
        if not len(nodes):
            break
        above[nodes] = above[above[nodes]]
    forks = above[:-1].reshape(parent.shape)
    return np.where(forks == spare, -1, forks - offsets), num_children[:-1].reshape(parent.shape)


def add_root(parent: Array) -> Array:
    """The traceable form of `rooted_parents`, for one unrooted binary tree hung from any node."""
    root, (parent, _) = len(parent), hung_beside(0, parent, jnp.zeros(len(parent) - 1))
    return jnp.append(parent.at[parent[0]].set(root).at[0].set(root), -1)


def drop_root(parent: Array) -> Array:
    """Undo `add_root` for trees in canonical numbering, of shape (..., 2n - 1)."""
    top = parent.shape[-1] - 2
    return jnp.minimum(parent[..., :-1], top).at[..., top].set(-1)

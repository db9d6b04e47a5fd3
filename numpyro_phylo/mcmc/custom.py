"""Moves that users write in plain JAX."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax, random

from numpyro_phylo.mcmc.moves import CustomMove
from numpyro_phylo.mcmc.state import Point
from numpyro_phylo.mcmc.tree_update import TreeSite, metropolis
from numpyro_phylo.trees.time_tree import TimeTree
from numpyro_phylo.trees.traversal import (
    canonical_numbering,
    hung_beside,
    reduce_subtrees,
)
from numpyro_phylo.trees.tree import Tree


def try_custom_move(
    rng_key: Array, site: TreeSite, move: CustomMove, point: Point
) -> tuple[Point, Array]:
    """Return the new point, and the sum of the acceptance probabilities."""

    def attempt(old: Point, key: Array) -> tuple[Point, Array]:
        proposal_key, accept_key = random.split(key)
        current = site.tree_at(old)
        tree, log_ratio = checked_proposal(move, move.propose(proposal_key, current), current)
        new = site.moved(old, tree)
        if isinstance(tree, TimeTree):
            lowest, highest = site.coordinates.prior.tips.height_bounds
            tips = tree.heights[: len(lowest)]
            log_ratio = jnp.where(((lowest <= tips) & (tips <= highest)).all(), log_ratio, -jnp.inf)
        log_ratio += site.log_density(new) - site.log_density(old)
        return metropolis(random.bits(accept_key, dtype=jnp.uint64), old, new, log_ratio)

    point, accept_probs = lax.scan(attempt, point, random.split(rng_key, move.repeats))
    return point, accept_probs.sum()


def checked_proposal(move: CustomMove, result: Any, current: Tree) -> tuple[Tree, Array]:
    """Compiled code trusts its trees, so a faulty one must not reach it."""
    is_pair = isinstance(result, tuple) and len(result) == 2
    if not (is_pair and isinstance(result[0], type(current))) or jnp.shape(result[1]):
        raise TypeError(
            f"Move {move.name!r} must return (tree, log_ratio), with a {type(current).__name__} "
            f"for the tree. Found {result!r}."
        )
    tree, log_ratio = result[0].with_taxa(current.taxa), jnp.asarray(result[1], float)
    if [*map(jnp.shape, jax.tree.leaves(tree))] != [*map(jnp.shape, jax.tree.leaves(current))]:
        raise ValueError(f"Move {move.name!r} must return a tree of the size that it was given.")
    parent = jnp.asarray(tree.parent, current.parent.dtype)
    is_valid = _is_binary_tree(parent)
    refuse = partial(jax.debug.callback, partial(_refuse, move.name), is_valid)
    lax.cond(is_valid, lambda: None, refuse)
    parent = jnp.where(is_valid, parent, current.parent)
    if isinstance(tree, TimeTree):
        return TimeTree(
            parent, jnp.asarray(tree.heights, float), tree.taxa, tree.present
        ), log_ratio
    parent, lengths = hung_beside(0, parent, jnp.asarray(tree.branch_lengths, float))
    parent, lengths = canonical_numbering(parent, lengths)
    return Tree(parent, lengths, current.taxa), log_ratio


def _is_binary_tree(parent: Array) -> Array:
    """A rooted one has an odd number of nodes."""
    size = len(parent)
    children = jnp.where(jnp.arange(size) > size // 2, 2, 0).at[-1].set(3 - size % 2)
    in_range = (parent[-1] == -1) & (parent[:-1] >= 0).all() & (parent < size).all()
    is_binary = (jnp.bincount(parent[:-1], length=size) == children).all()
    return in_range & is_binary & (reduce_subtrees(parent, jnp.ones_like(parent))[-1] == size)


def _refuse(name: str, is_valid: Any) -> None:
    if not is_valid:  # Under vmap, both branches of a condition run.
        raise ValueError(
            f"Move {name!r} returned a parent array that is no binary tree. The last node must "
            "have parent -1. Inner nodes have two children, but an unrooted tree's last has three."
        )

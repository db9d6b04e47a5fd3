"""Starting trees: add the taxa in random order, each where it costs the fewest changes."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from numpyro_phylo.compiled import ffi, random
from numpyro_phylo.compiled.arrays import namespace
from numpyro_phylo.compiled.language import by_reference, compiled
from numpyro_phylo.mcmc.tour import links as tree_links
from numpyro_phylo.mcmc.tour.links import Links, is_tip, links_memory, other_neighbours
from numpyro_phylo.target.surrogate import Partition
from numpyro_phylo.trees.traversal import canonical_numbering

# Each start sees a random part of the data, so that starts differ more than the posterior's trees.
_SHARE_OF_PATTERNS = 0.6


def parsimony_tree(
    rng_key: Array, partitions: Sequence[Partition], clades: np.ndarray
) -> tuple[Array, Array]:
    """A parent array, and about how many substitutions each branch has. Ties fall at random.

    :param clades: shape (taxa, clades), true for the members of each that the tree must have.
    """
    num_taxa = len(clades)
    sets, weights = state_sets(partitions, clades)
    size = 2 * num_taxa - 2
    inputs = jax.random.bits(rng_key, dtype=np.uint64), sets, weights
    outputs = (
        jax.ShapeDtypeStruct((size,), np.int32),
        jax.ShapeDtypeStruct((size,), np.float64),
        links_memory(size),
        jax.ShapeDtypeStruct((num_taxa - 1,), np.int64),
        jax.ShapeDtypeStruct((2, size, sets.shape[1]), sets.dtype),
    )
    return canonical_numbering(*ffi.call(_add_stepwise, inputs, outputs)[:2])


def state_sets(partitions: Sequence[Partition], clades: np.ndarray) -> tuple[Any, Any]:
    """One bit for each state that a cell allows. Past 32 states, some share a bit.

    The patterns are followed by a column for each clade.
    """
    few_states = all(part.patterns.allowed.shape[1] <= 8 for part in partitions)
    dtype = np.uint8 if few_states else np.uint32
    sets, weights = [], [np.zeros(0)]
    for part in partitions:
        codes, allowed, _ = part.patterns
        bits = np.bitwise_or.reduce(allowed << (np.arange(allowed.shape[1]) % 32), axis=1)
        sets.append(namespace(codes).asarray(bits, dtype)[codes])
        weights.append(part.weights)
    sets.append((1 + clades).astype(dtype))
    return namespace(sets).concatenate(sets, axis=1), jnp.concatenate(weights)


@compiled
def _add_stepwise(
    seed: Any,
    tips: Any,
    weights: Any,
    parent: Any,
    changes: Any,
    arrays: Links,
    order: Any,
    sets: Any,
) -> None:
    rng, links = by_reference(random.Generator(seed)), by_reference(arrays)
    below, above = sets[0], sets[1]
    load_tips(below, tips, weights, rng, _SHARE_OF_PATTERNS)
    for i in range(len(order)):  # Shuffle the taxa after the first.
        other = random.below(rng, i + 1)
        order[i], order[other] = order[other], i + 1
    tree_links.clear(links)
    tree_links.connect(links, 0, order[0], 0.0)
    for step in range(1, len(order)):
        tip, joint = order[step], len(tips) + step - 1
        best = 0
        if step > 1:
            best = best_branch(links, parent, sets, tip, len(weights), changes[:0], rng)
        tree_links.connect(links, joint, tip, 0.0)
        ends = best, parent[best] if step > 1 else order[0]
        tree_links.insert(links, joint, tip, ends, (0.0, 0.0))

    load_tips(below, tips, weights, rng, 1.0)
    _fitch(links, parent, below, above)
    for node in range(len(changes)):
        changes[node] = 0.0
        for i in range(len(weights) if node != links.order[0] else 0):
            changes[node] += weights[i] * ((below[node, i] & above[node, i]) == 0)


@compiled
def best_branch(
    links: Any, parent: Any, sets: Any, tip: int, num_patterns: int, heights: Any, rng: Any
) -> int:
    """The node below it. If there are `heights`, the branch must reach above the tip."""
    below, above, clades = sets[0], sets[1], slice(num_patterns, sets.shape[2])
    best, lowest = 0, np.inf
    for position in range(1, _fitch(links, parent, below, above)):
        node = links.order[position]
        if len(heights) and max(heights[node], heights[parent[node]]) <= heights[tip]:
            continue
        broken = cost(below[node][clades], above[node][clades], below[tip][clades])
        total = cost(below[node], above[node], below[tip]) + random.uniform(rng)
        total += (num_patterns + 1) * broken
        if total < lowest:
            best, lowest = node, total
    return best


@compiled
def load_tips(below: Any, tips: Any, weights: Any, rng: Any, share: float) -> None:
    """A pattern that is left out allows every state."""
    for i in range(tips.shape[1]):
        is_used = i >= len(weights) or (weights[i] > 0 and random.uniform(rng) < share)
        for tip in range(len(tips)):
            below[tip, i] = tips[tip, i] if is_used else -1


@compiled
def _fitch(links: Any, parent: Any, below: Any, above: Any) -> int:
    """The best states at each end of the branch above each node. Return the number of nodes."""
    count = tree_links.hang(links, parent)
    for position in range(count - 1, 0, -1):
        node = links.order[position]
        if not is_tip(links, node):
            left, right = other_neighbours(links, node, parent[node])
            _merge(below[node], below[left], below[right])
    for position in range(1, count):
        node = links.order[position]
        one, other = other_neighbours(links, parent[node], node)
        beyond = parent[parent[node]]
        _merge(
            above[node],
            above[parent[node]] if one == beyond else below[one],
            above[parent[node]] if other == beyond else below[other],
        )
    return count


@compiled
def _merge(out: Any, left: Any, right: Any) -> None:
    for i in range(len(out)):
        shared = left[i] & right[i]
        out[i] = shared if shared else left[i] | right[i]


@compiled
def cost(left: Any, right: Any, tip: Any) -> int:
    total = np.int32(0)
    for i in range(len(tip)):
        shared = left[i] & right[i]
        total = np.int32(total + (((shared if shared else left[i] | right[i]) & tip[i]) == 0))
    return int(total)

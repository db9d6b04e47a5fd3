"""Adding taxa to known trees, each where it costs the fewest changes."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from numpyro_phylo.compiled import ffi, random
from numpyro_phylo.compiled.language import by_reference, compiled
from numpyro_phylo.data.taxa import find_taxa
from numpyro_phylo.mcmc import parsimony
from numpyro_phylo.mcmc.first_trees import Clues
from numpyro_phylo.mcmc.tour import links as tree_links
from numpyro_phylo.mcmc.tour.links import Links, length_between, links_memory
from numpyro_phylo.target.sites import unwrap
from numpyro_phylo.trees.time_tree import TimeTree
from numpyro_phylo.trees.traversal import canonical_numbering, hung_beside
from numpyro_phylo.trees.tree import Tree


class _Grown(NamedTuple):
    """The old taxa come first. A dated tree has its origin before them, and ignores lengths."""

    parent: Any  # At first -1 for the nodes to be added.
    lengths: Any
    heights: Any  # Empty unless it is dated.
    sources: Any  # For each node, the old one whose branch it has or is on.


def with_new_taxa(rng_key: Array, trees: Tree, clues: Clues) -> tuple[Tree, Array]:
    """A batch of binary trees on the site's taxa, and the old node that each node takes after."""
    prior = unwrap(clues.site["fn"])
    old = find_taxa(trees.taxa, prior.taxa, f"site {clues.site['name']!r}")
    rows = np.r_[old, np.setdiff1d(np.arange(len(prior.taxa)), old)]
    sets, weights = parsimony.state_sets(clues.partitions, clues.clades)
    sets, taxa = np.asarray(sets)[rows], [prior.taxa[row] for row in rows]
    per_length = 1.0 + sum(partition.expected_changes for partition in clues.partitions)
    origin = int(prior.is_rooted)
    if origin:  # It allows every state, and is in no clade.
        first = np.where(np.arange(sets.shape[1]) < len(weights), ~sets.dtype.type(0), 1)
        sets = np.vstack([first.astype(sets.dtype), sets])
    size, inner = 2 * len(sets) - 2, np.arange(len(old), trees.num_nodes)
    # The new inner nodes come before the old ones.
    places = np.r_[origin + np.arange(len(old)), inner + size - trees.num_nodes]
    sources = np.zeros(size, int)
    sources[places] = np.minimum(np.arange(len(places)), len(places) - 2)  # A root has no branch.

    def grow(inputs: tuple[Array, Any]) -> tuple[Tree, Array]:
        key, tree = inputs
        above = jnp.asarray(places, np.int32)[tree.parent].at[-1].set(0 if origin else -1)
        start = _Grown(
            jnp.full(size, -1, np.int32).at[places].set(above),
            jnp.zeros(size).at[places[:-1]].set(tree.branch_lengths),
            _heights(tree, prior, rows, places) if origin else jnp.zeros(0),
            jnp.asarray(sources),
        )
        given = jax.random.bits(key, dtype=np.uint64), sets, weights, origin + len(old), per_length
        memory = links_memory(size), jax.ShapeDtypeStruct((2, size, sets.shape[1]), sets.dtype)
        return _numbered(ffi.call(_place, given, (start, *memory))[0], taxa, prior)

    return jax.jit(lambda x: lax.map(grow, x))((jax.random.split(rng_key, len(trees)), trees))


def _heights(tree: TimeTree, prior: Any, rows: np.ndarray, places: np.ndarray) -> Array:
    tips = (prior.tips.present - prior.tips.midpoints)[rows]
    heights = jnp.asarray(np.r_[np.inf, tips, np.zeros(len(tips) - 1)])
    return heights.at[places].set(tree.heights + prior.tips.present - tree.present)


def _numbered(grown: _Grown, taxa: list[str], prior: Any) -> tuple[Tree, Array]:
    """Node numbers are carried along as if they were lengths."""
    parent, nodes = grown.parent, jnp.arange(len(grown.parent))
    if prior.is_rooted:
        parent, nodes, root = jnp.maximum(parent[1:] - 1, -1), nodes[1:], parent[0]
        dated: Any = TimeTree(parent, nodes, taxa).with_taxa(prior.taxa)
        parent, nodes = canonical_numbering(dated.parent, dated.heights)
        heights = grown.heights[jnp.append(nodes, root)]
        return TimeTree(parent, heights, prior.taxa, prior.tips.present), grown.sources[nodes]
    parent, nodes = canonical_numbering(parent, nodes)
    moved = Tree(parent, nodes, taxa).with_taxa(prior.taxa)
    parent, labels = canonical_numbering(*hung_beside(0, moved.parent, moved.branch_lengths))
    nodes = labels.astype(int)
    return Tree(parent, grown.lengths[nodes], prior.taxa), grown.sources[nodes]


@compiled
def _place(
    seed: Any,
    tips: Any,
    weights: Any,
    num_old: int,
    per_length: float,
    tree: _Grown,
    arrays: Links,
    sets: Any,
) -> None:
    rng, links = by_reference(random.Generator(seed)), by_reference(arrays)
    parent, lengths, heights, sources = tree
    parsimony.load_tips(sets[0], tips, weights, rng, 1.0)
    tree_links.clear(links)
    for node in range(len(parent)):
        if parent[node] >= 0:
            tree_links.connect(links, node, parent[node], lengths[node])
    for tip in range(num_old, len(tips)):
        joint = len(tips) + tip - num_old
        best = parsimony.best_branch(links, parent, sets, tip, len(weights), heights, rng)
        above, share = int(parent[best]), 0.1 + 0.8 * random.uniform(rng)
        if len(heights):
            lower, upper = (above, best) if best == 0 else (best, above)
            floor = max(heights[lower], heights[tip])
            room = heights[upper] - floor if heights[upper] < math.inf else 0.1 * floor
            heights[joint] = floor + share * room
        sources[tip] = sources[joint] = sources[best]
        changes = parsimony.cost(sets[0, best], sets[1, best], sets[0, tip])
        length = length_between(links, best, above)
        tree_links.connect(links, joint, tip, (changes + 0.5) / per_length)
        tree_links.insert(links, joint, tip, (best, above), (share * length, (1 - share) * length))
    tree_links.hang(links, parent)
    for node in range(len(parent)):
        lengths[node] = length_between(links, node, parent[node]) if parent[node] >= 0 else 0.0

"""A block of moves: a focal branch tours the tree, and each move acts where it is.

The tour goes from u→v to v→w, where w follows u among v's neighbours, and turns back at a tip. A
block is as likely as its exact inverse: it starts on a uniform branch and direction, with each
node's neighbours in a uniform order, and a fair coin orders the moves of each step.
"""

from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from numpyro_phylo.compiled import ffi, random
from numpyro_phylo.compiled.language import by_reference, compiled
from numpyro_phylo.mcmc import links as tree_links
from numpyro_phylo.mcmc.links import Links, is_tip, links_memory, other_neighbours
from numpyro_phylo.mcmc.messages import Ledger, Messages, ledger_memory, reset
from numpyro_phylo.mcmc.moves import MoveMix
from numpyro_phylo.mcmc.packing import Buffers, Packed
from numpyro_phylo.mcmc.regraft import Search, regraft, search_memory
from numpyro_phylo.mcmc.walk import Walk
from numpyro_phylo.mcmc.walker import visit
from numpyro_phylo.target.surrogate import LengthTable
from numpyro_phylo.trees.traversal import canonical_numbering
from numpyro_phylo.trees.tree import Tree


class Plan(NamedTuple):
    mix: MoveMix
    num_steps: Any
    step_size: Any


class _Result(NamedTuple):
    parent: Any
    lengths: Any
    gain: Any


def run_block(
    seed: Array, tree: Tree, plan: Plan, prior: LengthTable, data: tuple[Packed, Buffers]
) -> tuple[Tree, Array]:
    """The tree after a block of moves, and how much higher its surrogate log density is."""
    size = tree.num_nodes
    kinds = (size, np.int32), (size, np.float64), (1, np.float64)
    result = _Result(*(jax.ShapeDtypeStruct((length,), dtype) for length, dtype in kinds))
    inputs = seed, tree.parent, tree.branch_lengths, plan, prior, data[0]
    outputs = result, links_memory(size), data[1], ledger_memory(size), search_memory(size)
    parent, lengths, gain = ffi.call(_tour, inputs, outputs)[0]
    parent, lengths = canonical_numbering(parent, lengths)
    return Tree(parent, lengths, tree.taxa), gain[0]


@compiled
def _tour(
    seed: Any,
    parent: Any,
    lengths: Any,
    plan: Plan,
    prior: LengthTable,
    packed: Packed,
    result: _Result,
    link_arrays: Links,
    buffers: Buffers,
    ledger: Ledger,
    search: Search,
) -> None:
    rng, links = by_reference(random.Generator(seed)), by_reference(link_arrays)
    messages = by_reference(
        Messages(links, by_reference(packed), by_reference(buffers), by_reference(ledger))
    )
    reset(messages)
    total_length = _link_in_random_order(links, rng, parent, lengths)
    node = random.below(rng, len(lengths))
    above: Any = np.intp(parent[node])
    ends = (node, above) if random.coin(rng) else (above, node)
    shared = links, messages, by_reference(prior), by_reference(search), rng
    walk = by_reference(Walk(*shared, plan.step_size, ends[0], ends[1], total_length, 0.0))

    mix = plan.mix
    for _ in range(plan.num_steps):
        backward, regrafts = random.coin(rng), random.uniform(rng) < mix.regraft_rate
        if regrafts and not backward:
            regraft(walk)
        if mix.interchange or mix.lengths:
            visit(walk, mix.interchange, mix.lengths, backward)
        if regrafts and backward:
            regraft(walk)
        _advance(walk)
    tree_links.export(links, result.parent, result.lengths)
    result.gain[0] = walk.gain


@compiled
def _link_in_random_order(links: Any, rng: Any, parent: Any, lengths: Any) -> float:
    """Return the total length."""
    tree_links.clear(links)
    total = 0.0
    for node in range(len(lengths)):
        tree_links.connect(links, node, parent[node], lengths[node])
        total += lengths[node]
    for node in range(len(parent)):
        if not is_tip(links, node) and random.coin(rng):
            around, spans = links.neighbours[node], links.lengths[node]
            around[0], around[1], spans[0], spans[1] = around[1], around[0], spans[1], spans[0]
    return total


@compiled
def _advance(walk: Any) -> None:
    onward = walk.behind
    if not is_tip(walk.links, walk.ahead):
        onward = other_neighbours(walk.links, walk.ahead, walk.behind)[0]
    walk.behind, walk.ahead = walk.ahead, onward

"""A sticky jump: rebuild the tree below the focal branch by drawing from the learned DAG.

Draw a new division of the clade, then of each part that the current tree lacks, and so on. At a
part that it has, a coin says whether to go on or to keep the subtree. The reverse jump meets the
same parts, so the coins cancel. Only the region between is rescored, however large the tree.

A branch that the current tree lacks draws its length from the guide.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from numpyro_phylo.compiled import random
from numpyro_phylo.compiled.language import compiled, inlined
from numpyro_phylo.mcmc.tour import geometry
from numpyro_phylo.mcmc.tour import guide as dag
from numpyro_phylo.mcmc.tour.clades import holds_first_taxon, node_with
from numpyro_phylo.mcmc.tour.guide import ABOVE, FIRST, MISSING, SECOND
from numpyro_phylo.mcmc.tour.links import (
    NO_NODE,
    is_tip,
    join,
    other_neighbours,
    slot_of,
)
from numpyro_phylo.mcmc.tour.messages import key_behind, send, store
from numpyro_phylo.mcmc.tour.packing import LARGEST_REGION
from numpyro_phylo.mcmc.tour.partials import carry, rescale, score
from numpyro_phylo.mcmc.tour.region import draw_length, freed_log_density
from numpyro_phylo.mcmc.tour.walk import (
    ACCEPTED,
    NO_PROPOSAL,
    REJECTED,
    count_split,
    keep_across,
    metropolis,
)

# Each jump draws one of these chances of going on past a shared clade.
_ONWARD = (0.0, 0.0, 0.3, 0.7)


class StickyJump(NamedTuple):
    @staticmethod
    @compiled
    def attempt(walk: Any, _: Any) -> int:
        top, above, key = _clade_below(walk)
        if top == NO_NODE:
            return NO_PROPOSAL
        size, forward = _draw_topology(walk, top, key)
        if not size:
            return NO_PROPOSAL
        backward = _list_old_branches(walk, above, size)
        if not backward:
            return REJECTED
        hastings = math.log(backward / forward) + _trade_branches(walk, size)
        if not hastings > -math.inf:
            return REJECTED
        prior, jacobian = geometry.propose_jump(walk, size)
        is_accepted = prior > -math.inf and metropolis(
            walk, _rescore(walk, above, size), prior, hastings + jacobian
        )
        geometry.settle_jump(walk, size, is_accepted)
        if not is_accepted:
            return REJECTED
        _rebuild(walk, above, size)
        return ACCEPTED


@inlined
def _clade_below(walk: Any) -> tuple[int, int, Any]:
    """The end of the focal branch away from taxon 0 unless it is a tip, the other, and its key."""
    top, above = walk.behind, walk.ahead
    if is_tip(walk.links, top):
        top, above = above, top
    left, right = other_neighbours(walk.links, top, above)
    key = key_behind(walk.messages, left) ^ key_behind(walk.messages, right)
    if not holds_first_taxon(key):
        return top, above, key
    return NO_NODE if is_tip(walk.links, above) else above, top, key ^ np.uint64(1)


@compiled
def _draw_topology(walk: Any, top: int, key: Any) -> tuple[int, float]:
    """Return the number of entries, or zero if nothing changes, and the draw's probability."""
    guide, region = walk.guide, walk.region
    onward = _ONWARD[random.below(walk.rng, len(_ONWARD))]
    region.keys[0], region.nodes[0], region.shifts[0] = key, top, 0.0
    entry, size, probability, is_new = -1, 1, 1.0, False
    while entry + 1 < size:
        entry += 1
        key, node = region.keys[entry], region.nodes[entry]
        region.children[entry] = 0
        is_shared = node != NO_NODE
        if entry and is_shared and (is_tip(walk.links, node) or random.uniform(walk.rng) > onward):
            continue
        total = dag.total_weight(guide, key)
        if not total and is_shared:
            continue
        if not total or size + 2 > min(LARGEST_REGION, len(walk.messages.ledger.spare)):
            return 0, 0.0
        division = dag.division_at(guide, key, random.below(walk.rng, total))
        probability *= guide.weights[division] / total
        region.children[entry] = size
        region.shifts[entry] += guide.shifts[division, ABOVE]
        first = guide.first_parts[division]
        for part, side in (first, FIRST), (first ^ key, SECOND):
            region.keys[size], region.shifts[size] = part, guide.shifts[division, side]
            region.nodes[size] = node_with(walk.messages.index, part)
            is_new |= region.nodes[size] == NO_NODE
            size += 1
        if not is_new:
            return 0, 0.0
    walk.partials.work += size / 8
    return size * is_new, probability


@compiled
def _list_old_branches(walk: Any, above: int, size: int) -> float:
    """Return the probability that a jump from the proposal draws the current topology."""
    guide, region, links = walk.guide, walk.region, walk.links
    region.old[0, 0], region.old[0, 1], region.old_shifts[0] = region.nodes[0], above, 0.0
    count, probability = 1, 1.0
    for position in range(size):
        if position == count:  # Only if two clades had one key.
            return 0.0
        node, parent, _ = region.old[position]
        key = key_behind(walk.messages, node) if position else region.keys[0]
        region.old[position, 2] = entry = _entry_of(region, node, size)
        if entry != MISSING and not region.children[entry]:
            continue
        if is_tip(links, node) or count == size:
            return 0.0
        parts = other_neighbours(links, node, parent)
        division = dag.find_division(guide, key, key_behind(walk.messages, parts[0]))
        if division == MISSING:
            return 0.0
        probability *= guide.weights[division] / dag.total_weight(guide, key)
        region.old_shifts[position] += guide.shifts[division, ABOVE]
        for part in parts:
            side = dag.side_of(guide, division, key_behind(walk.messages, part))
            region.old[count, 0], region.old[count, 1] = part, node
            region.old_shifts[count] = guide.shifts[division, side]
            count += 1
    return probability


@inlined
def _entry_of(region: Any, node: int, size: int) -> int:
    for entry in range(size):
        if region.nodes[entry] == node:
            return entry
    return MISSING


@compiled
def _trade_branches(walk: Any, size: int) -> float:
    """Give each new clade a length and, at random, a freed node. Return the log Hastings ratio."""
    region, count, hastings = walk.region, 0, 0.0
    for position in range(size):
        if region.old[position, 2] == MISSING:
            region.freed[count] = region.old[position, 0]
            count += 1
            hastings += freed_log_density(walk, position)
    for entry in range(size):
        region.owners[entry] = region.nodes[entry]
        if region.nodes[entry] == NO_NODE:
            chosen = random.below(walk.rng, count)
            count -= 1
            region.owners[entry], region.freed[chosen] = region.freed[chosen], region.freed[count]
            hastings += draw_length(walk, entry)
    return hastings


@compiled
def _rescore(walk: Any, above: int, size: int) -> float:
    """The proposal's log likelihood. Each entry that changed gets the spare of the same number."""
    region, messages, ledger = walk.region, walk.messages, walk.messages.ledger
    for entry in range(size - 1, 0, -1):
        node, child, length = region.nodes[entry], region.children[entry], region.lengths[entry]
        region.buffers[entry] = out = ledger.spare[entry]
        if _is_unchanged(walk, entry):
            region.buffers[entry] = ledger.stored[node]
            continue
        if child:
            carry(walk.partials, out, region.buffers[child], region.buffers[child + 1], length)
        else:
            send(messages, out, node, walk.links.neighbours[node, ledger.toward[node]], length)
        rescale(walk.partials, out)
    send(messages, ledger.spare[0], above, region.nodes[0], region.lengths[0])
    return score(walk.partials, ledger.spare[0], region.buffers[1], region.buffers[2])


@inlined
def _is_unchanged(walk: Any, entry: int) -> bool:
    region, ledger = walk.region, walk.messages.ledger
    node, child = region.nodes[entry], region.children[entry]
    if node == NO_NODE or region.lengths[entry] != walk.links.lengths[node, ledger.toward[node]]:
        return False
    return not child or (
        region.buffers[child] != ledger.spare[child]
        and region.buffers[child + 1] != ledger.spare[child + 1]
    )


@compiled
def _rebuild(walk: Any, above: int, size: int) -> None:
    """Link each rebuilt node to its parent by slot 0, and to its children in a random order."""
    region, links, messages = walk.region, walk.links, walk.messages
    top = region.nodes[0]
    join(links, top, 0, above, slot_of(links, above, top), region.lengths[0])
    for entry in range(size):
        first = region.children[entry]
        if not first:
            continue
        node, slot = region.owners[entry], 1 + random.coin(walk.rng)
        for child in first, first + 1:
            below, slot = region.owners[child], 3 - slot
            if region.nodes[child] == NO_NODE:
                count_split(walk, key_behind(messages, below))
            if region.children[child]:
                messages.ledger.toward[below] = 0
            join(links, node, slot, below, messages.ledger.toward[below], region.lengths[child])
            if region.buffers[child] == messages.ledger.spare[child]:
                store(messages, child, below, node)
    keep_across(walk, 0, above, top)

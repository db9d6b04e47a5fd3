"""A sticky jump: rebuild the tree below the focal branch by drawing from the learned DAG.

Draw a new division of the clade, then of each part that the current tree lacks, and so on. At a
part that it has, a coin says whether to go on or to keep the subtree. The reverse jump meets the
same parts, so the coins cancel. Only the region between is rescored, however large the tree.

A branch that both trees have keeps its residual from the guide's mean. The others draw a new one.
"""

import math
from typing import Any, NamedTuple

import jax
import numpy as np

from numpyro_phylo.compiled import random
from numpyro_phylo.compiled.language import compiled, inlined
from numpyro_phylo.mcmc.tour import guide as dag
from numpyro_phylo.mcmc.tour.clades import holds_first_taxon, node_with
from numpyro_phylo.mcmc.tour.guide import ABOVE, FIRST, MISSING, SECOND
from numpyro_phylo.mcmc.tour.links import (
    NO_NODE,
    is_tip,
    join,
    length_between,
    other_neighbours,
    slot_of,
)
from numpyro_phylo.mcmc.tour.messages import key_behind, send, store
from numpyro_phylo.mcmc.tour.packing import LARGEST_REGION
from numpyro_phylo.mcmc.tour.partials import carry, rescale, score
from numpyro_phylo.mcmc.tour.walk import (
    ACCEPTED,
    NO_PROPOSAL,
    REJECTED,
    branch_prior,
    count_split,
    keep_across,
    metropolis,
    total_prior_gain,
)

# Each jump draws one of these chances of going on past a shared clade.
_ONWARD = (0.0, 0.0, 0.3, 0.7)


class Region(NamedTuple):
    """The branches of the proposal, parents first. The first is the focal branch."""

    keys: Any  # of the clade below
    nodes: Any  # The current tree's node for that clade, if it has one.
    children: Any  # The first of two entries, or zero where the subtree is kept.
    buffers: Any
    shifts: Any  # The guide's terms for the divisions at both ends.
    lengths: Any
    old: Any  # (branches, 2): the current tree's nodes in the region, and their parents
    old_shifts: Any
    freed: Any  # The nodes whose clades the proposal lacks.


def region_memory() -> Region:
    def column(dtype: type, *shape: int) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((LARGEST_REGION, *shape), dtype)

    whole, real = column(np.int64), column(np.float64)
    keys, pairs = column(np.uint64), column(np.int64, 2)
    return Region(keys, whole, whole, whole, real, real, pairs, real, whole)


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
        prior, hastings, change = _leave_old_branches(walk, above, size)
        if not prior + hastings > -math.inf:
            return REJECTED
        new_prior, density, new_length = _draw_new_lengths(walk, size)
        if not new_prior > -math.inf:
            return REJECTED
        prior += new_prior + total_prior_gain(walk, change + new_length)
        hastings -= math.log(forward) + density
        if not metropolis(walk, _rescore(walk, above, size), prior, hastings):
            return REJECTED
        walk.total_length += change + new_length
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
def _leave_old_branches(walk: Any, above: int, size: int) -> tuple[float, float, float]:
    """Go through the current tree's part of the region, and move the lengths of shared branches.

    Return its terms in the log prior ratio, the log Hastings ratio and the change of total length.
    """
    guide, region, links = walk.guide, walk.region, walk.links
    region.old[0, 0], region.old[0, 1], region.old_shifts[0] = region.nodes[0], above, 0.0
    count, num_freed, prior, hastings, change, ratio = 1, 0, 0.0, 0.0, 0.0, 1.0
    for position in range(size):
        if position == count:  # Only if two clades had one key.
            return 0.0, -math.inf, 0.0
        (node, parent), shift = region.old[position], region.old_shifts[position]
        key = key_behind(walk.messages, node) if position else region.keys[0]
        entry = _entry_of(region, node, size)
        if entry == MISSING or region.children[entry]:
            if is_tip(links, node) or count == size:
                return 0.0, -math.inf, 0.0
            parts = other_neighbours(links, node, parent)
            division = dag.find_division(guide, key, key_behind(walk.messages, parts[0]))
            if division == MISSING:
                return 0.0, -math.inf, 0.0
            ratio *= guide.weights[division] / dag.total_weight(guide, key)
            shift += guide.shifts[division, ABOVE]
            for part in parts:
                side = dag.side_of(guide, division, key_behind(walk.messages, part))
                region.old[count, 0], region.old[count, 1] = part, node
                region.old_shifts[count] = guide.shifts[division, side]
                count += 1

        length = length_between(links, node, parent)
        if entry != MISSING and region.shifts[entry] == shift:
            region.lengths[entry] = length
            continue
        root, ends_in_tip = np.cbrt(length), is_tip(links, node) or is_tip(links, parent)
        prior -= branch_prior(walk, ends_in_tip, length)
        change -= length
        if entry == MISSING:
            region.freed[num_freed] = node
            num_freed += 1
            hastings += _log_density(guide, dag.find_clade(guide, key), shift, root)
        else:
            moved = root + region.shifts[entry] - shift
            region.lengths[entry] = moved**3
            prior += branch_prior(walk, ends_in_tip, moved**3)
            change += moved**3
            ratio *= (moved / root) ** 2
    return prior, hastings + math.log(ratio), change


@inlined
def _entry_of(region: Any, node: int, size: int) -> int:
    for entry in range(size):
        if region.nodes[entry] == node:
            return entry
    return MISSING


@compiled
def _log_density(guide: Any, clade: int, shift: float, root: float) -> float:
    """Of a length, given its cube root. The constant cancels."""
    if clade == MISSING:
        return -math.inf
    variance, residual = np.float64(guide.variances[clade]), root - guide.means[clade] - shift
    return -(residual**2 / variance + math.log(variance * root**4)) / 2


@compiled
def _draw_new_lengths(walk: Any, size: int) -> tuple[float, float, float]:
    """Return their log prior, their log density as a proposal, and their sum."""
    guide, region = walk.guide, walk.region
    prior, density, total = 0.0, 0.0, 0.0
    for entry in range(size):
        if region.nodes[entry] == NO_NODE:
            clade = dag.find_clade(guide, region.keys[entry])
            if clade == MISSING:
                return -math.inf, 0.0, 0.0
            root = guide.means[clade] + region.shifts[entry]
            root += math.sqrt(guide.variances[clade]) * random.normal(walk.rng)
            region.lengths[entry] = root**3
            prior += branch_prior(walk, False, root**3)
            density += _log_density(guide, clade, region.shifts[entry], root)
            total += root**3
    return prior, density, total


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
    top, num_freed = region.nodes[0], 0
    join(links, top, 0, above, slot_of(links, above, top), region.lengths[0])
    for entry in range(size):
        first = region.children[entry]
        if not first:
            continue
        node, slot = region.nodes[entry], 1 + random.coin(walk.rng)
        for child in first, first + 1:
            if region.nodes[child] == NO_NODE:
                region.nodes[child] = region.freed[num_freed]
                num_freed += 1
                count_split(walk, key_behind(messages, region.nodes[child]))
            below, slot = region.nodes[child], 3 - slot
            if region.children[child]:
                messages.ledger.toward[below] = 0
            join(links, node, slot, below, messages.ledger.toward[below], region.lengths[child])
            if region.buffers[child] == messages.ledger.spare[child]:
                store(messages, child, below, node)
    keep_across(walk, 0, above, top)

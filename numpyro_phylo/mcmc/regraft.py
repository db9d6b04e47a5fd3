"""The Gibbs regraft: prune a subtree, score every place for it in one pass, and choose one.

On a branch of length ℓ, a place is a fraction f along it, drawn afresh except where the subtree
is now. Its weight is the surrogate with the subtree there, over that without the subtree, times
the Jacobian ℓ. The denominator cancels what normalising the messages threw away.
"""

import math
from typing import Any, NamedTuple

import jax
import numpy as np

from numpyro_phylo.compiled import random
from numpyro_phylo.compiled.language import compiled
from numpyro_phylo.mcmc.links import (
    insert,
    is_tip,
    join,
    length_between,
    other_neighbours,
    slot_of,
)
from numpyro_phylo.mcmc.messages import (
    buffer_at_depth,
    carry,
    forget,
    message,
    normalise,
    score,
    send,
)
from numpyro_phylo.mcmc.packing import ONES
from numpyro_phylo.mcmc.walk import branch_prior


class Search(NamedTuple):
    """The places found so far. The first is where the subtree is."""

    ends: Any  # (places, 2)
    fractions: Any
    log_weights: Any
    pending: Any  # (nodes, 4): a stack of (node, its far neighbour, the other one, depth)


def search_memory(num_nodes: int) -> Search:
    return Search(
        ends=jax.ShapeDtypeStruct((num_nodes, 2), np.int64),
        fractions=jax.ShapeDtypeStruct((num_nodes,), np.float64),
        log_weights=jax.ShapeDtypeStruct((num_nodes,), np.float64),
        pending=jax.ShapeDtypeStruct((num_nodes, 4), np.int64),
    )


@compiled
def regraft(walk: Any) -> None:
    """Move the subtree on one side of the focal branch. The walker goes with it."""
    links, messages, search = walk.links, walk.messages, walk.search
    # A block is as likely as its inverse only if neither side is favoured.
    stem, joint = (walk.behind, walk.ahead) if random.coin(walk.rng) else (walk.ahead, walk.behind)
    if is_tip(links, joint):
        return
    x, y = other_neighbours(links, joint, stem)
    pieces = length_between(links, joint, x), length_between(links, joint, y)
    merged = pieces[0] + pieces[1]
    if branch_prior(walk, x, y, merged) == -math.inf:
        return
    pruned = message(messages, stem, joint)
    from_x, from_y = message(messages, x, joint), message(messages, y, joint)
    search.log_weights[0] = _weigh(walk, (x, y), pieces, (from_x, from_y, pruned))
    count = _search_beyond(walk, joint, x, from_y, pruned, 1)
    count = _search_beyond(walk, joint, y, from_x, pruned, count)

    place = random.metropolised_gibbs(walk.rng, search.log_weights, count)
    if place == 0:
        return
    one, other = search.ends[place, 0], search.ends[place, 1]
    jacobian = math.log(length_between(links, one, other) / merged)
    walk.gain += search.log_weights[place] - search.log_weights[0] - jacobian
    join(links, x, slot_of(links, x, joint), y, slot_of(links, y, joint), merged)
    if random.coin(walk.rng):  # Either order of the joint's neighbours must be as likely.
        insert(links, joint, stem, one, other, search.fractions[place])
    else:
        insert(links, joint, stem, other, one, 1 - search.fractions[place])
    for node in (joint, x, y, one, other):
        forget(messages, node)
    # Turn the messages between the old place and the new, before anything else changes.
    message(messages, one, joint)
    message(messages, other, joint)


@compiled
def _search_beyond(walk: Any, joint: int, start: int, behind: int, pruned: int, count: int) -> int:
    """Weigh every branch on the far side of `start`, depth first, and return the new count."""
    links, messages, search = walk.links, walk.messages, walk.search
    if is_tip(links, start):
        return count
    arriving = buffer_at_depth(messages, 0)
    carry(messages, arriving, behind, ONES, length_between(links, joint, start))
    height = _push_branches(walk, start, joint, 0, 0)
    near, far = messages.ledger.spare[0], messages.ledger.spare[1]
    while height:
        height -= 1
        node, child, sibling, depth = search.pending[height]
        length, fraction = length_between(links, node, child), random.uniform(walk.rng)
        arriving, aside = buffer_at_depth(messages, depth), messages.ledger.stored[sibling]
        pieces = fraction * length, (1 - fraction) * length
        carry(messages, near, arriving, aside, pieces[0])
        send(messages, far, child, node, pieces[1])
        search.ends[count, 0], search.ends[count, 1] = node, child
        search.fractions[count] = fraction
        search.log_weights[count] = _weigh(walk, (node, child), pieces, (near, far, pruned))
        count += 1
        if not is_tip(links, child):
            carry(messages, buffer_at_depth(messages, depth + 1), arriving, aside, length)
            normalise(messages, buffer_at_depth(messages, depth + 1))
            height = _push_branches(walk, child, node, depth + 1, height)
    return count


@compiled
def _push_branches(walk: Any, node: int, came_from: int, depth: int, height: int) -> int:
    one, other = other_neighbours(walk.links, node, came_from)
    for entry in (node, one, other, depth), (node, other, one, depth):
        for i in range(4):
            walk.search.pending[height, i] = entry[i]
        height += 1
    return height


@compiled
def _weigh(walk: Any, ends: Any, pieces: tuple[float, float], meeting: Any) -> float:
    (near, far, pruned), length = meeting, pieces[0] + pieces[1]
    inner = len(walk.links.order) - 1  # Any inner node can stand for the joint.
    prior = branch_prior(walk, ends[0], inner, pieces[0])
    prior += branch_prior(walk, ends[1], inner, pieces[1])
    prior -= branch_prior(walk, ends[0], ends[1], length)
    likelihood = score(walk.messages, near, far, pruned) - score(walk.messages, near, far, ONES)
    return likelihood + prior + math.log(length)

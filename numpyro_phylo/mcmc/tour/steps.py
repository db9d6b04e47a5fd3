"""The tour: from u→v to v→w, where w follows u among v's neighbours, and back at a tip.

A run of steps is as likely as its exact inverse. It starts on a uniform branch and direction, with
each node's neighbours in a uniform order, and a fair coin orders the moves of each step.
"""

from typing import Any

import numpy as np
from numba.extending import overload

from numpyro_phylo.compiled import random
from numpyro_phylo.compiled.language import INLINE, compiled
from numpyro_phylo.mcmc.tour import geometry, messages
from numpyro_phylo.mcmc.tour import links as tree_links
from numpyro_phylo.mcmc.tour.links import is_tip, other_neighbours
from numpyro_phylo.mcmc.tour.walk import ACCEPTED, NO_PROPOSAL, current_likelihood, turn_messages


@compiled
def start(walk: Any, parent: Any, lengths: Any) -> None:
    links = walk.links
    tree_links.clear(links)
    walk.total_length = walk.gain = 0.0
    for node in range(len(lengths)):
        tree_links.connect(links, node, parent[node], lengths[node])
        walk.total_length += lengths[node]
    for node in range(len(parent)):
        if not is_tip(links, node) and random.coin(walk.rng):
            around, spans = links.neighbours[node], links.lengths[node]
            around[0], around[1], spans[0], spans[1] = around[1], around[0], spans[1], spans[0]
    node = random.below(walk.rng, len(lengths))
    above: Any = np.intp(parent[node])
    walk.behind, walk.ahead = (node, above) if random.coin(walk.rng) else (above, node)
    geometry.begin(walk, parent)
    messages.reset(walk.messages)
    turn_messages(walk)
    walk.likelihood = current_likelihood(walk)


@compiled
def take_step(walk: Any, moves: Any, rates: Any, tally: Any) -> None:
    """Attempt each move as often as its rate on average, and go on to the next branch."""
    backward = random.coin(walk.rng)
    for position in range(len(moves)):
        move = len(moves) - 1 - position if backward else position
        for _ in range(int(rates[move] + random.uniform(walk.rng))):
            work, walk.benefit = walk.partials.work, 0.0
            outcome = _attempt(walk, moves, move)
            if tally is not None:
                tally.attempts[move] += 1
                tally.proposals[move] += outcome != NO_PROPOSAL
                tally.accepted[move] += outcome == ACCEPTED
                tally.work[move] += walk.partials.work - work
                tally.benefit[move] += walk.benefit

    onward = walk.behind
    if not is_tip(walk.links, walk.ahead):
        onward = other_neighbours(walk.links, walk.ahead, walk.behind)[0]
    walk.behind, walk.ahead = walk.ahead, onward
    turn_messages(walk)


def _attempt(walk: Any, moves: Any, index: int) -> Any:
    """``moves[index].attempt``, though each move has a type of its own."""


@overload(_attempt, jit_options=INLINE, strict=False)
def _attempt_for(walk: Any, moves: Any, index: Any) -> Any:
    first = moves[0].instance_class.attempt
    if len(moves) == 1:
        return lambda walk, moves, index: first(walk, moves[0])
    return lambda walk, moves, index: (
        _attempt(walk, moves[1:], index - 1) if index else first(walk, moves[0])
    )

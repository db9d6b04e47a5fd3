"""The walker's moves: an interchange across the focal branch, and new lengths for it.

Every stored message points toward the focal branch, so a change there leaves them all valid.
"""

import math
from typing import Any

from numpyro_phylo.compiled import random
from numpyro_phylo.compiled.language import compiled
from numpyro_phylo.mcmc.links import (
    is_tip,
    join,
    length_between,
    other_neighbours,
    set_length,
    slot_of,
)
from numpyro_phylo.mcmc.messages import carry, forget, message, score, send, store
from numpyro_phylo.mcmc.walk import branch_prior, total_length_prior

# The spare buffer with the message across the focal branch as it now is. The others hold trials.
_CURRENT = 0


@compiled
def visit(walk: Any, interchange: bool, lengths: bool, backward: bool) -> None:
    """Update the focal branch. With `backward`, make the same moves in the opposite order."""
    messages, sender, receiver = walk.messages, walk.behind, walk.ahead
    if is_tip(walk.links, receiver):
        sender, receiver = receiver, sender
    is_inner = not is_tip(walk.links, sender)
    if is_inner:
        for source in other_neighbours(walk.links, sender, receiver):
            message(messages, source, sender)
    length = length_between(walk.links, sender, receiver)
    likelihood = _try_length(walk, _CURRENT, sender, receiver, length)

    if is_inner and interchange and not backward:
        likelihood = _interchange(walk, sender, receiver, likelihood)
    # The tour crosses a tip's branch twice in a row, so one step each time is as many.
    for _ in range(lengths * (1 + is_inner)):
        likelihood = _update_length(walk, sender, receiver, likelihood)
    if is_inner and interchange and backward:
        _interchange(walk, sender, receiver, likelihood)
    store(messages, _CURRENT, sender, receiver)
    forget(messages, receiver)


@compiled
def _try_length(walk: Any, spare: int, sender: int, receiver: int, length: float) -> float:
    messages = walk.messages
    left, right = other_neighbours(walk.links, receiver, sender)
    outer = message(messages, left, receiver), message(messages, right, receiver)
    across = messages.ledger.spare[spare]
    send(messages, across, sender, receiver, length)
    return score(messages, across, outer[0], outer[1])


@compiled
def _adopt(walk: Any, trial: int) -> None:
    spare = walk.messages.ledger.spare
    spare[_CURRENT], spare[trial] = spare[trial], spare[_CURRENT]


@compiled
def _update_length(walk: Any, sender: int, receiver: int, likelihood: float) -> float:
    """A Metropolis step on the square root of the length, reflected at zero."""
    old = length_between(walk.links, sender, receiver)
    new = (math.sqrt(old) + walk.step_size * random.normal(walk.rng)) ** 2
    total = walk.total_length + new - old
    new_likelihood = _try_length(walk, _CURRENT + 1, sender, receiver, new)
    gain = new_likelihood - likelihood
    gain += branch_prior(walk, sender, receiver, new) - branch_prior(walk, sender, receiver, old)
    gain += total_length_prior(walk, total) - total_length_prior(walk, walk.total_length)
    if not random.uniform(walk.rng) < math.exp(gain) * math.sqrt(new / old):
        return likelihood
    set_length(walk.links, sender, receiver, new)
    _adopt(walk, _CURRENT + 1)
    walk.total_length = total
    walk.gain += gain
    return new_likelihood


@compiled
def _interchange(walk: Any, sender: int, receiver: int, likelihood: float) -> float:
    """Choose among the three ways to pair up the four subtrees around an inner branch."""
    links = walk.links
    a, b = other_neighbours(links, sender, receiver)  # The tour came from b, and goes on to c.
    c, d = other_neighbours(links, receiver, sender)
    # Who leaves the sender, who stays, who comes and who does not. Two exchanges give the last
    # topology, and running the tour backward turns one into the other, so a coin picks.
    options = (a, b, d, c), (a, b, c, d) if random.coin(walk.rng) else (b, a, d, c)
    scores = likelihood, _try_exchange(walk, 1, options[0]), _try_exchange(walk, 2, options[1])
    choice = random.metropolised_gibbs(walk.rng, scores, 3)
    if choice == 0:
        return likelihood
    leaver, _, newcomer, _ = options[choice - 1]
    left, entered = slot_of(links, sender, leaver), slot_of(links, receiver, newcomer)
    lengths = links.lengths[sender, left], links.lengths[receiver, entered]
    join(links, receiver, entered, leaver, slot_of(links, leaver, sender), lengths[0])
    join(links, sender, left, newcomer, slot_of(links, newcomer, receiver), lengths[1])
    _adopt(walk, choice)
    walk.gain += scores[choice] - likelihood
    return scores[choice]


@compiled
def _try_exchange(walk: Any, spare: int, nodes: tuple[int, int, int, int]) -> float:
    messages, (leaver, stayer, newcomer, other) = walk.messages, nodes
    stored, across = messages.ledger.stored, messages.ledger.spare[spare]
    length = length_between(walk.links, walk.behind, walk.ahead)
    carry(messages, across, stored[stayer], stored[newcomer], length)
    return score(messages, across, stored[leaver], stored[other])

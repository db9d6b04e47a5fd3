"""A choice among the three ways to pair up the four subtrees around an inner branch."""

from typing import Any, NamedTuple

from numpyro_phylo.compiled import random
from numpyro_phylo.compiled.language import compiled
from numpyro_phylo.mcmc.tour.links import is_tip, join, length_between, other_neighbours, slot_of
from numpyro_phylo.mcmc.tour.messages import key_behind
from numpyro_phylo.mcmc.tour.partials import carry, score
from numpyro_phylo.mcmc.tour.walk import (
    ACCEPTED,
    NO_PROPOSAL,
    REJECTED,
    adopt,
    count_split,
    keep_across,
    sender_and_receiver,
)


class Interchange(NamedTuple):
    @staticmethod
    @compiled
    def attempt(walk: Any, _: Any) -> int:
        links, (sender, receiver) = walk.links, sender_and_receiver(walk)
        if is_tip(links, sender):
            return NO_PROPOSAL
        a, b = other_neighbours(links, sender, receiver)  # The tour came from b, and goes on to c.
        c, d = other_neighbours(links, receiver, sender)
        # Who leaves the sender, who stays, who comes and who does not. Two exchanges give the last
        # topology, and running the tour backward turns one into the other, so a coin picks.
        options = (a, b, d, c), (a, b, c, d) if random.coin(walk.rng) else (b, a, d, c)
        scores = walk.likelihood, _try(walk, 0, options[0]), _try(walk, 1, options[1])
        weights = walk.power * scores[0], walk.power * scores[1], walk.power * scores[2]
        choice = random.metropolised_gibbs(walk.rng, weights, 3)
        if choice == 0:
            return REJECTED
        count_split(walk, key_behind(walk.messages, a) ^ key_behind(walk.messages, b))
        leaver, newcomer = options[choice - 1][0], options[choice - 1][2]
        left, entered = slot_of(links, sender, leaver), slot_of(links, receiver, newcomer)
        lengths = links.lengths[sender, left], links.lengths[receiver, entered]
        join(links, receiver, entered, leaver, slot_of(links, leaver, sender), lengths[0])
        join(links, sender, left, newcomer, slot_of(links, newcomer, receiver), lengths[1])
        keep_across(walk, choice - 1, sender, receiver)
        adopt(walk, scores[choice], 0.0)
        return ACCEPTED


@compiled
def _try(walk: Any, spare: int, nodes: tuple[int, int, int, int]) -> float:
    ledger, (leaver, stayer, newcomer, other) = walk.messages.ledger, nodes
    stored, across = ledger.stored, ledger.spare[spare]
    length = length_between(walk.links, walk.behind, walk.ahead)
    carry(walk.partials, across, stored[stayer], stored[newcomer], length)
    return score(walk.partials, across, stored[leaver], stored[other])

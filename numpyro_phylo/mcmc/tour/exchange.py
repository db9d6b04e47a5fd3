"""The narrow exchange on a dated tree: a node's child and its sibling change places.

Half the time the node also draws a new height, so that a sibling older than it can come too.
"""

import math
from typing import Any, NamedTuple

from numpyro_phylo.compiled import random
from numpyro_phylo.compiled.language import compiled
from numpyro_phylo.mcmc.tour import dated
from numpyro_phylo.mcmc.tour.dated import length_above, length_up_to, resend
from numpyro_phylo.mcmc.tour.links import is_tip, join, other_neighbours, set_length, slot_of
from numpyro_phylo.mcmc.tour.messages import key_behind, store
from numpyro_phylo.mcmc.tour.partials import carry, score
from numpyro_phylo.mcmc.tour.relations import has_relations, relations
from numpyro_phylo.mcmc.tour.timeline import ORIGIN, node_prior, set_height
from numpyro_phylo.mcmc.tour.walk import (
    ACCEPTED,
    NO_PROPOSAL,
    REJECTED,
    count_split,
    keep_across,
    metropolis,
)


class NarrowExchange(NamedTuple):
    @staticmethod
    @compiled
    def attempt(walk: Any, _: Any) -> int:
        links, clock, (node, above) = walk.links, walk.clock, dated.lower_and_upper(walk)
        if is_tip(links, node) or above == ORIGIN:
            return NO_PROPOSAL
        a, b = other_neighbours(links, node, above)
        c, d = other_neighbours(links, above, node)
        leaver, stayer = (a, b) if random.coin(walk.rng) else (b, a)
        sibling, beyond = (c, d) if clock.up[above] == d else (d, c)
        heights, prior, hastings = clock.heights, 0.0, 0.0
        old = new = heights[node]
        lowest, highest = max(heights[sibling], heights[stayer]), heights[above]
        if random.coin(walk.rng):
            new = lowest + (highest - lowest) * random.uniform(walk.rng)
            hastings = math.log((highest - lowest) / (highest - max(heights[a], heights[b])))
        if not lowest < new < highest:
            return NO_PROPOSAL
        if new != old:
            prior = node_prior(walk, node, new, above) - node_prior(walk, node, old, above)
        if has_relations(walk):
            prior += _relations_gain(walk, (node, leaver, stayer, sibling), new)

        ledger = walk.messages.ledger
        coming = resend(walk, 1, sibling, above, length_up_to(walk, sibling, new))
        going = resend(walk, 2, leaver, node, length_up_to(walk, leaver, highest))
        staying = ledger.stored[stayer]
        if new != old:
            staying = resend(walk, 3, stayer, node, length_up_to(walk, stayer, new))
        carry(walk.partials, ledger.spare[0], coming, staying, length_above(walk, node, new, above))
        likelihood = score(walk.partials, ledger.spare[0], going, ledger.stored[beyond])
        if not metropolis(walk, likelihood, prior, hastings):
            return REJECTED

        count_split(walk, key_behind(walk.messages, a) ^ key_behind(walk.messages, b))
        if new != old:
            set_height(walk, node, new)
            set_length(links, node, above, length_above(walk, node, new, above))
            set_length(links, stayer, node, length_up_to(walk, stayer, new))
            store(walk.messages, 3, stayer, node)
        left, entered = slot_of(links, node, leaver), slot_of(links, above, sibling)
        _adopt(walk, 1, sibling, node, left)
        _adopt(walk, 2, leaver, above, entered)
        keep_across(walk, 0, node, above)
        return ACCEPTED


@compiled
def _relations_gain(walk: Any, nodes: tuple[int, int, int, int], new: float) -> float:
    clock, (node, leaver, _, sibling) = walk.clock, nodes
    before, old, above = relations(walk, nodes), clock.heights[node], clock.up[node]
    clock.heights[node], clock.up[leaver], clock.up[sibling] = new, above, node
    after = relations(walk, nodes)
    clock.heights[node], clock.up[leaver], clock.up[sibling] = old, node, above
    return after - before


@compiled
def _adopt(walk: Any, spare: int, child: int, parent: int, slot: int) -> None:
    own_slot = slot_of(walk.links, child, walk.clock.up[child])
    length = length_up_to(walk, child, walk.clock.heights[parent])
    join(walk.links, parent, slot, child, own_slot, length)
    walk.clock.up[child] = parent
    store(walk.messages, spare, child, parent)

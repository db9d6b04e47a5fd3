"""The clade-guided regraft of Höhna and Drummond (2012).

A place's weight is the product of how often warm-up saw each split of the tree that it gives. That
needs no likelihood, which is computed for the one place proposed.
"""

import math
from typing import Any, NamedTuple

from numpyro_phylo.compiled import random
from numpyro_phylo.compiled.language import compiled
from numpyro_phylo.mcmc.tour import geometry
from numpyro_phylo.mcmc.tour import places as search
from numpyro_phylo.mcmc.tour.guide import split_weight
from numpyro_phylo.mcmc.tour.messages import key_behind, message
from numpyro_phylo.mcmc.tour.walk import (
    NO_PROPOSAL,
    REJECTED,
)


class CladeGuidedRegraft(NamedTuple):
    radius: Any

    @staticmethod
    @compiled
    def attempt(walk: Any, settings: Any) -> int:
        places, (stem, joint) = walk.places, geometry.choose_side(walk)
        if not search.cut_out(walk, stem, joint, settings.radius):
            return NO_PROPOSAL
        count = _weigh_places(walk, walk.partials.labels.key[message(walk.messages, stem, joint)])
        place = random.metropolised_gibbs(walk.rng, places.weights, count)
        if not place:
            search.put_back(walk, stem, joint)
            return REJECTED
        hastings = geometry.log_jacobian(walk, place) - geometry.log_jacobian(walk, 0)
        hastings += (
            math.log(search.centre_ratio(walk, place, settings.radius)) - places.weights[place]
        )
        return search.try_place(walk, stem, joint, place, hastings)


@compiled
def _weigh_places(walk: Any, pruned: Any) -> int:
    """Each step past a node swaps one split for another."""
    weights, (x, y), count = walk.places.weights, walk.places.ends[0], 1
    weights[0] = 0.0
    search.open_beyond(walk, x, y, 0)
    search.open_beyond(walk, y, x, 0)
    while search.any_pending(walk):
        node, child, _, before = search.next_place(walk, count)
        if not geometry.draw_place(walk, count):
            continue
        gained = split_weight(walk.guide, key_behind(walk.messages, child) ^ pruned)
        lost = split_weight(walk.guide, key_behind(walk.messages, node))
        weights[count] = weights[before] + math.log(gained / lost)
        search.open_beyond(walk, child, node, count)
        count += 1
    walk.partials.work += count / 8
    return count

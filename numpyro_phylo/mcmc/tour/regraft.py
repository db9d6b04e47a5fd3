"""The Gibbs regraft: prune a subtree, score the places for it in one pass, and choose one.

The pass turns back wherever the log weight w falls below a level. That level is the current weight
less an exponential draw of mean d, so given the level, a place's weight is exp(w - w / d).
"""

import math
from typing import Any, NamedTuple

from numpyro_phylo.compiled import random
from numpyro_phylo.compiled.language import compiled
from numpyro_phylo.mcmc.tour import geometry
from numpyro_phylo.mcmc.tour import places as search
from numpyro_phylo.mcmc.tour.links import length_between
from numpyro_phylo.mcmc.tour.messages import message, send
from numpyro_phylo.mcmc.tour.partials import carry, rescale, score
from numpyro_phylo.mcmc.tour.walk import ACCEPTED, NO_PROPOSAL, REJECTED, adopt

# The range of d: most searches are cheap, and some cross deep valleys.
_SHALLOWEST, _DEEPEST = 4.0, 64.0
# Spare buffers: the messages to a place, then one for each step from the start.
_NEAR, _FAR, _STEM, _PATH = 0, 1, 2, 3


class GibbsRegraft(NamedTuple):
    radius: Any

    @staticmethod
    @compiled
    def attempt(walk: Any, settings: Any) -> int:
        places, (stem, joint) = walk.places, geometry.choose_side(walk)
        if not search.cut_out(walk, stem, joint, settings.radius):
            return NO_PROPOSAL
        pruned = message(walk.messages, stem, joint)
        depth = random.log_uniform(walk.rng, _SHALLOWEST, _DEEPEST)
        level = _weigh(walk, 0, walk.likelihood) + depth * math.log(random.uniform(walk.rng))
        count = _search_beyond(walk, 1, pruned, level, _search_beyond(walk, 0, pruned, level, 1))
        for place in range(count):
            places.weights[place] *= 1 - 1 / depth

        place = random.metropolised_gibbs(walk.rng, places.weights, count)
        if not place or random.uniform(walk.rng) > search.centre_ratio(
            walk, place, settings.radius
        ):
            search.put_back(walk, stem, joint)
            return REJECTED
        adopt(walk, places.likelihoods[place], search.prior_gain(walk, place))
        search.put_at(walk, stem, joint, place)
        search.count_crossed_splits(walk, joint)
        return ACCEPTED


@compiled
def _search_beyond(walk: Any, side: int, pruned: int, level: float, count: int) -> int:
    """Weigh the places past one end of the first, depth first, and return the new count."""
    places, partials, ledger = walk.places, walk.partials, walk.messages.ledger
    start, other = places.ends[0, side], places.ends[0, 1 - side]
    if not search.open_beyond(walk, start, other, _PATH):
        return count
    geometry.send_past_joint(walk, _PATH, side)
    near, far = ledger.spare[_NEAR], ledger.spare[_FAR]
    while search.any_pending(walk):
        node, child, sibling, spare = search.next_place(walk, count)
        if not geometry.draw_place(walk, count):
            continue
        arriving, aside = ledger.spare[spare], ledger.stored[sibling]
        carry(partials, near, arriving, aside, places.pieces[count, 0])
        send(walk.messages, far, child, node, places.pieces[count, 1])
        from_stem = geometry.stem_message(walk, _STEM, count, pruned)
        if not _weigh(walk, count, score(partials, near, far, from_stem)) > level:
            continue
        count += 1
        if search.open_beyond(walk, child, node, spare + 1):
            onward = ledger.spare[spare + 1]
            carry(partials, onward, arriving, aside, length_between(walk.links, node, child))
            rescale(partials, onward)
    return count


@compiled
def _weigh(walk: Any, place: int, likelihood: float) -> float:
    weight = walk.power * likelihood + geometry.place_prior(walk, place)
    weight += geometry.log_jacobian(walk, place)
    walk.places.likelihoods[place], walk.places.weights[place] = likelihood, weight
    return weight

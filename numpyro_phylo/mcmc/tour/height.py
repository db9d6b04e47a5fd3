"""A Metropolis step on the height of the node below the focal branch, or on an uncertain date."""

import math
from typing import Any, NamedTuple

from numpyro_phylo.compiled import random
from numpyro_phylo.compiled.language import compiled
from numpyro_phylo.mcmc.tour import dated
from numpyro_phylo.mcmc.tour.dated import length_above, length_up_to, resend
from numpyro_phylo.mcmc.tour.links import is_tip, other_neighbours, set_length
from numpyro_phylo.mcmc.tour.messages import incoming, store
from numpyro_phylo.mcmc.tour.partials import score
from numpyro_phylo.mcmc.tour.relations import has_relations, relations
from numpyro_phylo.mcmc.tour.timeline import ORIGIN, node_prior, set_height
from numpyro_phylo.mcmc.tour.walk import ACCEPTED, NO_PROPOSAL, REJECTED, keep_across, metropolis

# Where fewer changes than this are expected, any height in reach is worth proposing.
_FEW_CHANGES = 3.0


class HeightStep(NamedTuple):
    @staticmethod
    @compiled
    def attempt(walk: Any, _: Any) -> int:
        node, above = dated.lower_and_upper(walk)
        if is_tip(walk.links, node):
            return _move_tip(walk, node, above)
        return _move_inner(walk, node, above)


@compiled
def _move_tip(walk: Any, tip: int, above: int) -> int:
    lowest = walk.prior.lowest_tips[tip - 1]
    highest = min(walk.prior.highest_tips[tip - 1], walk.clock.heights[above])
    if not lowest < highest:
        return NO_PROPOSAL
    new = _propose(walk, tip, lowest, highest)
    if not lowest < new < highest:
        return REJECTED
    length, (left, right) = length_above(walk, tip, new, above), incoming(walk.messages, above, tip)
    likelihood = score(walk.partials, resend(walk, 0, tip, above, length), left, right)
    if not _accept(walk, tip, new, likelihood, 0.0):
        return REJECTED
    keep_across(walk, 0, tip, above)
    return ACCEPTED


@compiled
def _move_inner(walk: Any, node: int, above: int) -> int:
    heights, (left, right) = walk.clock.heights, other_neighbours(walk.links, node, above)
    lowest, hastings = max(heights[left], heights[right]), 0.0
    if above == ORIGIN:
        hastings = random.normal(walk.rng) * random.log_uniform(walk.rng, 0.05, 3.0)
        new = lowest + (heights[node] - lowest) * math.exp(hastings)
    else:
        new = _propose(walk, node, lowest, heights[above])
    if not lowest < new < heights[above]:
        return REJECTED
    across = resend(walk, 0, above, node, length_above(walk, node, new, above))
    one = resend(walk, 1, left, node, length_up_to(walk, left, new))
    other = resend(walk, 2, right, node, length_up_to(walk, right, new))
    if not _accept(walk, node, new, score(walk.partials, across, one, other), hastings):
        return REJECTED
    for spare, child in (1, left), (2, right):
        set_length(walk.links, child, node, length_up_to(walk, child, new))
        store(walk.messages, spare, child, node)
    keep_across(walk, 0, above, node)
    return ACCEPTED


@compiled
def _propose(walk: Any, node: int, lowest: float, highest: float) -> float:
    """Symmetric. With m changes in reach, the data fix a height to about 1 / √m of its room."""
    room = highest - lowest
    changes = room * walk.clock.rates[node] / walk.step_size**2
    if changes * random.uniform(walk.rng) < _FEW_CHANGES:
        return lowest + room * random.uniform(walk.rng)
    step = random.normal(walk.rng) * random.log_uniform(walk.rng, 0.4, 2.0)
    return walk.clock.heights[node] + step * room / math.sqrt(changes)


@compiled
def _accept(walk: Any, node: int, new: float, likelihood: float, hastings: float) -> bool:
    old, above = walk.clock.heights[node], walk.clock.up[node]
    prior = node_prior(walk, node, new, above) - node_prior(walk, node, old, above)
    if has_relations(walk):
        if is_tip(walk.links, node):
            prior += _relations_gain(walk, (node,), new)
        else:
            left, right = other_neighbours(walk.links, node, above)
            prior += _relations_gain(walk, (node, left, right), new)
    if not metropolis(walk, likelihood, prior, hastings):
        return False
    set_height(walk, node, new)
    set_length(walk.links, node, above, length_above(walk, node, new, above))
    return True


@compiled
def _relations_gain(walk: Any, nodes: Any, new: float) -> float:
    heights, before = walk.clock.heights, relations(walk, nodes)
    old, heights[nodes[0]] = heights[nodes[0]], new
    after = relations(walk, nodes)
    heights[nodes[0]] = old
    return after - before

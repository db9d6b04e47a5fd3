"""Scaling all branches at once, about once in a sweep. One at a time, they move their sum slowly.

The log of the total length is about normal. The proposal keeps the normal that warm-up fitted, and
leans to the other side of its mean.
"""

import math
from typing import Any, NamedTuple

from numpyro_phylo.compiled import random
from numpyro_phylo.compiled.language import compiled
from numpyro_phylo.mcmc.tour import messages
from numpyro_phylo.mcmc.tour.links import is_tip
from numpyro_phylo.mcmc.tour.walk import (
    ACCEPTED,
    NO_PROPOSAL,
    REJECTED,
    branch_prior,
    current_likelihood,
    metropolis,
    sweep_length,
    total_prior_gain,
    turn_messages,
)

_CORRELATION = -0.4


class Stretch(NamedTuple):
    @staticmethod
    @compiled
    def attempt(walk: Any, _: Any) -> int:
        num_branches, (mean, variance) = len(walk.links.order) - 1, walk.guide.log_total
        if random.below(walk.rng, sweep_length(walk)) or not variance > 0:
            return NO_PROPOSAL
        old = math.log(walk.total_length) - mean
        spread = math.sqrt(variance * (1 - _CORRELATION**2))
        new = _CORRELATION * old + spread * random.normal(walk.rng)
        hastings = num_branches * (new - old) + (new**2 - old**2) / (2 * variance)
        factor = math.exp(new - old)
        change = walk.total_length * (factor - 1)
        prior = total_prior_gain(walk, change) + _branch_prior_gain(walk, factor)
        if not prior > -math.inf:
            return REJECTED
        _scale(walk, factor)
        if not metropolis(walk, current_likelihood(walk), prior, hastings):
            _scale(walk, 1 / factor)
            return REJECTED
        walk.total_length += change
        return ACCEPTED


@compiled
def _branch_prior_gain(walk: Any, factor: float) -> float:
    links, gain = walk.links, 0.0
    for node in range(len(links.order)):
        ends_in_tip = is_tip(links, node)
        for slot in range(1 if ends_in_tip else 3):
            if links.neighbours[node, slot] > node:
                length = links.lengths[node, slot]
                gain += branch_prior(walk, ends_in_tip, length * factor)
                gain -= branch_prior(walk, ends_in_tip, length)
    return gain


@compiled
def _scale(walk: Any, factor: float) -> None:
    for node in range(len(walk.links.order)):
        for slot in range(1 if is_tip(walk.links, node) else 3):
            walk.links.lengths[node, slot] *= factor
    messages.reset(walk.messages)
    turn_messages(walk)

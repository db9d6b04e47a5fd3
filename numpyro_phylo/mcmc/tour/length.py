"""A Metropolis step on the focal branch's length.

Most steps are on its square root, whose posterior is about equally wide on every branch. The others
are on its log, for priors with a spike at zero and for branches too long for the data to measure.
"""

import math
from typing import Any, NamedTuple

from numpyro_phylo.compiled import random
from numpyro_phylo.compiled.language import compiled
from numpyro_phylo.mcmc.tour.links import is_tip, length_between, set_length
from numpyro_phylo.mcmc.tour.messages import incoming, send
from numpyro_phylo.mcmc.tour.partials import score
from numpyro_phylo.mcmc.tour.walk import (
    ACCEPTED,
    REJECTED,
    branch_prior,
    keep_across,
    metropolis,
    sender_and_receiver,
    total_prior_gain,
)

_SHARE_ON_LOG, _NARROWEST, _WIDEST = 0.2, 0.2, 20.0


class LengthStep(NamedTuple):
    @staticmethod
    @compiled
    def attempt(walk: Any, _: Any) -> int:
        links, (sender, receiver) = walk.links, sender_and_receiver(walk)
        old, ends_in_tip = length_between(links, sender, receiver), is_tip(links, sender)
        new, hastings = _propose(walk, old)
        across = walk.messages.ledger.spare[0]
        send(walk.messages, across, sender, receiver, new)
        left, right = incoming(walk.messages, receiver, sender)
        likelihood = score(walk.partials, across, left, right)
        prior = branch_prior(walk, ends_in_tip, new) - branch_prior(walk, ends_in_tip, old)
        prior += total_prior_gain(walk, new - old)
        if not metropolis(walk, likelihood, prior, hastings):
            return REJECTED
        set_length(links, sender, receiver, new)
        keep_across(walk, 0, sender, receiver)
        walk.total_length += new - old
        return ACCEPTED


@compiled
def _propose(walk: Any, old: float) -> tuple[float, float]:
    """A new length, and the log Hastings ratio."""
    step = random.normal(walk.rng)
    if random.uniform(walk.rng) < _SHARE_ON_LOG:
        step *= random.log_uniform(walk.rng, _NARROWEST, _WIDEST)
        return old * math.exp(step), step
    new = (math.sqrt(old) + walk.step_size * step) ** 2
    return new, math.log(new / old) / 2

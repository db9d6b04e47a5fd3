"""A Metropolis step on the square root of the focal branch's length, reflected at zero."""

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
    stretch_prior,
)


class LengthStep(NamedTuple):
    @staticmethod
    @compiled
    def attempt(walk: Any, _: Any) -> int:
        links, (sender, receiver) = walk.links, sender_and_receiver(walk)
        old, ends_in_tip = length_between(links, sender, receiver), is_tip(links, sender)
        new = (math.sqrt(old) + walk.step_size * random.normal(walk.rng)) ** 2
        across = walk.messages.ledger.spare[0]
        send(walk.messages, across, sender, receiver, new)
        left, right = incoming(walk.messages, receiver, sender)
        likelihood = score(walk.partials, across, left, right)
        prior = branch_prior(walk, ends_in_tip, new) - branch_prior(walk, ends_in_tip, old)
        prior += stretch_prior(walk, new - old)
        if not metropolis(walk, likelihood, prior, math.log(new / old) / 2):
            return REJECTED
        set_length(links, sender, receiver, new)
        keep_across(walk, 0, sender, receiver)
        walk.total_length += new - old
        return ACCEPTED

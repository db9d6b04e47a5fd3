"""Places for a regraft on an unrooted tree: a fraction along a branch, whose length is kept."""

import math
from typing import Any

from numpyro_phylo.compiled import random
from numpyro_phylo.compiled.language import compiled, inlined
from numpyro_phylo.mcmc.tour.links import is_tip, length_between
from numpyro_phylo.mcmc.tour.partials import carry
from numpyro_phylo.mcmc.tour.pool import ONES
from numpyro_phylo.mcmc.tour.walk import branch_prior


@inlined
def choose_side(walk: Any) -> tuple[int, int]:
    """A block is as likely as its inverse only if no side is favoured."""
    return (walk.behind, walk.ahead) if random.coin(walk.rng) else (walk.ahead, walk.behind)


@inlined
def detach(walk: Any, stem: int, joint: int, place: int) -> float:
    merged = walk.places.pieces[place, 0] + walk.places.pieces[place, 1]
    return merged if merged < walk.prior.highest else math.nan


@inlined
def draw_place(walk: Any, place: int) -> bool:
    places, fraction = walk.places, random.uniform(walk.rng)
    length = length_between(walk.links, places.ends[place, 0], places.ends[place, 1])
    places.pieces[place, 0], places.pieces[place, 1] = fraction * length, (1 - fraction) * length
    return True


@inlined
def log_jacobian(walk: Any, place: int) -> float:
    return math.log(walk.places.pieces[place, 0] + walk.places.pieces[place, 1])


@compiled
def place_prior(walk: Any, place: int) -> float:
    ends, (near, far) = walk.places.ends[place], walk.places.pieces[place]
    tips = is_tip(walk.links, ends[0]), is_tip(walk.links, ends[1])
    whole = branch_prior(walk, tips[0] or tips[1], near + far)
    return branch_prior(walk, tips[0], near) + branch_prior(walk, tips[1], far) - whole


@inlined
def send_past_joint(walk: Any, spare: int, side: int) -> None:
    ledger, other = walk.messages.ledger, walk.places.ends[0, 1 - side]
    carry(
        walk.partials, ledger.spare[spare], ledger.stored[other], ONES, walk.places.pieces[0, side]
    )


@inlined
def stem_message(walk: Any, spare: int, place: int, current: int) -> int:
    return current


@inlined
def do_nothing(walk: Any, _: Any) -> None:
    pass

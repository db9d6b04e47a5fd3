"""The subtree leap (Baele et al. 2020): a subtree's joint travels some time along the rest.

It takes either way at each node that it passes, so the way back is as likely.
"""

from typing import Any, NamedTuple

from numpyro_phylo.compiled import random
from numpyro_phylo.compiled.language import compiled
from numpyro_phylo.mcmc.tour import dated
from numpyro_phylo.mcmc.tour import places as search
from numpyro_phylo.mcmc.tour.links import is_tip, other_neighbours
from numpyro_phylo.mcmc.tour.walk import NO_PROPOSAL

# The range of the distance, in expected changes.
_SHORTEST, _LONGEST = 0.3, 10.0


class SubtreeLeap(NamedTuple):
    @staticmethod
    @compiled
    def attempt(walk: Any, _: Any) -> int:
        stem, joint = dated.lower_and_upper(walk)
        if not search.cut_out(walk, stem, joint, 1):
            return NO_PROPOSAL
        if not _travel(walk, stem, joint):
            search.put_back(walk, stem, joint)
            return NO_PROPOSAL
        return search.try_place(walk, stem, joint, 1, 0.0)


@compiled
def _travel(walk: Any, stem: int, joint: int) -> bool:
    """Fill in the second place, unless the way leads below the subtree or off the tree."""
    heights, ends, side = walk.clock.heights, walk.places.ends, int(random.coin(walk.rng))
    behind, ahead, height = ends[0, side], ends[0, 1 - side], heights[joint]
    distance = random.log_uniform(walk.rng, _SHORTEST, _LONGEST) * walk.step_size**2
    while distance > abs(heights[ahead] - height):
        if is_tip(walk.links, ahead) or heights[ahead] < heights[stem]:
            return False
        distance, height = distance - abs(heights[ahead] - height), heights[ahead]
        one, other = other_neighbours(walk.links, ahead, behind)
        behind, ahead = ahead, one if random.coin(walk.rng) else other
    ends[1, 0], ends[1, 1] = behind, ahead
    return dated.set_place(walk, 1, height + (distance if heights[ahead] > height else -distance))

"""A jump on an unrooted tree: a branch that both trees have keeps its residual from the guide."""

import math
from typing import Any

import numpy as np

from numpyro_phylo.compiled.language import compiled
from numpyro_phylo.mcmc.tour.guide import MISSING
from numpyro_phylo.mcmc.tour.links import NO_NODE, is_tip, length_between
from numpyro_phylo.mcmc.tour.walk import branch_prior, total_prior_gain


@compiled
def propose(walk: Any, size: int) -> tuple[float, float]:
    """Return the logs of the prior ratio and of the Jacobian."""
    region, links, prior, jacobian = walk.region, walk.links, 0.0, 1.0
    for position in range(size):
        node, parent, entry = region.old[position]
        length, shift = length_between(links, node, parent), region.old_shifts[position]
        if entry != MISSING and region.shifts[entry] == shift:
            region.lengths[entry] = length
            continue
        ends_in_tip = is_tip(links, node) or is_tip(links, parent)
        prior -= branch_prior(walk, ends_in_tip, length)
        if entry != MISSING:
            root = np.cbrt(length)
            moved = root + region.shifts[entry] - shift
            region.lengths[entry] = moved**3
            prior += branch_prior(walk, ends_in_tip, moved**3)
            jacobian *= (moved / root) ** 2
    for entry in range(size):
        if region.nodes[entry] == NO_NODE:
            prior += branch_prior(walk, False, region.lengths[entry])
    return prior + total_prior_gain(walk, _change(walk, size)), math.log(jacobian)


@compiled
def settle(walk: Any, size: int, is_accepted: bool) -> None:
    if is_accepted:
        walk.total_length += _change(walk, size)


@compiled
def _change(walk: Any, size: int) -> float:
    region, change = walk.region, 0.0
    for i in range(size):
        change += region.lengths[i] - length_between(walk.links, region.old[i, 0], region.old[i, 1])
    return change

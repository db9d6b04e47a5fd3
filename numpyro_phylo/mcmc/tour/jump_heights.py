"""A jump on a dated tree: a clade that both trees have keeps its height.

A new one lies below its parent by the length that was drawn for it. The rates that turn lengths
into times are those of the same nodes both ways, so the Jacobian is one.
"""

import math
from typing import Any

from numpyro_phylo.compiled.language import compiled
from numpyro_phylo.mcmc.tour.dated import length_up_to
from numpyro_phylo.mcmc.tour.links import NO_NODE, length_between
from numpyro_phylo.mcmc.tour.relations import relations
from numpyro_phylo.mcmc.tour.timeline import node_prior, set_height


@compiled
def propose(walk: Any, size: int) -> tuple[float, float]:
    """Write the proposal into the clock, and keep the old heights in the region."""
    region, clock, nodes = walk.region, walk.clock, walk.region.owners[:size]
    region.lengths[0] = length_between(walk.links, nodes[0], clock.up[nodes[0]])
    for entry in range(size):
        region.heights[entry] = clock.heights[nodes[entry]]
    prior = -relations(walk, nodes)
    for entry in range(size):
        above, first = nodes[entry], region.children[entry]
        for child in range(first, first + 2 if first else 0):
            node = nodes[child]
            clock.up[node] = above
            if region.nodes[child] == NO_NODE:
                height = clock.heights[above] - region.lengths[child] / clock.rates[node]
                if not 0 < height < clock.heights[above]:
                    return -math.inf, 0.0
                prior += node_prior(walk, node, height, above)
                prior -= node_prior(walk, node, clock.heights[node], above)
                set_height(walk, node, height)
            region.lengths[child] = length_up_to(walk, node, clock.heights[above])
            if not region.lengths[child] > 0:
                return -math.inf, 0.0
    return prior + relations(walk, nodes), 0.0


@compiled
def settle(walk: Any, size: int, is_accepted: bool) -> None:
    region = walk.region
    for i in range(0 if is_accepted else size):
        walk.clock.up[region.old[i, 0]] = region.old[i, 1]
        if region.nodes[i] == NO_NODE:
            set_height(walk, region.owners[i], region.heights[i])

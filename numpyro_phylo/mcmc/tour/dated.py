"""A dated tree in the tour: an unrooted one with a further tip, the *origin*, above its root.

The origin has no data and a branch of length zero. Each other branch's length is its time
multiplied by the rate of the node below it.
"""

import math
from typing import Any, NamedTuple

import jax
import numpy as np

from numpyro_phylo.compiled import random
from numpyro_phylo.compiled.language import compiled, inlined
from numpyro_phylo.mcmc.tour import timeline
from numpyro_phylo.mcmc.tour.links import NO_NODE, length_between, other_neighbours, set_length
from numpyro_phylo.mcmc.tour.messages import forget, send
from numpyro_phylo.mcmc.tour.partials import rescale
from numpyro_phylo.mcmc.tour.relations import has_relations, rate_changes, relations
from numpyro_phylo.mcmc.tour.timeline import ORIGIN, locate, node_prior, read, set_height

_STEM, _JOINT = 0, 1


class Clock(NamedTuple):
    """All but the last have an entry for each node."""

    heights: Any
    rates: Any
    labels: Any  # Its number in the `TimeTree`, plus one. Rates go with labels.
    up: Any  # Its parent.
    marks: Any  # Scratch for calibrations.
    pruned: Any  # The stem and the joint of a regraft.


def clock_memory(num_nodes: int) -> Clock:
    real, whole = (jax.ShapeDtypeStruct((num_nodes,), dtype) for dtype in (np.float64, np.int64))
    return Clock(real, real, whole, whole, whole, jax.ShapeDtypeStruct((2,), np.int64))


@compiled
def begin(walk: Any, parent: Any) -> None:
    clock, prior = walk.clock, walk.prior
    for node in range(1, len(parent)):
        clock.labels[node], clock.rates[node], clock.marks[node] = node, prior.rates[node - 1], 0
        clock.up[node] = parent[node] if node < len(parent) - 1 else ORIGIN
    clock.heights[ORIGIN], clock.up[ORIGIN], clock.marks[ORIGIN] = prior.highest, NO_NODE, 0
    timeline.fill(walk)


@inlined
def lower_and_upper(walk: Any) -> tuple[int, int]:
    """The ends of the focal branch."""
    if walk.clock.up[walk.behind] == walk.ahead:
        return walk.behind, walk.ahead
    return walk.ahead, walk.behind


@inlined
def length_above(walk: Any, node: int, height: float, above: int) -> float:
    """If the node were at this height."""
    return 0.0 if above == ORIGIN else (walk.clock.heights[above] - height) * walk.clock.rates[node]


@inlined
def length_up_to(walk: Any, node: int, height: float) -> float:
    return (height - walk.clock.heights[node]) * walk.clock.rates[node]


@compiled
def resend(walk: Any, spare: int, sender: int, receiver: int, length: float) -> int:
    """The buffer with a message over another length, ready to be stored."""
    buffer = walk.messages.ledger.spare[spare]
    send(walk.messages, buffer, sender, receiver, length)
    rescale(walk.partials, buffer)
    return buffer


# Regrafts. A place is a height on a branch, above the stem.


@inlined
def _ordered(walk: Any, place: int) -> tuple[int, int]:
    one, other = walk.places.ends[place, 0], walk.places.ends[place, 1]
    return (one, other) if walk.clock.up[one] == other else (other, one)


@inlined
def _exchange_labels(clock: Any, one: int, other: int) -> None:
    """The root keeps its label, and whichever node stops being the root gets the other's branch."""
    clock.labels[one], clock.labels[other] = clock.labels[other], clock.labels[one]
    clock.rates[one], clock.rates[other] = clock.rates[other], clock.rates[one]


@compiled
def detach(walk: Any, stem: int, joint: int, place: int) -> float:
    clock, (one, other) = walk.clock, walk.places.ends[place]
    below, above = (other, one) if clock.up[joint] == one else (one, other)
    clock.pruned[_STEM], clock.pruned[_JOINT], clock.up[below] = stem, joint, above
    walk.places.heights[place] = clock.heights[joint]
    if above == ORIGIN:
        _exchange_labels(clock, joint, below)
    return length_above(walk, below, clock.heights[below], above)


@compiled
def attach(walk: Any, place: int) -> None:
    clock, (below, above), height = walk.clock, _ordered(walk, place), walk.places.heights[place]
    stem, joint = clock.pruned[_STEM], clock.pruned[_JOINT]
    clock.up[below], clock.up[joint] = joint, above
    if above == ORIGIN:
        _exchange_labels(clock, joint, below)
    if height != clock.heights[joint]:
        set_height(walk, joint, height)
        set_length(walk.links, stem, joint, length_up_to(walk, stem, height))
        forget(walk.messages, stem)


@inlined
def _lowest(walk: Any, below: int) -> float:
    return max(walk.clock.heights[below], walk.clock.heights[walk.clock.pruned[_STEM]])


@compiled
def draw_place(walk: Any, place: int) -> bool:
    """Uniform on a branch, and exponential above the root."""
    below, above = _ordered(walk, place)
    lowest, share = _lowest(walk, below), random.uniform(walk.rng)
    if above == ORIGIN:
        return set_place(walk, place, lowest - walk.prior.root_scale * math.log(share))
    return set_place(walk, place, lowest + (walk.clock.heights[above] - lowest) * share)


@compiled
def set_place(walk: Any, place: int, height: float) -> bool:
    clock, places, (below, above) = walk.clock, walk.places, _ordered(walk, place)
    joint = clock.pruned[_JOINT]
    rate = clock.rates[joint if above == ORIGIN else below]
    side = int(places.ends[place, 0] == above)
    places.pieces[place, side] = (height - clock.heights[below]) * rate
    places.pieces[place, 1 - side] = length_above(walk, joint, height, above)
    places.heights[place] = height
    return _lowest(walk, below) < height < clock.heights[above]


@compiled
def log_jacobian(walk: Any, place: int) -> float:
    """Minus the log density of the draw."""
    below, above = _ordered(walk, place)
    if above != ORIGIN:
        return math.log(walk.clock.heights[above] - _lowest(walk, below))
    scale = walk.prior.root_scale
    return math.log(scale) + (walk.places.heights[place] - _lowest(walk, below)) / scale


@compiled
def place_prior(walk: Any, place: int) -> float:
    above, root = _ordered(walk, place)[1], walk.links.neighbours[ORIGIN, 0]
    prior = node_prior(walk, walk.clock.pruned[_JOINT], walk.places.heights[place], above)
    if has_relations(walk):
        prior += _place_relations(walk, place)
    if above == ORIGIN:
        return prior
    return prior + read(walk.prior.terms.root, locate(walk.prior.grid, walk.clock.heights[root]))


@compiled
def _place_relations(walk: Any, place: int) -> float:
    clock, (below, above) = walk.clock, _ordered(walk, place)
    stem, joint = clock.pruned[_STEM], clock.pruned[_JOINT]
    height, without = clock.heights[joint], rate_changes(walk, (below,))
    clock.up[below], clock.up[joint], clock.heights[joint] = (
        joint,
        above,
        walk.places.heights[place],
    )
    if above != ORIGIN:
        total = relations(walk, (stem, joint, below)) - without
    else:  # The old root gets a rate, from which its children's now change.
        children = other_neighbours(walk.links, below, ORIGIN)
        total = -rate_changes(walk, children)
        _exchange_labels(clock, joint, below)
        total += relations(walk, (stem, joint, below)) + rate_changes(walk, children)
        _exchange_labels(clock, joint, below)
    clock.up[below], clock.heights[joint] = above, height
    return total


@compiled
def send_past_joint(walk: Any, spare: int, side: int) -> None:
    links, start, other = walk.links, walk.places.ends[0, side], walk.places.ends[0, 1 - side]
    resend(walk, spare, other, start, length_between(links, other, start))


@compiled
def stem_message(walk: Any, spare: int, place: int, _: int) -> int:
    stem, joint = walk.clock.pruned[_STEM], walk.clock.pruned[_JOINT]
    return resend(walk, spare, stem, joint, length_up_to(walk, stem, walk.places.heights[place]))

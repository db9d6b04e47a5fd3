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
from numpyro_phylo.compiled.memory import filled, lanes, vectors_of
from numpyro_phylo.compiled.vectors import maximum, sum_lanes
from numpyro_phylo.mcmc.tour.links import NO_NODE, is_tip, length_between, set_length
from numpyro_phylo.mcmc.tour.messages import forget, send
from numpyro_phylo.mcmc.tour.partials import rescale

ORIGIN = 0
_STEM, _JOINT = 0, 1
_PADDING = 8


class Clock(NamedTuple):
    """All but the last have an entry for each node."""

    heights: Any
    rates: Any
    labels: Any  # Its number in the `TimeTree`, plus one. Rates go with labels.
    up: Any  # Its parent.
    levels: Any  # The coalescent intensity at its height.
    signs: Any  # What it does to the number of lineages, back in time.
    pruned: Any  # The stem and the joint of a regraft.


def clock_memory(num_nodes: int) -> Clock:
    size = num_nodes + -num_nodes % _PADDING
    real, whole = (jax.ShapeDtypeStruct((size,), dtype) for dtype in (np.float64, np.int64))
    return Clock(real, real, whole, whole, real, real, jax.ShapeDtypeStruct((2,), np.int64))


@compiled
def begin(walk: Any, parent: Any) -> None:
    clock, prior = walk.clock, walk.prior
    for node in range(len(clock.signs)):
        clock.levels[node] = clock.signs[node] = 0.0
    for node in range(1, len(parent)):
        clock.labels[node], clock.rates[node] = node, prior.rates[node - 1]
        clock.up[node] = parent[node] if node < len(parent) - 1 else ORIGIN
        clock.signs[node] = 1.0 if is_tip(walk.links, node) else -1.0
        set_height(walk, node, prior.heights[node - 1])
    clock.heights[ORIGIN], clock.up[ORIGIN] = prior.highest, NO_NODE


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


@compiled
def _locate(grid: Any, height: float) -> tuple[int, float]:
    """The cell, and the share of the way along it. Beyond the ends, the lines go on."""
    cell, size = 0, len(grid) - 1
    while size > 1:
        half = size // 2
        cell += half * (grid[cell + half] <= height)
        size -= half
    return cell, (height - grid[cell]) / (grid[cell + 1] - grid[cell])


@inlined
def _read(table: Any, at: tuple[int, float]) -> float:
    return table[at[0]] + at[1] * (table[at[0] + 1] - table[at[0]])


@compiled
def set_height(walk: Any, node: int, height: float) -> None:
    walk.clock.heights[node] = height
    walk.clock.levels[node] = _read(walk.prior.terms.intensity, _locate(walk.prior.grid, height))


@compiled
def node_prior(walk: Any, node: int, height: float, above: int) -> float:
    """The part of the log prior that depends on this node's height, were it under `above`.

    A coalescent's pairs give ± ∫ k dΛ up to that height, where k counts lineages without the node.
    """
    clock, terms, at = walk.clock, walk.prior.terms, _locate(walk.prior.grid, height)
    level = _read(terms.intensity, at)
    levels, signs = vectors_of(clock.levels), vectors_of(clock.signs)
    areas = filled(levels, 0.0)
    for i in range(len(clock.levels) // lanes(levels)):
        areas += signs[i] * maximum(level - levels[i], 0.0)
    own = clock.signs[node] * max(level - clock.levels[node], 0.0)
    pairs = clock.signs[node] * (sum_lanes(areas) - own)
    if is_tip(walk.links, node):
        return _read(terms.tip, at) + pairs
    root = _read(terms.root, at) if above == ORIGIN else 0.0
    return _read(terms.inner, at) + root + pairs + level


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
def detach(walk: Any, stem: int, joint: int) -> float:
    clock, (one, other) = walk.clock, walk.places.ends[0]
    below, above = (other, one) if clock.up[joint] == one else (one, other)
    clock.pruned[_STEM], clock.pruned[_JOINT], clock.up[below] = stem, joint, above
    walk.places.heights[0] = clock.heights[joint]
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
    if place:
        set_height(walk, joint, height)
        set_length(walk.links, stem, joint, length_up_to(walk, stem, height))
        forget(walk.messages, stem)


@inlined
def _lowest(walk: Any, below: int) -> float:
    return max(walk.clock.heights[below], walk.clock.heights[walk.clock.pruned[_STEM]])


@compiled
def draw_place(walk: Any, place: int) -> bool:
    """Uniform on a branch, and exponential above the root."""
    clock, places, (below, above) = walk.clock, walk.places, _ordered(walk, place)
    lowest, highest, joint = _lowest(walk, below), clock.heights[above], clock.pruned[_JOINT]
    if above == ORIGIN:
        height = lowest - walk.prior.root_scale * math.log(random.uniform(walk.rng))
    else:
        height = lowest + (highest - lowest) * random.uniform(walk.rng)
    rate = clock.rates[joint if above == ORIGIN else below]
    side = int(places.ends[place, 0] == above)
    places.pieces[place, side] = (height - clock.heights[below]) * rate
    places.pieces[place, 1 - side] = length_above(walk, joint, height, above)
    places.heights[place] = height
    return lowest < height < highest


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
    if above == ORIGIN:
        return prior
    return prior + _read(walk.prior.terms.root, _locate(walk.prior.grid, walk.clock.heights[root]))


@compiled
def send_past_joint(walk: Any, spare: int, side: int) -> None:
    links, start, other = walk.links, walk.places.ends[0, side], walk.places.ends[0, 1 - side]
    resend(walk, spare, other, start, length_between(links, other, start))


@compiled
def stem_message(walk: Any, spare: int, place: int, _: int) -> int:
    stem, joint = walk.clock.pruned[_STEM], walk.clock.pruned[_JOINT]
    return resend(walk, spare, stem, joint, length_up_to(walk, stem, walk.places.heights[place]))

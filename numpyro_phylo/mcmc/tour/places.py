"""What regrafts share: cutting a subtree out, listing places for it nearby, and putting it back.

A place is a point on a branch, drawn afresh except where the subtree is now.
The places in reach are those near a *centre*, itself drawn from the nodes near
the subtree. From all of them the same places are in reach, so no second search is needed.
"""

import math
from typing import Any, NamedTuple

import jax
import numpy as np

from numpyro_phylo.compiled import random
from numpyro_phylo.compiled.language import compiled, inlined
from numpyro_phylo.mcmc.tour import geometry
from numpyro_phylo.mcmc.tour.links import (
    insert,
    is_tip,
    join,
    length_between,
    other_neighbours,
    slot_of,
)
from numpyro_phylo.mcmc.tour.messages import forget, key_behind, receiver_of
from numpyro_phylo.mcmc.tour.walk import (
    ACCEPTED,
    REJECTED,
    count_split,
    current_likelihood,
    metropolis,
    turn_messages,
)


class Places(NamedTuple):
    """The first place is where the subtree is."""

    ends: Any  # (nodes, 2): the end toward the subtree, and the other
    pieces: Any  # (nodes, 2): the lengths from the place to each
    heights: Any  # On a dated tree.
    likelihoods: Any  # Logs, as are the weights.
    weights: Any
    pending: Any  # (nodes, 4): a stack of (node, its far neighbour, the other one, a mark)
    nearby: Any  # (nodes, 3): (node, its neighbour toward the start, its distance)
    centre_of: Any  # (nodes,): the number of the last regraft that had the node in reach
    counters: Any


_REGRAFTS, _HEIGHT, _NEARBY = 0, 1, 2


def places_memory(num_nodes: int) -> Places:
    floats = (num_nodes, 2), (num_nodes,), (num_nodes,), (num_nodes,)
    integers = (num_nodes, 4), (num_nodes, 3), (num_nodes,), (3,)
    return Places(
        jax.ShapeDtypeStruct((num_nodes, 2), np.int64),
        *(jax.ShapeDtypeStruct(shape, np.float64) for shape in floats),
        *(jax.ShapeDtypeStruct(shape, np.int64) for shape in integers),
    )


@compiled
def reset(places: Any) -> None:
    places.counters[_REGRAFTS] = 0
    for node in range(len(places.centre_of)):
        places.centre_of[node] = 0


@compiled
def cut_out(walk: Any, stem: int, joint: int, radius: int) -> bool:
    """Link the joint's other neighbours to each other, if that can be done, and draw the centre."""
    links, places = walk.links, walk.places
    if is_tip(links, joint):
        return False
    x, y = other_neighbours(links, joint, stem)
    places.ends[0, 0], places.ends[0, 1] = x, y
    places.pieces[0, 0] = length_between(links, joint, x)
    places.pieces[0, 1] = length_between(links, joint, y)
    if is_tip(links, x) and is_tip(links, y):
        return False
    merged = geometry.detach(walk, stem, joint, 0)
    if math.isnan(merged):
        return False
    _bypass(walk, joint, 0, merged)
    places.counters[_NEARBY] = count = _list_near_branch(walk, x, y, radius)
    chosen = random.below(walk.rng, count)
    centre, neighbour = places.nearby[chosen, 0], places.nearby[chosen, 1]
    places.counters[_REGRAFTS] += 1
    places.counters[_HEIGHT] = 0
    count = _list_near(walk, centre, neighbour, radius, 0)
    for i in range(_list_near(walk, neighbour, centre, radius - 1, count)):
        places.centre_of[places.nearby[i, 0]] = places.counters[_REGRAFTS]
    return True


@compiled
def _bypass(walk: Any, joint: int, place: int, merged: float) -> None:
    links, (x, y) = walk.links, walk.places.ends[place]
    join(links, x, slot_of(links, x, joint), y, slot_of(links, y, joint), merged)


@compiled
def _list_near(walk: Any, start: int, came_from: int, radius: int, count: int) -> int:
    """Append the inner nodes on one side of a branch, as far as the radius, and count them all."""
    links, nearby, done = walk.links, walk.places.nearby, count
    if radius > 0 and not is_tip(links, start):
        nearby[count, 0], nearby[count, 1], nearby[count, 2] = start, came_from, 1
        count += 1
    while done < count and nearby[done, 2] < radius:
        node, distance = nearby[done, 0], nearby[done, 2] + 1
        for beyond in other_neighbours(links, node, nearby[done, 1]):
            # Written whether wanted or not, since a branch here could not be predicted.
            nearby[count, 0], nearby[count, 1], nearby[count, 2] = beyond, node, distance
            count += not is_tip(links, beyond)
        done += 1
    return count


@inlined
def _list_near_branch(walk: Any, one: int, other: int, radius: int) -> int:
    return _list_near(walk, other, one, radius, _list_near(walk, one, other, radius, 0))


@compiled
def open_beyond(walk: Any, node: int, came_from: int, mark: int) -> bool:
    """Queue the two branches beyond a node, if they are in reach."""
    places = walk.places
    if places.centre_of[node] != places.counters[_REGRAFTS]:
        return False
    one, other = other_neighbours(walk.links, node, came_from)
    for entry in (node, one, other, mark), (node, other, one, mark):
        for i in range(4):
            places.pending[places.counters[_HEIGHT], i] = entry[i]
        places.counters[_HEIGHT] += 1
    return True


@inlined
def any_pending(walk: Any) -> bool:
    return walk.places.counters[_HEIGHT] > 0


@compiled
def next_place(walk: Any, place: int) -> tuple[int, int, int, int]:
    """Number the branch that was queued last."""
    places = walk.places
    places.counters[_HEIGHT] -= 1
    node, child, sibling, mark = places.pending[places.counters[_HEIGHT]]
    places.ends[place, 0], places.ends[place, 1] = node, child
    return node, child, sibling, mark


@inlined
def prior_gain(walk: Any, place: int) -> float:
    return geometry.place_prior(walk, place) - geometry.place_prior(walk, 0)


@compiled
def centre_ratio(walk: Any, place: int, radius: int) -> float:
    """How much more likely the centre is to be drawn from this place than from the first."""
    one, other = walk.places.ends[place]
    return walk.places.counters[_NEARBY] / _list_near_branch(walk, one, other, radius)


@compiled
def put_back(walk: Any, stem: int, joint: int) -> None:
    (x, y), (near, far) = walk.places.ends[0], walk.places.pieces[0]
    insert(walk.links, joint, stem, (x, y), (near, far))
    geometry.attach(walk, 0)


@compiled
def put_at(walk: Any, stem: int, joint: int, place: int) -> None:
    """The walker goes with the subtree."""
    (one, other), (near, far) = walk.places.ends[place], walk.places.pieces[place]
    if random.coin(walk.rng):  # Either order of the joint's neighbours must be as likely.
        insert(walk.links, joint, stem, (one, other), (near, far))
    else:
        insert(walk.links, joint, stem, (other, one), (far, near))
    geometry.attach(walk, place)
    _refresh(walk, joint, place)


@compiled
def try_place(walk: Any, stem: int, joint: int, place: int, hastings: float) -> int:
    """Put the subtree there, and back again unless Metropolis-Hastings accepts."""
    prior = prior_gain(walk, place)
    put_at(walk, stem, joint, place)
    if metropolis(walk, current_likelihood(walk), prior, hastings):
        count_crossed_splits(walk, joint)
        return ACCEPTED
    _bypass(walk, joint, place, geometry.detach(walk, stem, joint, place))
    put_back(walk, stem, joint)
    _refresh(walk, joint, place)
    return REJECTED


@compiled
def _refresh(walk: Any, joint: int, place: int) -> None:
    ends = walk.places.ends
    for node in (joint, ends[0, 0], ends[0, 1], ends[place, 0], ends[place, 1]):
        forget(walk.messages, node)
    turn_messages(walk)


@compiled
def count_crossed_splits(walk: Any, joint: int) -> None:
    """After a move, the messages lead from the old place to the new over the changed splits."""
    x, y = walk.places.ends[0]
    if receiver_of(walk.messages, x) == receiver_of(walk.messages, y):
        return
    node = y if receiver_of(walk.messages, x) == y else x
    while node != joint:
        count_split(walk, key_behind(walk.messages, node))
        node = receiver_of(walk.messages, node)

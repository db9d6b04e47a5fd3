"""Turning a parent array of any shape into an order of binary joins."""

from typing import Any, NamedTuple

import jax
import numpy as np

from numpyro_phylo.compiled.language import compiled

NO_NODE = -1


class Schedule(NamedTuple):
    """A polytomy is split by extra nodes, numbered from the end of the parent array."""

    left: Any  # A node with fewer than two children has NO_NODE for the rest.
    right: Any
    order: Any  # The inner nodes, parents first.
    slot: Any  # Which block of memory holds each inner node's message.
    stack: Any


def schedule_memory(num_nodes: int) -> Schedule:
    return Schedule(*[jax.ShapeDtypeStruct((2 * num_nodes,), np.int32)] * 5)


@compiled
def find_order(schedule: Schedule, parent: Any, num_taxa: int) -> int:
    """Fill in the children and the order. Return the number of joins, or 0 if this is no tree."""
    left, right, order, _, stack = schedule
    for node in range(len(left)):
        left[node] = right[node] = NO_NODE
    extra = len(parent)
    for node in range(len(parent) - 1):
        above = parent[node]
        if not num_taxa <= above < len(parent):
            continue
        if left[above] == NO_NODE:
            left[above] = node
            continue
        if right[above] != NO_NODE:
            extra = _push_down(schedule, above, extra)
        right[above] = node
    # A larger polytomy is multiplied out in full before its states come to share an exponent.
    for node in range(num_taxa, len(parent)):
        if left[node] >= len(parent) and left[left[node]] >= len(parent):
            extra = _push_down(schedule, node, extra)

    stack[0] = len(parent) - 1
    height, num_joins, num_tips = 1, 0, 0
    while height:
        height -= 1
        node = stack[height]
        order[num_joins] = node
        num_joins += 1
        for child in (left[node], right[node]):
            if child >= num_taxa:
                stack[height] = child
                height += 1
            elif child != NO_NODE:
                num_tips += 1
    return num_joins if num_tips == num_taxa else 0


@compiled
def _push_down(schedule: Schedule, node: int, extra: int) -> int:
    """Hand a node's children to an extra node below it, and return the next free number."""
    schedule.left[extra], schedule.right[extra] = schedule.left[node], schedule.right[node]
    schedule.left[node], schedule.right[node] = extra, NO_NODE
    return extra + 1


def max_slots(num_nodes: int) -> int:
    """A node takes one slot, and each child but the first may add an extra node's three."""
    return 4 * num_nodes


@compiled
def assign_slots(
    schedule: Schedule, num_joins: int, num_taxa: int, reuse: bool, first_extra: int
) -> int:
    """Give each join a slot, or three in a row if it is an extra node, and count them all.

    Reusing those that have been read keeps them in cache.
    """
    left, right, order, slot, free = schedule
    num_free = num_slots = 0
    for step in range(num_joins - 1, -1, -1):
        node = order[step]
        if num_free and node < first_extra:
            num_free -= 1
            slot[node] = free[num_free]
        else:
            slot[node] = num_slots
            num_slots += 1 if node < first_extra else 3
        for child in (left[node], right[node]):
            if reuse and child >= num_taxa:
                free[num_free] = slot[child]
                num_free += 1
    return num_slots

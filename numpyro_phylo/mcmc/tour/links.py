"""A binary unrooted tree that compiled code can rearrange."""

from typing import Any, NamedTuple

import jax
import numpy as np

from numpyro_phylo.compiled.language import compiled, inlined

NO_NODE = -1


class Links(NamedTuple):
    """Each node has three *slots* for neighbours. A tip uses only the first."""

    neighbours: Any  # (nodes, 3)
    lengths: Any  # (nodes, 3): both ends of a branch hold its length
    order: Any  # (nodes,): filled by `hang`


def links_memory(num_nodes: int) -> Links:
    return Links(
        jax.ShapeDtypeStruct((num_nodes, 3), np.int32),
        jax.ShapeDtypeStruct((num_nodes, 3), np.float64),
        jax.ShapeDtypeStruct((num_nodes,), np.int32),
    )


@inlined
def is_tip(links: Any, node: int) -> bool:
    return 2 * node < len(links.order) + 2


@inlined
def slot_of(links: Any, node: int, neighbour: int) -> int:
    neighbours = links.neighbours
    return 0 if neighbours[node, 0] == neighbour else 1 if neighbours[node, 1] == neighbour else 2


@inlined
def other_neighbours(links: Any, node: int, neighbour: int) -> tuple[Any, Any]:
    """The two that follow `neighbour` around an inner node, in that order."""
    slot = slot_of(links, node, neighbour)
    first, second = links.neighbours[node, (slot + 1) % 3], links.neighbours[node, (slot + 2) % 3]
    return np.intp(first), np.intp(second)


@inlined
def length_between(links: Any, node: int, neighbour: int) -> float:
    return links.lengths[node, slot_of(links, node, neighbour)]


@inlined
def join(links: Any, node: int, slot: int, other: int, other_slot: int, length: float) -> None:
    links.neighbours[node, slot], links.neighbours[other, other_slot] = other, node
    links.lengths[node, slot] = links.lengths[other, other_slot] = length


@compiled
def set_length(links: Any, node: int, other: int, length: float) -> None:
    join(links, node, slot_of(links, node, other), other, slot_of(links, other, node), length)


@compiled
def insert(links: Any, joint: int, stem: int, ends: Any, pieces: tuple[float, float]) -> None:
    """Put `joint`, which stays linked to `stem`, on a branch, and cut that into these lengths."""
    (one, other), slot = ends, slot_of(links, joint, stem)
    join(links, joint, (slot + 1) % 3, one, slot_of(links, one, other), pieces[0])
    join(links, joint, (slot + 2) % 3, other, slot_of(links, other, one), pieces[1])


@compiled
def clear(links: Any) -> None:
    for node in range(len(links.order)):
        for slot in range(3):
            links.neighbours[node, slot] = NO_NODE


@compiled
def connect(links: Any, node: int, other: int, length: float) -> None:
    """Join two nodes by their first free slots."""
    join(links, node, slot_of(links, node, NO_NODE), other, slot_of(links, other, NO_NODE), length)


@compiled
def hang(links: Any, parent: Any) -> int:
    """Hang the tree beside tip 0. Fill in parents, list nodes parents first, and count them."""
    order = links.order
    order[0] = links.neighbours[0, 0]
    parent[order[0]] = NO_NODE
    done, count = 0, 1
    while done < count:
        node = order[done]
        done += 1
        for slot in range(3):
            child = links.neighbours[node, slot]
            if child != NO_NODE and child != parent[node]:
                parent[child], order[count] = node, child
                count += 1
    return count


@compiled
def export(links: Any, parent: Any, lengths: Any) -> None:
    """Write the tree as a parent array, with the length above each node."""
    hang(links, parent)
    for node in range(len(parent)):
        lengths[node] = length_between(links, node, parent[node])

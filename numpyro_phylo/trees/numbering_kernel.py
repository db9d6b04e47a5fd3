"""Renumbering a tree and hanging it elsewhere. XLA would take a second to compile each use."""

from typing import Any, NamedTuple

from numpyro_phylo.compiled.language import compiled
from numpyro_phylo.compiled.memory import set_all


class Counts(NamedTuple):
    """Each has an entry for each node."""

    sizes: Any  # The nodes below it.
    waiting: Any
    next_number: Any  # By size.
    numbers: Any


@compiled
def number_by_size(parent: Any, renumbered: Any, old: Any, counts: Counts) -> None:
    """A counting sort. `old` gets the former numbers, and is a permutation whatever the input."""
    sizes, _, next_number, numbers = counts
    _count_below(parent, counts)
    set_all(next_number, 0)
    set_all(numbers, -1)
    for size in sizes:
        next_number[size] += 1
    start = 0
    for size in range(len(parent)):
        next_number[size], start = start, start + next_number[size]
    for first in range(len(parent)):
        node = first
        while 0 <= node < len(parent) and numbers[node] < 0:
            numbers[node] = number = next_number[sizes[node]]
            next_number[sizes[node]], old[number] = number + 1, node
            node = parent[node]
    for node in range(len(parent)):
        renumbered[numbers[node]] = numbers[parent[node]] if 0 <= parent[node] < len(parent) else -1


@compiled
def _count_below(parent: Any, counts: Counts) -> None:
    """A node is done once the loop and each of its children have reached it."""
    set_all(counts.sizes, 0)
    set_all(counts.waiting, 1)
    for above in parent:
        if 0 <= above < len(parent):
            counts.waiting[above] += 1
    for first in range(len(parent)):
        node = first
        counts.waiting[node] -= 1
        while counts.waiting[node] == 0 and 0 <= parent[node] < len(parent):
            counts.sizes[parent[node]] += counts.sizes[node] + 1
            node = parent[node]
            counts.waiting[node] -= 1


@compiled
def turn_path(node: int, parent: Any, turned: Any, source: Any) -> None:
    """Reverse the branches above the node's parent. `source` gets the node that each came from."""
    for each in range(len(parent)):
        turned[each], source[each] = parent[each], each
    top = below = parent[node]
    if 0 <= top < len(parent):
        turned[top] = -1
        for _ in range(len(parent)):
            above = parent[below]
            if not 0 <= above < len(parent):
                break
            turned[above] = source[above] = below
            below = above

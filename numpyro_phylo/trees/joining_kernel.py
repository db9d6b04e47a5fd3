"""The loop that neighbour joining and UPGMA share, and its derivative, compiled.

The active nodes fill the first rows and columns of a matrix. A join puts its new node in the lower
of its two *slots*, and the last node in the other. It minimises D_ij - u_i - u_j, where u is a
node's row sum over the number of nodes less two, or zero for UPGMA. Each row keeps a lower bound on
its best value, so that a join reads only a few rows, and all take about quadratic time.
"""

import math
from typing import Any, NamedTuple

import jax
import numpy as np

from numpyro_phylo.compiled.arrays import Unread, floats
from numpyro_phylo.compiled.language import compiled, inlined
from numpyro_phylo.compiled.memory import filled, lanes, scalars_of, set_all, vectors_of
from numpyro_phylo.compiled.vectors import VECTOR_BYTES, minimum


class Joins(NamedTuple):
    """Join i makes node n + i. The last makes a root."""

    slots: Any  # (joins, 2)
    children: Any  # (joins, 2)
    shares: Any  # The first child's weight in the new node's distances.
    gaps: Any  # The distance between the children.
    leans: Any  # How much further the first child is from the other nodes than the second.


class _Work(NamedTuple):
    distances: Any  # With an infinite diagonal, and rows of whole vectors.
    sums: Any
    offsets: Any  # u, and minus infinity past the active nodes
    bounds: Any  # On the least D_ij - u_j in each row, among the nodes that it has seen.
    nodes: Any
    sizes: Any
    least: Any  # One vector.


def memory(size: int) -> tuple[Joins, _Work]:
    pairs, width = jax.ShapeDtypeStruct((size - 1, 2), np.int32), VECTOR_BYTES // 8
    padded = (size // width + 1 | 1) * width  # With an odd stride, a column spreads over the cache.
    matrix, nodes = Unread((size, padded), np.float64), jax.ShapeDtypeStruct((size,), np.int32)
    row, by_join = floats(padded), floats(size - 1)
    work = _Work(matrix, row, row, row, nodes, floats(size), floats(width))
    return Joins(pairs, pairs, by_join, by_join, by_join), work


@compiled
def join_all(distances: Any, by_neighbours: int, given: Any, joins: Joins, work: _Work) -> None:
    """Unless `given` is empty, it has the slots of each join."""
    size = len(distances)
    set_all(work.offsets, -math.inf)
    for i in range(size):
        row, total = work.distances[i], 0.0
        for j in range(len(row)):
            row[j] = distances[i, j] if j < size and j != i else 0.0
            total += row[j]
        row[i], work.sums[i], work.nodes[i], work.sizes[i] = math.inf, total, i, 1.0
        work.offsets[i], work.bounds[i] = 0.0, -math.inf
    for step in range(size - 1):
        count = size - step
        _renew_offsets(work, count, by_neighbours / (count - 2) if count > 2 else 0.0)
        a, b = (int(given[step, 0]), int(given[step, 1])) if len(given) else _best(work, count)
        share = 0.5 if by_neighbours else work.sizes[a] / (work.sizes[a] + work.sizes[b])
        joins.slots[step, 0], joins.slots[step, 1], joins.shares[step] = a, b, share
        joins.children[step, 0], joins.children[step, 1] = work.nodes[a], work.nodes[b]
        joins.gaps[step] = gap = work.distances[a, b]
        joins.leans[step] = work.offsets[a] - work.offsets[b]
        _merge(work, a, b, count, share, by_neighbours * gap / 2)
        work.nodes[a], work.sizes[a] = size + step, work.sizes[a] + work.sizes[b]
        _move(work, count - 1, b)


@inlined
def _renew_offsets(work: _Work, count: int, factor: float) -> None:
    """No entry of a row falls by more than the largest rise in u. A new node has no bound yet."""
    sums, offsets, bounds = scalars_of(work.sums), scalars_of(work.offsets), scalars_of(work.bounds)
    rise = 0.0
    for i in range(count):
        new = factor * sums[i]
        rise = max(rise, new - offsets[i] if bounds[i] > -math.inf else 0.0)
        offsets[i] = new
    for i in range(count):
        bounds[i] -= rise


@inlined
def _best(work: _Work, count: int) -> tuple[int, int]:
    """With NaN among the distances, any pair."""
    offsets, bounds, one = scalars_of(work.offsets), scalars_of(work.bounds), 0
    lowest, first, least_bound = math.inf, 0, math.inf
    for i in range(count):
        if -math.inf < bounds[i] - offsets[i] < least_bound:
            first, least_bound = i, bounds[i] - offsets[i]
    for position in range(-1, count):
        i = first if position < 0 else position
        if bounds[i] - offsets[i] < lowest:
            bounds[i] = _least_in_row(work, i, count)
            if bounds[i] - offsets[i] < lowest:
                one, lowest = i, bounds[i] - offsets[i]
    row, other = scalars_of(work.distances[one]), int(one == 0)
    for j in range(count):
        if j != one and row[j] - offsets[j] == bounds[one]:
            other = j
            break
    return min(one, other), max(one, other)


@inlined
def _least_in_row(work: _Work, i: int, count: int) -> float:
    row, offsets = vectors_of(work.distances[i]), vectors_of(work.offsets)
    least = filled(row, math.inf)
    for column in range((count - 1) // lanes(row) + 1):
        least = minimum(row[column] - offsets[column], least)
    vectors_of(work.least)[0], found = least, math.inf
    for value in work.least:
        found = min(found, value)
    return found


@inlined
def _merge(work: _Work, a: int, b: int, count: int, share: float, shortening: float) -> None:
    one, other, total = scalars_of(work.distances[a]), scalars_of(work.distances[b]), 0.0
    column, stride = scalars_of(work.distances) + a, work.distances.shape[1]
    sums = scalars_of(work.sums)
    for k in range(count):
        if k != a and k != b:
            new = share * one[k] + (1 - share) * other[k] - shortening
            sums[k] += new - one[k] - other[k]
            one[k] = column[k * stride] = new
            total += new
    sums[a], work.bounds[a] = total, -math.inf


@inlined
def _move(work: _Work, last: int, slot: int) -> None:
    _copy_node(work.distances, last, slot, last, math.inf)
    work.sums[slot], work.offsets[slot] = work.sums[last], work.offsets[last]
    work.nodes[slot], work.sizes[slot] = work.nodes[last], work.sizes[last]
    work.bounds[slot], work.offsets[last] = work.bounds[last], -math.inf


@inlined
def _copy_node(matrix: Any, source: int, target: int, count: int, diagonal: float) -> None:
    old, new = scalars_of(matrix[source]), scalars_of(matrix[target])
    column = scalars_of(matrix) + target
    for k in range(count if source != target else 0):
        new[k] = column[k * matrix.shape[1]] = old[k]
    new[target] = diagonal


@compiled
def undo_joins(cotangents: Joins, by_neighbours: int, gradient: Any) -> None:
    """Given the order, gaps and leans are linear in the distances. A pair's is halved."""
    size = len(gradient)
    gradient[0, 0] = 0.0
    for step in range(size - 2, -1, -1):
        count, a, b = size - step, cotangents.slots[step, 0], cotangents.slots[step, 1]
        _copy_node(gradient, b, count - 1, count - 1, 0.0)
        lean = by_neighbours * cotangents.leans[step] / (2 * (count - 2)) if count > 2 else 0.0
        one, other, total = scalars_of(gradient[a]), scalars_of(gradient[b]), 0.0
        entries, share = scalars_of(gradient), cotangents.shares[step]
        for k in range(count):
            if k != a and k != b:
                merged = one[k]
                one[k] = entries[k * size + a] = share * merged + lean
                other[k] = entries[k * size + b] = (1 - share) * merged - lean
                total += merged
        one[b] = other[a] = (cotangents.gaps[step] - by_neighbours * total) / 2
        one[a] = other[b] = 0.0

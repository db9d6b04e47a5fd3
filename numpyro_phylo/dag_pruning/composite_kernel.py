"""Generalized pruning (Jun et al. 2023) and its gradient, one block of patterns at a time.

An edge's matrices include its probability. A root subsplit's edge also has the frequencies and the
categories' weights, on the diagonal.
"""

from typing import Any, NamedTuple

from numpyro_phylo.compiled.language import by_reference, compiled
from numpyro_phylo.compiled.memory import filled, scalars_of, set_all, vectors_of
from numpyro_phylo.compiled.vectors import if_positive, sum_lanes
from numpyro_phylo.dag_pruning import messages
from numpyro_phylo.dag_pruning.messages import (
    EDGE_TOPS,
    EDGE_TOTALS,
    LANES,
    SHIFTS,
    TOPS,
    TOTALS,
    Memory,
    block,
    log_scaled,
    row,
)
from numpyro_phylo.dag_pruning.wiring import (
    ABOVE,
    LEAFWARD,
    LEFT,
    NO_SLOT,
    ONES,
    RIGHT,
    ROOT,
    ROOTWARD,
    SISTER,
    TOTAL,
)
from numpyro_phylo.pruning import blocks
from numpyro_phylo.pruning.by_site import Data
from numpyro_phylo.pruning.rescaling import relative_unit


class Results(NamedTuple):
    """The last two are found only if they are not empty, and then take a second pass."""

    of_patterns: Any
    gradient: Any  # Of the patterns' weighted sum, in the matrices.
    of_edges: Any  # The same sum, over only the trees that have each edge.


@compiled
def prune_dag(matrices: Any, data: Data, results: Results, memory: Memory, is_sent: Any) -> None:
    pool = by_reference(messages.pool_of(memory))
    width, num_columns = pool.columns, len(data.weights) // LANES
    set_all(results.gradient, 0.0)
    set_all(results.of_edges, 0.0)
    for first in range(0, num_columns, width):
        pool.columns = min(width, num_columns - first)
        messages.load_tips(pool, data, first)
        set_all(is_sent, 0)
        for edge in range(len(matrices)):
            slots = data.structure[edge]
            out, matrix = slots[ROOTWARD], scalars_of(matrices[edge])
            messages.send(pool, out, matrix, slots[LEFT], slots[RIGHT], is_sent[out] > 0)
            is_sent[out] = 1
        _score_patterns(pool, vectors_of(results.of_patterns) + first)
        if len(results.gradient) or len(results.of_edges):
            _descend(pool, matrices, data, results, vectors_of(data.weights) + first, is_sent)


@compiled
def _score_patterns(pool: Any, out: Any) -> None:
    identity = pool.memory.matrices
    set_all(identity, 0.0)
    for category in range(len(identity)):
        for state in range(identity.shape[1]):
            identity[category, state, state] = 1.0
    totals, tops = row(pool, TOTALS), row(pool, TOPS)
    messages.meet(pool, totals, tops, (ROOT, ONES, TOTAL, ONES), scalars_of(identity))
    for c in range(pool.columns):
        out[c] = log_scaled(totals[c], tops[c])


@compiled
def _descend(
    pool: Any, matrices: Any, data: Data, results: Results, weights: Any, is_sent: Any
) -> None:
    transposed = pool.memory.matrices
    for edge in range(len(matrices) - 1, -1, -1):
        slots = data.structure[edge]
        if len(results.gradient):
            _add_gradient(pool, results.gradient[edge], slots, weights)
        if len(results.of_edges):
            results.of_edges[edge] += _score_edge(pool, scalars_of(matrices[edge]), slots, weights)
        out = slots[LEAFWARD]
        if out == NO_SLOT:
            continue
        for category in range(len(transposed)):
            for i in range(transposed.shape[1]):
                for j in range(transposed.shape[1]):
                    transposed[category, i, j] = matrices[edge, category, j, i]
        matrix = scalars_of(transposed)
        messages.send(pool, out, matrix, slots[ABOVE], slots[SISTER], is_sent[out] > 0)
        is_sent[out] = 1


@compiled
def _add_gradient(pool: Any, gradient: Any, slots: Any, weights: Any) -> None:
    tiles, columns, adjoint = pool.tiles, pool.columns, messages.spare(pool, 0)
    shifts, totals, tops = (
        row(pool, SHIFTS),
        row(pool, TOTALS),
        row(pool, TOPS),
    )
    for category in range(pool.categories):
        messages.joint_exponents(pool, shifts, slots, category)
        above, sister = block(pool, slots[ABOVE], category), block(pool, slots[SISTER], category)
        for c in range(columns):
            slope = weights[c] * relative_unit(shifts[c], tops[c]) / totals[c]
            slope = if_positive(totals[c], slope, 0.0)
            for i in range(c, tiles * columns, columns):
                adjoint[i] = above[i] * sister[i] * slope
        left, right = block(pool, slots[LEFT], category), block(pool, slots[RIGHT], category)
        out = scalars_of(gradient[category])
        blocks.add_matrix_gradient(out, adjoint, left, right, tiles, columns)


@compiled
def _score_edge(pool: Any, matrices: Any, slots: Any, weights: Any) -> float:
    totals, tops, score = (
        row(pool, EDGE_TOTALS),
        row(pool, EDGE_TOPS),
        filled(weights, 0.0),
    )
    messages.meet(pool, totals, tops, slots, matrices)
    for c in range(pool.columns):
        score += if_positive(weights[c], weights[c] * log_scaled(totals[c], tops[c]), 0.0)
    return sum_lanes(score)

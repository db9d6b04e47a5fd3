"""The best length of one edge between four messages, by Newton's method in the eigenbasis."""

import math
from typing import Any, NamedTuple

from numpyro_phylo.compiled.language import compiled, inlined
from numpyro_phylo.compiled.memory import broadcast_tile, filled, scalars_of, vectors_of
from numpyro_phylo.compiled.vectors import TILE, log, maximum, sum_lanes, sum_rows
from numpyro_phylo.dag_pruning import messages
from numpyro_phylo.dag_pruning.messages import SHIFTS, TOPS, TOTALS, block, row, spare
from numpyro_phylo.pruning import blocks
from numpyro_phylo.pruning.rescaling import NO_EXPONENT, relative_unit

SHORTEST, LONGEST = 1e-6, 10.0
# Newton's method stops after a step that gains less. The next would gain about its square.
_LEAST_GAIN, _MOST_STEPS = 3e-4, 30
# Rounding in the eigenbasis can leave an all but impossible pattern below zero.
_LEAST_LIKELIHOOD = 1e-300


class Basis(NamedTuple):
    """P(t) = right diag(exp(exponents t)) left, padded to whole tiles. Pass it `by_reference`."""

    exponents: Any  # (categories, states): eigenvalue times rate
    left: Any
    right_transposed: Any
    weights: Any  # Of the patterns.
    terms: Any  # Scratch: (3, categories, states)


@compiled
def fit_edge(
    pool: Any, basis: Any, slots: Any, length: float, is_free: bool
) -> tuple[float, float]:
    """The length, improved if it is free, and the log likelihood there."""
    _expand(pool, basis, slots)
    for _ in range(_MOST_STEPS * is_free):
        slope, curvature = _derivatives(pool, basis, length)
        new = min(max(_step(length, slope, curvature), SHORTEST), LONGEST)
        gain, length = slope * (new - length), new
        if gain < _LEAST_GAIN:
            break
    _fill_terms(basis, length)
    weights, tops = vectors_of(basis.weights), row(pool, TOPS)
    total = filled(weights, 0.0)
    for c in range(pool.columns):
        value = _likelihood(pool, basis, c)
        total += weights[c] * (log(value) + tops[c] * math.log(2))
    return length, sum_lanes(total)


@inlined
def _step(length: float, slope: float, curvature: float) -> float:
    """Exact for k log t - n t, which a branch with k changes in n sites nearly is."""
    if not -math.inf < curvature < 0:
        return length / 4 if slope < 0 else length * 4
    ratio = -slope / (curvature * length)
    return length / (1 - ratio) if ratio < 0.5 else min(length * (1 + 2 * ratio), 4 * length + 0.01)


@compiled
def _expand(pool: Any, basis: Any, slots: Any) -> None:
    """Write each pattern's likelihood as 2^top (total + Σ coefficient expm1(exponent t)).

    The total is the likelihood at length zero. In this form a change is exactly impossible in an
    invariant category, and keeps its digits in a slow one. The coefficients go in the spares.
    """
    tiles, columns, lower = pool.tiles, pool.columns, spare(pool, 0)
    shifts, totals, tops = row(pool, SHIFTS), row(pool, TOTALS), row(pool, TOPS)
    blocks.fill(totals, columns, 0.0)
    blocks.fill(tops, columns, NO_EXPONENT)
    for category in range(pool.categories):
        messages.joint_exponents(pool, shifts, slots, category)
        can_change = 1.0 if basis.exponents[category, 0] else 0.0
        a, b = block(pool, slots[0], category), block(pool, slots[1], category)
        x, y = block(pool, slots[2], category), block(pool, slots[3], category)
        for c in range(columns):
            total = filled(totals, 0.0)
            for i in range(c, tiles * columns, columns):
                total += sum_rows(a[i] * b[i] * x[i] * y[i])
            messages.add_scaled(totals + c, tops + c, total, shifts[c], total + can_change)
    for category in range(pool.categories):
        out = spare(pool, 1 + category)
        messages.carry(pool, out, scalars_of(basis.right_transposed), slots[0], slots[1], category)
        messages.carry(pool, lower, scalars_of(basis.left), slots[2], slots[3], category)
        if pool.categories > 1:
            messages.joint_exponents(pool, shifts, slots, category)
        for c in range(columns):
            unit = relative_unit(shifts[c], tops[c])
            for i in range(c, tiles * columns, columns):
                out[i] *= lower[i] * unit


@compiled
def _fill_terms(basis: Any, length: float) -> None:
    exponents, terms, size = (
        scalars_of(basis.exponents),
        scalars_of(basis.terms),
        basis.exponents.size,
    )
    for i in range(size):
        terms[i] = math.expm1(exponents[i] * length)
        terms[size + i] = exponents[i] * (terms[i] + 1)
        terms[2 * size + i] = exponents[i] * terms[size + i]


@inlined
def _likelihood(pool: Any, basis: Any, column: int) -> Any:
    return maximum(row(pool, TOTALS)[column] + _combined(pool, basis, column, 0), _LEAST_LIKELIHOOD)


@inlined
def _combined(pool: Any, basis: Any, column: int, order: int) -> Any:
    """A derivative of the sum over coefficients, for one column of patterns."""
    coefficients = spare(pool, 1) + column
    terms = scalars_of(basis.terms) + order * basis.exponents.size
    total = coefficients[0] * broadcast_tile(terms)
    for i in range(1, pool.categories * pool.tiles):
        total += coefficients[i * pool.columns] * broadcast_tile(terms + TILE * i)
    return sum_rows(total)


@compiled
def _derivatives(pool: Any, basis: Any, length: float) -> tuple[float, float]:
    _fill_terms(basis, length)
    weights = vectors_of(basis.weights)
    slope, curvature = filled(weights, 0.0), filled(weights, 0.0)
    for c in range(pool.columns):
        inverse = 1.0 / _likelihood(pool, basis, c)
        first = _combined(pool, basis, c, 1) * inverse
        slope += weights[c] * first
        curvature += weights[c] * (_combined(pool, basis, c, 2) * inverse - first * first)
    return sum_lanes(slope), sum_lanes(curvature)


@compiled
def transitions(pool: Any, basis: Any, length: float, weight: float, is_transposed: bool) -> Any:
    """A multiple of P(length) for each category, in a buffer that the next call reuses."""
    matrices, states = pool.memory.matrices, len(basis.left)
    rows, columns = basis.right_transposed, basis.left
    if is_transposed:
        rows, columns = columns, rows
    for category in range(len(matrices)):
        matrix = matrices[category]
        for i in range(states):
            for j in range(states):
                matrix[i, j] = i == j
        for k in range(states):
            step = math.expm1(basis.exponents[category, k] * length)
            for i in range(states):
                factor = step * rows[k, i]
                for j in range(states):
                    matrix[i, j] += factor * columns[k, j]
        for i in range(states):
            for j in range(states):
                matrix[i, j] = weight * abs(matrix[i, j])
    return scalars_of(matrices)

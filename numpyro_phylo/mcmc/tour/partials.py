"""Arithmetic on buffers of partial likelihoods, each named by its row in the pool.

A buffer also knows which taxa lie behind it, and the log of all that it has been scaled by.
"""

import math
from typing import Any, NamedTuple

import jax
import numpy as np

from numpyro_phylo.compiled.language import compiled, inlined
from numpyro_phylo.compiled.memory import (
    broadcast_tile,
    filled,
    lanes,
    scalars_of,
    tiles_of,
    vectors_of,
)
from numpyro_phylo.compiled.vectors import (
    TILE,
    exponent,
    if_positive,
    log,
    minimum,
    power_of_two,
    sum_lanes,
    sum_rows,
)
from numpyro_phylo.mcmc.tour import sparse
from numpyro_phylo.mcmc.tour.clades import NO_KEY
from numpyro_phylo.mcmc.tour.links import NO_NODE
from numpyro_phylo.mcmc.tour.pool import COLUMNS_PER_SUM, ONES, block_of, codes_of, weights_of
from numpyro_phylo.pruning import blocks
from numpyro_phylo.pruning.blocks import Operand, tile_at

# A regraft multiplies five buffers. This small, they leave 32 bits room for changes between them.
_SMALL = 2.0**-12


class Labels(NamedTuple):
    """One entry for each buffer."""

    log_scale: Any
    key: Any
    tip: Any  # A tip's buffer holds a table that its codes look up, if there are few states.


def labels_memory(num_buffers: int) -> Labels:
    dtypes = np.float64, np.uint64, np.int32
    return Labels(*(jax.ShapeDtypeStruct((num_buffers,), dtype) for dtype in dtypes))


class Partials(NamedTuple):
    """Pass it `by_reference`, as its own fields are."""

    packed: Any
    buffers: Any
    labels: Any
    taxon_keys: Any
    work: float  # Passes over the patterns so far.


@compiled
def reset(partials: Any) -> None:
    ones = partials.buffers.pool[ONES]
    for i in range(len(ones)):
        ones[i] = 1.0
    _label(partials, ONES, 0.0, NO_KEY, NO_NODE)
    sparse.reset(partials.packed.sparse, partials)


@inlined
def _label(partials: Any, buffer: int, log_scale: float, key: Any, tip: int) -> None:
    labels = partials.labels
    labels.log_scale[buffer], labels.key[buffer], labels.tip[buffer] = log_scale, key, tip


@compiled
def carry(partials: Any, out: int, left: int, right: int, length: float) -> None:
    """Join two messages and carry them along a branch."""
    packed, labels = partials.packed, partials.labels
    for part in range(len(packed.tiles)):
        tiles, columns = packed.tiles[part], packed.columns[part]
        matrices = _transition_matrices(partials, part, length)
        if sparse.carry(packed.sparse, partials, part, out, (left, right), matrices):
            continue
        for category in range(packed.categories[part]):
            blocks.propagate(
                block_of(partials, out, part) + category * tiles * columns,
                matrices + category * (TILE * tiles) ** 2,
                _operand(partials, left, part, category),
                _operand(partials, right, part, category),
                tiles,
                columns,
            )
    log_scale = labels.log_scale[left] + labels.log_scale[right]
    _label(partials, out, log_scale, labels.key[left] ^ labels.key[right], NO_NODE)
    partials.work += 1


@compiled
def carry_from_tip(partials: Any, out: int, tip: int, length: float) -> None:
    packed = partials.packed
    _label(partials, out, 0.0, partials.taxon_keys[tip], tip)
    for part in range(len(packed.tiles)):
        tiles, width, columns = packed.tiles[part], packed.table_columns[part], packed.columns[part]
        indicators, is_table = tiles_of(packed.indicators[part]), _keeps_tables(partials, part)
        matrices = _transition_matrices(partials, part, length)
        if sparse.carry_from_tip(packed.sparse, partials, part, out, matrices):
            continue
        for category in range(packed.categories[part]):
            matrix = matrices + category * (TILE * tiles) ** 2
            block = _operand(partials, out, part, category).tiles
            table = block if is_table else tiles_of(partials.buffers.table)
            blocks.propagate(table, matrix, indicators, None, tiles, width)
            if not is_table:
                source = Operand(table, width, codes_of(partials, tip, part))
                blocks.write_out(block, source, tiles, columns)
    partials.work += 0.25


@compiled
def score(partials: Any, first: int, second: int, third: int) -> float:
    """The log likelihood of the tree in which these three messages meet."""
    packed, log_scale = partials.packed, partials.labels.log_scale
    total = log_scale[first] + log_scale[second] + log_scale[third]
    for part in range(len(packed.tiles)):
        if sparse.holds(packed.sparse, part):
            total += sparse.score(packed.sparse, partials, part, (first, second, third))
            continue
        columns, freqs = packed.columns[part], scalars_of(packed.freqs[part])
        weights, tiles = weights_of(partials, part), packed.categories[part] * packed.tiles[part]
        a, b = _operand(partials, first, part, 0), _operand(partials, second, part, 0)
        c = _operand(partials, third, part, 0)
        for start in range(0, columns, COLUMNS_PER_SUM):
            terms = filled(weights, 0.0)
            for column in range(start, min(start + COLUMNS_PER_SUM, columns)):
                sums = filled(a.tiles, 0.0)
                for i in range(tiles):
                    joined = tile_at(a, i, column, columns) * tile_at(b, i, column, columns)
                    last = broadcast_tile(freqs + TILE * i) * tile_at(c, i, column, columns)
                    sums += joined * last
                terms += weights[column] * log(sum_rows(sums))
            total += sum_lanes(terms)
    partials.work += 1
    return total


@compiled
def rescale(partials: Any, buffer: int) -> None:
    """Where some pattern has become small, bring each to between a half and one."""
    packed, labels = partials.packed, partials.labels
    for part in range(len(packed.tiles) if labels.tip[buffer] == NO_NODE else 0):
        if sparse.settle(packed.sparse, partials, part, buffer):
            continue
        block, weights = block_of(partials, buffer, part), weights_of(partials, part)
        tiles, columns = packed.categories[part] * packed.tiles[part], packed.columns[part]
        smallest = filled(weights, 1.0)
        for column in range(columns):
            smallest = minimum(smallest, _state_sum(block + column, tiles, columns))
        if not sum_lanes(if_positive(_SMALL - smallest, 1.0, 0.0)):
            continue
        for column in range(columns):
            bits = exponent(_state_sum(block + column, tiles, columns)) + 1.0
            labels.log_scale[buffer] += math.log(2) * sum_lanes(weights[column] * bits)
            for i in range(tiles):
                block[i * columns + column] *= power_of_two(0.0 - bits)


@inlined
def _state_sum(column: Any, tiles: int, columns: int) -> Any:
    total = column[0]
    for i in range(1, tiles):
        total += column[i * columns]
    return sum_rows(total)


@inlined
def _keeps_tables(partials: Any, part: int) -> bool:
    """With more states, a product reads each tile many times, and looking it up costs more."""
    return partials.packed.tiles[part] == 1


@inlined
def _operand(partials: Any, buffer: int, part: int, category: int) -> Operand:
    packed, tip = partials.packed, partials.labels.tip[buffer]
    width = packed.table_columns[part] if tip != NO_NODE and _keeps_tables(partials, part) else 0
    offset = category * packed.tiles[part] * (width or packed.columns[part])
    return Operand(block_of(partials, buffer, part) + offset, width, codes_of(partials, tip, part))


@compiled
def _transition_matrices(partials: Any, part: int, length: float) -> Any:
    """`Spectrum.exponential` for each category, in a buffer that the next call reuses."""
    packed, buffers = partials.packed, partials.buffers
    states, terms, categories = (
        TILE * packed.tiles[part],
        packed.terms[part],
        packed.categories[part],
    )
    steps, exponents = scalars_of(buffers.steps), scalars_of(packed.exponents[part])
    for i in range(categories * terms):
        steps[i] = math.expm1(exponents[i] * length)
    entries, matrices = scalars_of(buffers.exact_matrices), scalars_of(buffers.matrices)
    exact, projectors = vectors_of(entries), vectors_of(packed.projectors[part])
    size = states * states // lanes(exact)
    for i in range(size):
        for category in range(categories):
            total = filled(exact, 0.0)
            for term in range(terms):
                total += projectors[term * size + i] * steps[category * terms + term]
            exact[category * size + i] = total
    for i in range(categories * states * states):
        matrices[i] = abs(entries[i])
    for category in range(categories):
        for state in range(states):
            diagonal = (category * states + state) * states + state
            matrices[diagonal] = abs(entries[diagonal] + 1.0)
    return matrices

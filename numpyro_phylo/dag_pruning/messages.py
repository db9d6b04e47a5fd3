"""Messages that can be added together: each pattern and category has an exponent of its own."""

import math
from typing import Any, NamedTuple

from numpyro_phylo.compiled.arrays import floats
from numpyro_phylo.compiled.language import compiled, inlined
from numpyro_phylo.compiled.memory import filled, lanes, scalars_of, tiles_of, vectors_of
from numpyro_phylo.compiled.vectors import (
    TILE,
    exponent,
    if_positive,
    log,
    maximum,
    power_of_two,
    sum_rows,
)
from numpyro_phylo.dag_pruning import wiring
from numpyro_phylo.pruning import blocks
from numpyro_phylo.pruning.rescaling import NO_EXPONENT, relative_unit

LANES = blocks.lanes_for(float)
#: Rows of scratch memory, with a number for each pattern.
SHIFTS, TOTALS, TOPS, EDGE_TOTALS, EDGE_TOPS, _NUM_ROWS = range(6)
_first_slot = inlined(wiring.first_slot)


class Memory(NamedTuple):
    """Axes called "block" are (tiles, columns, TILE, lanes)."""

    values: Any  # (slots, categories, block)
    exponents: Any  # (slots, categories, columns, lanes)
    spare: Any  # (1 + categories, block)
    rows: Any  # (rows, columns, lanes)
    matrices: Any  # (categories, states, states)

    @classmethod
    def of(cls, num_slots: int, categories: int, tiles: int, columns: int) -> Memory:
        block = tiles, columns, TILE, LANES
        return cls(
            floats(num_slots, categories, *block),
            floats(num_slots, categories, columns, LANES),
            floats(1 + categories, *block),
            floats(_NUM_ROWS, columns, LANES),
            floats(categories, TILE * tiles, TILE * tiles),
        )


def slot_bytes(categories: int, tiles: int, columns: int) -> int:
    return 8 * LANES * categories * columns * (TILE * tiles + 1)


class Pool(NamedTuple):
    """Pass it `by_reference`."""

    memory: Memory
    categories: int
    tiles: int
    columns: int  # Those in use, which may be fewer than there is room for.


@inlined
def pool_of(memory: Memory) -> Pool:
    _, categories, tiles, columns, _, _ = memory.values.shape
    return Pool(memory, categories, tiles, columns)


@inlined
def block(pool: Any, slot: int, category: int) -> Any:
    size = pool.tiles * pool.memory.rows.shape[1]
    return tiles_of(pool.memory.values) + (slot * pool.categories + category) * size


@inlined
def exponents(pool: Any, slot: int, category: int) -> Any:
    size = pool.memory.rows.shape[1]
    return vectors_of(pool.memory.exponents) + (slot * pool.categories + category) * size


@inlined
def spare(pool: Any, number: int) -> Any:
    return tiles_of(pool.memory.spare) + number * pool.tiles * pool.memory.rows.shape[1]


@inlined
def row(pool: Any, number: int) -> Any:
    return vectors_of(pool.memory.rows) + number * pool.memory.rows.shape[1]


@compiled
def load_tips(pool: Any, data: Any, first_column: int) -> None:
    """Fill the slots of the taxa, and put ones in `ONES` and `ROOT`."""
    table, width = tiles_of(data.indicators), data.indicators.shape[1]
    for category in range(pool.categories):
        for slot in wiring.ONES, wiring.ROOT:
            blocks.fill(block(pool, slot, category), pool.tiles * pool.columns, 1.0)
            blocks.fill(exponents(pool, slot, category), pool.columns, 0.0)
        for taxon in range(len(data.codes)):
            codes = scalars_of(data.codes[taxon]) + first_column * lanes(table)
            slot, source = _first_slot(taxon) + 1, blocks.Operand(table, width, codes)
            blocks.write_out(block(pool, slot, category), source, pool.tiles, pool.columns)
            blocks.fill(exponents(pool, slot, category), pool.columns, 0.0)


@compiled
def carry(pool: Any, out: Any, matrix: Any, one: int, other: int, category: int) -> None:
    left, right = block(pool, one, category), block(pool, other, category)
    blocks.propagate(out, matrix, left, right, pool.tiles, pool.columns)


@compiled
def send(pool: Any, out: int, matrices: Any, one: int, other: int, adds: bool) -> None:
    """Join two messages, carry them by a matrix for each category, and write or add the result."""
    tiles, columns, new = pool.tiles, pool.columns, spare(pool, 0)
    for category in range(pool.categories):
        carry(pool, new, matrices + category * (TILE * tiles) ** 2, one, other, category)
        left, right = exponents(pool, one, category), exponents(pool, other, category)
        values, shifts = block(pool, out, category), exponents(pool, out, category)
        for c in range(columns):
            total = sum_rows(new[c])
            for i in range(1, tiles):
                total += sum_rows(new[i * columns + c])
            shift = exponent(total)
            top = if_positive(total, maximum(left[c] + right[c] + shift, NO_EXPONENT), NO_EXPONENT)
            unit = power_of_two(0.0 - shift)
            if adds:
                own, top = top, maximum(top, shifts[c])
                unit, kept = unit * relative_unit(own, top), relative_unit(shifts[c], top)
                for i in range(c, tiles * columns, columns):
                    values[i] = new[i] * unit + values[i] * kept
            else:
                for i in range(c, tiles * columns, columns):
                    values[i] = new[i] * unit
            shifts[c] = top


@compiled
def joint_exponents(pool: Any, out: Any, slots: Any, category: int) -> None:
    """Those of the product of the first four slots."""
    a, b = exponents(pool, slots[0], category), exponents(pool, slots[1], category)
    c, d = exponents(pool, slots[2], category), exponents(pool, slots[3], category)
    for i in range(pool.columns):
        out[i] = a[i] + b[i] + c[i] + d[i]


@inlined
def log_scaled(mantissa: Any, shift: Any) -> Any:
    """The log of mantissa × 2^shift."""
    return if_positive(mantissa, log(mantissa) + shift * math.log(2), mantissa - math.inf)


@compiled
def meet(pool: Any, totals: Any, tops: Any, slots: Any, matrices: Any) -> None:
    """Each pattern's likelihood across an edge with these four messages, as total × 2^top."""
    tiles, columns, carried, shifts = pool.tiles, pool.columns, spare(pool, 0), row(pool, SHIFTS)
    blocks.fill(totals, columns, 0.0)
    blocks.fill(tops, columns, NO_EXPONENT)
    for category in range(pool.categories):
        matrix = matrices + category * (TILE * tiles) ** 2
        carry(pool, carried, matrix, slots[2], slots[3], category)
        joint_exponents(pool, shifts, slots, category)
        above, sister = block(pool, slots[0], category), block(pool, slots[1], category)
        for c in range(columns):
            total = filled(totals, 0.0)
            for i in range(c, tiles * columns, columns):
                total += sum_rows(above[i] * sister[i] * carried[i])
            add_scaled(totals + c, tops + c, total, shifts[c], total)


@inlined
def add_scaled(total: Any, top: Any, value: Any, shift: Any, counts: Any) -> None:
    """Add value × 2^shift to total × 2^top. The top rises only where `counts` is positive."""
    new = if_positive(counts, maximum(top[0], shift), top[0])
    total[0] = total[0] * relative_unit(top[0], new) + value * relative_unit(shift, new)
    top[0] = new

"""The arithmetic of `partials` for near-identical sequences.

Short branches soon forget a change far below them. A few nodes on, a pattern's message is a
multiple of a constant pattern's, to rounding. So a buffer holds the column of constant
*references*, and only the columns that are not such multiples, one after another. With one rate
category the multiples go into the log scale. With more, each pattern keeps a *scale* for each.

Each function takes the partitions' `Sparse`, and most return whether this partition was theirs.
Where that is None, Numba compiles nothing more.
"""

from typing import Any

from numpyro_phylo.compiled.language import compiled, inlined
from numpyro_phylo.compiled.memory import (
    broadcast_square,
    broadcast_tile,
    filled,
    lanes,
    pick,
    scalars_of,
    tiles_of,
    vectors_of,
)
from numpyro_phylo.compiled.vectors import (
    TILE,
    if_positive,
    log,
    max_rows,
    maximum,
    sum_lanes,
    sum_rows,
)
from numpyro_phylo.mcmc.tour.links import NO_NODE
from numpyro_phylo.mcmc.tour.pool import (
    COLUMNS_PER_SUM,
    ONES,
    block_of,
    codes_of,
    first_pattern,
    weights_of,
)
from numpyro_phylo.mcmc.tour.references import END


@inlined
def holds(sparse: Any, part: int) -> bool:
    if sparse is None:
        return False
    return sparse.is_used[part] != 0


@compiled
def reset(sparse: Any, partials: Any) -> None:
    if sparse is None:
        return
    for part in range(len(sparse.is_used)):
        columns = _columns(partials, ONES, part)
        columns[0], columns[1] = 0, END


@compiled
def carry_from_tip(sparse: Any, partials: Any, part: int, out: int, matrices: Any) -> bool:
    if sparse is None:
        return False
    if not holds(sparse, part):
        return False
    packed, tip = partials.packed, partials.labels.tip[out]
    departures = scalars_of(sparse.departures) + sparse.starts[part, tip]
    tiles, columns, slot = block_of(partials, out, part), _columns(partials, out, part), 0
    indicators, categories = tiles_of(packed.indicators[part]), packed.categories[part]
    while departures[slot] != END:
        columns[slot] = departures[slot]
        codes = codes_of(partials, tip, part) + columns[slot] * lanes(tiles)
        observed = pick(indicators, packed.table_columns[part], codes)
        for k in range(categories):
            tiles[slot * categories + k] = _square(matrices, k) @ observed
        slot += 1
    columns[slot] = END
    return True


@compiled
def carry(sparse: Any, partials: Any, part: int, out: int, inputs: Any, matrices: Any) -> bool:
    if sparse is None:
        return False
    if not holds(sparse, part):
        return False
    categories, (left, right) = partials.packed.categories[part], inputs
    tiles, columns = block_of(partials, out, part), _columns(partials, out, part)
    a, b = block_of(partials, left, part), block_of(partials, right, part)
    in_a, in_b = _columns(partials, left, part), _columns(partials, right, part)
    i = j = slot = column = 0
    while column != END:
        codes = _references(sparse, partials, part, column)
        has_a, has_b = in_a[i] == column, in_b[j] == column
        for k in range(categories):
            joined = _tile(a + k, has_a, i * categories, codes)
            joined *= _tile(b + k, has_b, j * categories, codes)
            tiles[slot * categories + k] = _square(matrices, k) @ joined
        columns[slot], slot, i, j = column, slot + 1, i + has_a, j + has_b
        column = min(in_a[i], in_b[j])
    columns[slot] = END
    if categories > 1:
        scales, of_a = _scales(partials, out, part), _own_scales(partials, left, part)
        of_b = _own_scales(partials, right, part)
        for i in range(categories * partials.packed.columns[part]):
            scales[i] = of_a[i] * of_b[i]
    return True


@compiled
def score(sparse: Any, partials: Any, part: int, inputs: Any) -> float:
    """With one category, start from what all patterns would give if they were their references."""
    if sparse is None:
        return 0.0
    packed, (first, second, third) = partials.packed, inputs
    categories, freqs = packed.categories[part], scalars_of(packed.freqs[part])
    weights, bases = weights_of(partials, part), vectors_of(partials.buffers.bases)
    a, b = block_of(partials, first, part), block_of(partials, second, part)
    c = block_of(partials, third, part)
    in_a, in_b = _columns(partials, first, part), _columns(partials, second, part)
    in_c = _columns(partials, third, part)
    of_a, of_b = _own_scales(partials, first, part), _own_scales(partials, second, part)
    of_c = _own_scales(partials, third, part)
    for k in range(categories):
        bases[k] = sum_rows(a[k] * b[k] * c[k] * broadcast_tile(freqs + TILE * k))
    total = _log_by_reference(sparse, part, bases[0]) if categories == 1 else 0.0
    terms, count, column, slot_a, slot_b, slot_c = filled(weights, 0.0), 0, 0, 1, 1, 1
    while True:
        held = min(in_a[slot_a], in_b[slot_b], in_c[slot_c])
        column = held if categories == 1 else column + 1
        if column >= packed.columns[part]:
            return total + sum_lanes(terms)
        codes, value = _references(sparse, partials, part, column), filled(weights, 0.0)
        has_a, has_b, has_c = in_a[slot_a] == column, in_b[slot_b] == column, in_c[slot_c] == column
        for k in range(categories):
            own = base = pick(bases + k, 1, codes)
            if column == held:
                joined = _tile(a + k, has_a, slot_a * categories, codes)
                joined *= _tile(b + k, has_b, slot_b * categories, codes)
                joined *= _tile(c + k, has_c, slot_c * categories, codes)
                own = sum_rows(joined * broadcast_tile(freqs + TILE * k))
            i = column * categories + k
            value += own / base if categories == 1 else own * of_a[i] * of_b[i] * of_c[i]
        terms += weights[column] * log(value)
        slot_a, slot_b, slot_c, count = slot_a + has_a, slot_b + has_b, slot_c + has_c, count + 1
        if count % COLUMNS_PER_SUM == 0:
            total, terms = total + sum_lanes(terms), filled(weights, 0.0)


@compiled
def settle(sparse: Any, partials: Any, part: int, buffer: int) -> bool:
    """Bring the references near one and each column to their size, and drop those that match."""
    if sparse is None:
        return False
    if not holds(sparse, part):
        return False
    categories, weights = partials.packed.categories[part], weights_of(partials, part)
    tiles, columns = block_of(partials, buffer, part), _columns(partials, buffer, part)
    scales, sizes = _scales(partials, buffer, part), vectors_of(partials.buffers.bases)
    largest = filled(weights, 0.0)
    for k in range(categories):
        sizes[k] = sum_rows(tiles[k])
        largest = maximum(largest, sizes[k])
    for k in range(categories):
        tiles[k], sizes[k] = tiles[k] / largest, sizes[k] / largest
    sizes[categories] = largest
    log_scale, slot, kept = _log_by_reference(sparse, part, largest), 1, 1
    while columns[slot] != END:
        column = columns[kept] = columns[slot]
        codes = _references(sparse, partials, part, column)
        top, misfit, own = filled(weights, 0.0), filled(weights, 0.0), scales + column * categories
        for k in range(categories):
            tile, reference = tiles[slot * categories + k], pick(tiles + k, 1, codes)
            ratio = sum_rows(tile) / pick(sizes + k, 1, codes)
            tiles[kept * categories + k] = tile = if_positive(ratio, tile / ratio, reference)
            excess = maximum(tile - reference, reference - tile) - sparse.tolerance * reference
            misfit = maximum(misfit, max_rows(excess))
            if categories > 1:
                own[k] = ratio = own[k] * ratio
            top = maximum(top, ratio)
        for k in range(categories if categories > 1 else 0):
            own[k] = if_positive(top, own[k] / top, 1.0)
        log_scale += sum_lanes(weights[column] * log(top / pick(sizes + categories, 1, codes)))
        slot, kept = slot + 1, kept + (sum_lanes(misfit) > 0)
    columns[kept] = END
    partials.labels.log_scale[buffer] += log_scale
    return True


@inlined
def _log_by_reference(sparse: Any, part: int, factors: Any) -> float:
    """The gain in log likelihood if each pattern is multiplied by its reference's factor."""
    return sum_lanes(vectors_of(sparse.totals[part])[0] * log(factors))


@inlined
def _tile(tiles: Any, is_held: bool, position: int, codes: Any) -> Any:
    return tiles[position] if is_held else pick(tiles, 1, codes)


@inlined
def _square(matrices: Any, category: int) -> Any:
    return broadcast_square(matrices + TILE * TILE * category, TILE, 1)


@inlined
def _references(sparse: Any, partials: Any, part: int, column: int) -> Any:
    width = lanes(vectors_of(partials.packed.weights))
    return scalars_of(sparse.references) + (first_pattern(partials, part) + column * width)


@inlined
def _columns(partials: Any, buffer: int, part: int) -> Any:
    columns = partials.buffers.columns
    first = partials.packed.first_column[part] + part
    return scalars_of(columns) + (buffer * columns.shape[1] + first)


@inlined
def _scales(partials: Any, buffer: int, part: int) -> Any:
    """Shape (columns, categories)."""
    packed = partials.packed
    tiles = packed.categories[part] * max(packed.columns[part], packed.table_columns[part])
    return vectors_of(block_of(partials, buffer, part) + tiles)


@inlined
def _own_scales(partials: Any, buffer: int, part: int) -> Any:
    """A tip's are all one."""
    return _scales(partials, buffer if partials.labels.tip[buffer] == NO_NODE else ONES, part)

"""Where a partition's numbers lie, for the dense and the sparse arithmetic alike."""

from typing import Any

from numpyro_phylo.compiled.language import inlined
from numpyro_phylo.compiled.memory import lanes, scalars_of, tiles_of, vectors_of

#: The buffer that holds ones.
ONES = 0
#: Sums of logs move to 64 bits this often, before their rounding error can build up.
COLUMNS_PER_SUM = 4


@inlined
def block_of(partials: Any, buffer: int, part: int) -> Any:
    pool = partials.buffers.pool
    row = scalars_of(pool) + buffer * pool.shape[1]
    return tiles_of(row) + partials.packed.first_tile[part]


@inlined
def first_pattern(partials: Any, part: int) -> Any:
    return partials.packed.first_column[part] * lanes(vectors_of(partials.packed.weights))


@inlined
def codes_of(partials: Any, tip: int, part: int) -> Any:
    codes = partials.packed.codes
    return scalars_of(codes) + (tip * codes.shape[1] + first_pattern(partials, part))


@inlined
def weights_of(partials: Any, part: int) -> Any:
    return vectors_of(partials.packed.weights) + partials.packed.first_column[part]

"""The inner loops of pruning, for any number of states, shared by the likelihood and the moves.

A *block* holds one value for each state and each of some site patterns. States are padded to whole
tiles, and tile ``i * columns + c`` holds states 4i to 4i + 3 of the c-th vector of patterns.
A *message* is a block of partial likelihoods, carried to the far end of a branch. Matrices are
row-major and padded with zeros in the same way.
"""

from typing import Any

import numpy as np

from numpyro_phylo.compiled.arrays import namespace, pad_to_multiple
from numpyro_phylo.compiled.language import inlined
from numpyro_phylo.compiled.memory import (
    add_lane_sums,
    broadcast_square,
    broadcast_tile,
    filled,
    lanes,
    pick,
)
from numpyro_phylo.compiled.vectors import TILE, VECTOR_BYTES, outer, sum_rows


def lanes_for(dtype: Any) -> int:
    return VECTOR_BYTES // np.dtype(dtype).itemsize


def indicator_block(allowed: Any, dtype: Any) -> Any:
    """The block with one lane for each code, and a one for each state that the code allows."""
    width = lanes_for(dtype)
    padded = pad_to_multiple(namespace(allowed).asarray(allowed.T, dtype), (TILE, width))
    return padded.reshape(len(padded) // TILE, TILE, -1, width).swapaxes(1, 2)


@inlined
def fill(block: Any, size: int, value: float) -> None:
    for i in range(size):
        block[i] = filled(block, value)


@inlined
def propagate(out: Any, matrix: Any, left: Any, right: Any, tiles: int, columns: int) -> None:
    """out = matrix (left * right): join two messages and carry them along a branch."""
    states = TILE * tiles
    for i in range(tiles):
        for j in range(tiles):
            square = broadcast_square(matrix + TILE * (i * states + j), states, 1)
            for c in range(columns):
                part = square @ (left[j * columns + c] * right[j * columns + c])
                out[i * columns + c] = out[i * columns + c] + part if j else part


@inlined
def look_up(out: Any, table: Any, table_columns: int, codes: Any, tiles: int, columns: int) -> None:
    """Fill a tip's block from a table, which is a block with one lane for each code."""
    for i in range(tiles):
        for c in range(columns):
            out[i * columns + c] = pick(
                table + i * table_columns, table_columns, codes + c * lanes(out)
            )


@inlined
def add_state_sums(sums: Any, block: Any, tiles: int, columns: int) -> None:
    for i in range(tiles):
        for c in range(columns):
            sums[c] += sum_rows(block[i * columns + c])


@inlined
def scale(block: Any, factors: Any, tiles: int, columns: int) -> None:
    """Multiply each pattern by its factor."""
    for i in range(tiles):
        for c in range(columns):
            block[i * columns + c] *= factors[c]


@inlined
def add_meeting(
    sums: Any, freqs: Any, first: Any, second: Any, third: Any, tiles: int, columns: int
) -> None:
    """Add the likelihood of each pattern, at a node where three messages meet."""
    for i in range(tiles):
        weights = broadcast_tile(freqs + TILE * i)
        for c in range(columns):
            at = i * columns + c
            sums[c] += sum_rows(weights * first[at] * (second[at] * third[at]))


@inlined
def add_matrix_gradient(
    gradient: Any, adjoint: Any, left: Any, right: Any, tiles: int, columns: int
) -> None:
    """Add the derivative of `propagate` in its matrix, given that in its output."""
    states = TILE * tiles
    for i in range(tiles):
        for j in range(tiles):
            total = outer(adjoint[i * columns], left[j * columns] * right[j * columns])
            for c in range(1, columns):
                at = j * columns + c
                total += outer(adjoint[i * columns + c], left[at] * right[at])
            add_lane_sums(gradient + TILE * (i * states + j), states, total)


@inlined
def propagate_back(
    adjoint: Any, matrix: Any, left: Any, right: Any, spare: Any, tiles: int, columns: int
) -> None:
    """Overwrite the two inputs of `propagate` with the derivatives in them."""
    states = TILE * tiles
    for j in range(tiles):
        for i in range(tiles):
            transposed = broadcast_square(matrix + TILE * (i * states + j), 1, states)
            for c in range(columns):
                total = transposed @ adjoint[i * columns + c]
                if i:
                    total += spare[c]
                if i < tiles - 1:
                    spare[c] = total
                else:
                    at = j * columns + c
                    left[at], right[at] = total * right[at], total * left[at]

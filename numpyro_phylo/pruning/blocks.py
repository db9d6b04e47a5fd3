"""The inner loops of pruning, for any number of states, shared by the likelihood and the moves.

A *block* holds one value for each state and each of some site patterns. States are padded to whole
tiles, and tile ``i * columns + c`` holds states 4i to 4i + 3 of the c-th vector of patterns.
A *message* is a block of partial likelihoods, carried to the far end of a branch. Matrices are
row-major and padded with zeros in the same way.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import overload

from numpyro_phylo.compiled.arrays import namespace, pad_to_multiple
from numpyro_phylo.compiled.language import INLINE, inlined
from numpyro_phylo.compiled.memory import (
    Span,
    add_lane_sums,
    broadcast_square,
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


class Operand(NamedTuple):
    """A block, or a tip's block that is looked up as it is read and so never stored."""

    tiles: Any  # The block itself, or else a table: a block with one lane for each code.
    table_columns: int  # Zero if this is no table.
    codes: Any


def tile_at(source: Any, i: int, c: int, columns: int) -> Any:
    """Read a block or an `Operand`. None stands for a block of ones."""


@overload(tile_at, jit_options=INLINE, strict=False)
def _tile_at(source: Any, i: Any, c: Any, columns: Any) -> Any:
    def of_operand(source: Any, i: Any, c: Any, columns: Any) -> Any:
        tiles, width, codes = source
        if width:
            return pick(tiles + i * width, width, codes + c * lanes(tiles))
        return tiles[i * columns + c]

    if isinstance(source, Span):
        return lambda source, i, c, columns: source[i * columns + c]
    return (lambda source, i, c, columns: 1.0) if source == types.none else of_operand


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
                part = square @ (tile_at(left, j, c, columns) * tile_at(right, j, c, columns))
                out[i * columns + c] = out[i * columns + c] + part if j else part


@inlined
def write_out(out: Any, source: Any, tiles: int, columns: int) -> None:
    for i in range(tiles):
        for c in range(columns):
            out[i * columns + c] = tile_at(source, i, c, columns)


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
def add_matrix_gradient(
    gradient: Any, adjoint: Any, left: Any, right: Any, tiles: int, columns: int
) -> None:
    """Add the derivative of `propagate` in its matrix, given that in its output."""
    states = TILE * tiles
    for i in range(tiles):
        for j in range(tiles):
            total = outer(filled(adjoint, 0.0), filled(adjoint, 0.0))
            for c in range(columns):
                joined = tile_at(left, j, c, columns) * tile_at(right, j, c, columns)
                total += outer(adjoint[i * columns + c], joined)
            add_lane_sums(gradient + TILE * (i * states + j), states, total)


@inlined
def propagate_back(
    out: Any, adjoint: Any, matrix: Any, inputs: Any, spare: Any, tiles: int, columns: int
) -> None:
    """The derivatives of `propagate` in its two inputs, which the two outputs may overwrite."""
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
                    left = tile_at(inputs[0], j, c, columns)
                    right = tile_at(inputs[1], j, c, columns)
                    out[0][j * columns + c], out[1][j * columns + c] = total * right, total * left

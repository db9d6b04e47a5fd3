"""The partial likelihoods that moves keep up to date as they change the tree.

Each node stores one message, and the neighbour that it was sent to. It is recomputed only when it
is wanted in another direction. Stored messages are divided, pattern by pattern, by a power of two
that is then thrown away: a move only compares trees that share those messages, so it cancels.

A message is named by its row in the pool of buffers.
"""

import math
from typing import Any, NamedTuple

import jax
import numpy as np

from numpyro_phylo.compiled.language import compiled, inlined
from numpyro_phylo.compiled.memory import filled, lanes, scalars_of, tiles_of, vectors_of
from numpyro_phylo.compiled.vectors import TILE, exponent, log, power_of_two, sum_lanes
from numpyro_phylo.mcmc.links import is_tip, length_between, other_neighbours, slot_of
from numpyro_phylo.mcmc.packing import FIRST_SPARE, NUM_FIXED, ONES
from numpyro_phylo.pruning import blocks

_STALE = -1
# Sums of logs move to 64 bits this often, before their rounding error can build up.
_COLUMNS_PER_SUM = 4


class Ledger(NamedTuple):
    stored: Any  # (nodes,): the buffer with each node's message
    toward: Any  # (nodes,): the slot that it was sent through
    spare: Any  # The buffers that moves may write in.
    pending: Any  # (nodes, 2): a stack of messages to recompute


def ledger_memory(num_nodes: int) -> Ledger:
    shapes = (num_nodes,), (num_nodes,), (NUM_FIXED - FIRST_SPARE,), (num_nodes, 2)
    return Ledger(*(jax.ShapeDtypeStruct(shape, np.int64) for shape in shapes))


class Messages(NamedTuple):
    """Pass it `by_reference`, as its own fields are."""

    links: Any
    packed: Any
    buffers: Any
    ledger: Any


@compiled
def reset(messages: Any) -> None:
    ledger, ones = messages.ledger, messages.buffers.pool[ONES]
    for node in range(len(ledger.stored)):
        ledger.stored[node], ledger.toward[node] = NUM_FIXED + node, _STALE
    for i in range(len(ledger.spare)):
        ledger.spare[i] = FIRST_SPARE + i
    for i in range(len(ones)):
        ones[i] = 1.0


@inlined
def buffer_at_depth(messages: Any, depth: int) -> int:
    """Memory for a move that searches the tree."""
    return NUM_FIXED + len(messages.ledger.stored) + depth


@inlined
def forget(messages: Any, node: int) -> None:
    messages.ledger.toward[node] = _STALE


@inlined
def _is_sent(messages: Any, node: int, receiver: int) -> bool:
    return messages.ledger.toward[node] == slot_of(messages.links, node, receiver)


@compiled
def message(messages: Any, sender: int, receiver: int) -> int:
    """The stored message between two neighbours, brought up to date."""
    links, ledger = messages.links, messages.ledger
    pending, height = ledger.pending, 0 if _is_sent(messages, sender, receiver) else 1
    pending[0, 0], pending[0, 1] = sender, receiver
    while height:
        node, target, waiting = pending[height - 1, 0], pending[height - 1, 1], height
        if not is_tip(links, node):
            for source in other_neighbours(links, node, target):
                if not _is_sent(messages, source, node):
                    pending[height, 0], pending[height, 1] = source, node
                    height += 1
        if height == waiting:
            send(messages, ledger.stored[node], node, target, length_between(links, node, target))
            _mark_sent(messages, node, target)
            height -= 1
    return ledger.stored[sender]


@compiled
def store(messages: Any, spare: int, sender: int, receiver: int) -> None:
    """Make what is in a spare buffer the sender's message."""
    ledger = messages.ledger
    ledger.stored[sender], ledger.spare[spare] = ledger.spare[spare], ledger.stored[sender]
    _mark_sent(messages, sender, receiver)


@inlined
def _mark_sent(messages: Any, sender: int, receiver: int) -> None:
    if not is_tip(messages.links, sender):
        normalise(messages, messages.ledger.stored[sender])
    messages.ledger.toward[sender] = slot_of(messages.links, sender, receiver)


@compiled
def send(messages: Any, out: int, sender: int, receiver: int, length: float) -> None:
    """What the sender would tell the receiver over this length. Its inputs must be up to date."""
    if is_tip(messages.links, sender):
        _send_from_tip(messages, out, sender, length)
    else:
        left, right = other_neighbours(messages.links, sender, receiver)
        carry(messages, out, messages.ledger.stored[left], messages.ledger.stored[right], length)


@compiled
def carry(messages: Any, out: int, left: int, right: int, length: float) -> None:
    """Join two messages and carry them along a branch."""
    packed = messages.packed
    for part in range(len(packed.tiles)):
        for category in range(packed.categories[part]):
            blocks.propagate(
                _block(messages, out, part, category),
                _transition_matrix(messages, part, category, length),
                _block(messages, left, part, category),
                _block(messages, right, part, category),
                packed.tiles[part],
                packed.columns[part],
            )


@compiled
def _send_from_tip(messages: Any, out: int, tip: int, length: float) -> None:
    packed, table = messages.packed, tiles_of(messages.buffers.table)
    for part in range(len(packed.tiles)):
        tiles, table_columns = packed.tiles[part], packed.table_columns[part]
        indicators = tiles_of(packed.indicators[part])
        codes = scalars_of(packed.codes[tip]) + packed.first_column[part] * lanes(table)
        for category in range(packed.categories[part]):
            matrix = _transition_matrix(messages, part, category, length)
            blocks.propagate(table, matrix, indicators, None, tiles, table_columns)
            block = _block(messages, out, part, category)
            blocks.write_out(
                block, blocks.Operand(table, table_columns, codes), tiles, packed.columns[part]
            )


@compiled
def score(messages: Any, first: int, second: int, third: int) -> float:
    """The log likelihood where three messages meet, less what their normalising threw away."""
    packed, sums = messages.packed, vectors_of(messages.buffers.sums)
    total = 0.0
    for part in range(len(packed.tiles)):
        columns = packed.columns[part]
        blocks.fill(sums, columns, 0.0)
        blocks.add_meeting(
            sums,
            scalars_of(packed.freqs[part]),
            _block(messages, first, part, 0),
            _block(messages, second, part, 0),
            _block(messages, third, part, 0),
            packed.categories[part] * packed.tiles[part],
            columns,
        )
        weights = vectors_of(packed.weights) + packed.first_column[part]
        for start in range(0, columns, _COLUMNS_PER_SUM):
            terms = filled(sums, 0.0)
            for c in range(start, min(start + _COLUMNS_PER_SUM, columns)):
                terms += weights[c] * log(sums[c])
            total += sum_lanes(terms)
    return total


@compiled
def normalise(messages: Any, buffer: int) -> None:
    packed, sums = messages.packed, vectors_of(messages.buffers.sums)
    for part in range(len(packed.tiles)):
        block, columns = _block(messages, buffer, part, 0), packed.columns[part]
        tiles = packed.categories[part] * packed.tiles[part]
        blocks.fill(sums, columns, 0.0)
        blocks.add_state_sums(sums, block, tiles, columns)
        for c in range(columns):
            sums[c] = power_of_two(0.0 - exponent(sums[c]))
        blocks.scale(block, sums, tiles, columns)


@inlined
def _block(messages: Any, buffer: int, part: int, category: int) -> Any:
    packed = messages.packed
    start = packed.first_tile[part] + category * packed.tiles[part] * packed.columns[part]
    return tiles_of(messages.buffers.pool[buffer]) + start


@compiled
def _transition_matrix(messages: Any, part: int, category: int, length: float) -> Any:
    """`Spectrum.exponential`, in a buffer that the next call reuses."""
    packed, matrix = messages.packed, messages.buffers.matrix
    states, terms = TILE * packed.tiles[part], packed.terms[part]
    exact, projectors = (
        vectors_of(messages.buffers.exact_matrix),
        vectors_of(packed.projectors[part]),
    )
    size = states * states // lanes(exact)
    blocks.fill(exact, size, 0.0)
    for term in range(terms):
        step = math.expm1(packed.exponents[part, category * terms + term] * length)
        for i in range(size):
            exact[i] += projectors[term * size + i] * step
    for i in range(states):
        messages.buffers.exact_matrix[i * states + i] += 1.0
    for i in range(states * states):
        matrix[i] = abs(messages.buffers.exact_matrix[i])
    return scalars_of(matrix)

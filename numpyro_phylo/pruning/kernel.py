"""Felsenstein's pruning algorithm and its reverse-mode derivative, compiled.

Both passes run over one block of patterns at a time, so that messages stay in cache. Each rate
category is pruned alone, with its own powers of two, and so none can underflow against another.
"""

import math
from typing import Any, NamedTuple

from numpyro_phylo.compiled.language import by_reference, compiled, inlined
from numpyro_phylo.compiled.memory import filled, lanes, scalars_of, set_all, tiles_of, vectors_of
from numpyro_phylo.compiled.vectors import (
    TILE,
    if_positive,
    log,
    maximum,
    sum_lanes,
    sum_rows,
)
from numpyro_phylo.pruning import blocks, branches, rescaling
from numpyro_phylo.pruning.blocks import Operand
from numpyro_phylo.pruning.branches import gradient_of, matrix_of
from numpyro_phylo.pruning.by_site import WORD, Data
from numpyro_phylo.pruning.process import Process
from numpyro_phylo.pruning.schedule import NO_NODE, Schedule, assign_slots, find_order

# A message is rescaled once it may have fallen below this. Two such can still be multiplied.
_SAFE = 2.0**-300


class Scratch(NamedTuple):
    """Axes called "block" are (tiles, columns, TILE, lanes)."""

    pool: Any  # (tiles, TILE, lanes): messages and their factors, in blocks as long as fit
    temporary: Any  # (NUM_TEMPORARY, block), for the longest blocks worth having
    tables: Any  # (categories, taxa, block): each tip's message for each code
    bounds: Any  # (categories, nodes): no entry of a message is lower; negated if rescaled
    per_category: Any  # (2, categories, columns, lanes): likelihoods, and their exponents
    matrices: Any  # For `branches`.


_LEFT, _RIGHT, _SPARE, NUM_TEMPORARY = range(4)


class _State(NamedTuple):
    process: Process
    data: Data
    gradient: Process
    schedule: Schedule
    scratch: Scratch
    num_joins: int
    num_taxa: int
    tiles: int
    block_size: int  # These three count tiles.
    slot_size: int
    category_size: int  # Zero if the categories can share their slots.
    first_pattern: int  # These two describe the current block.
    columns: int


@compiled
def prune(
    process: Process,
    data: Data,
    todo: Any,
    log_likelihoods: Any,
    gradient: Process,
    schedule: Schedule,
    scratch: Scratch,
) -> None:
    """Each pattern's log likelihood and, unless `gradient` is empty, that of their weighted sum.

    Only the words of patterns that `todo` marks count, and the others get zero.
    """
    num_taxa, num_patterns = data.codes.shape
    with_gradient = gradient.freqs.size > 0
    num_joins = find_order(schedule, data.structure, num_taxa)
    branches.begin(process, gradient, scratch.matrices)
    set_all(log_likelihoods, 0.0 if num_joins else math.nan)
    if num_joins == 0:
        return
    num_slots = assign_slots(schedule, num_joins, num_taxa, not with_gradient, len(data.structure))
    num_categories = len(process.category_weights)
    _, tiles, columns, _, width = scratch.temporary.shape
    room = len(scratch.pool) // (num_slots * (num_categories if with_gradient else 1))
    while slot_size(tiles, columns) > room:
        columns -= 1
    sizes = (
        tiles,
        tiles * columns,
        slot_size(tiles, columns),
        num_slots * slot_size(tiles, columns) * with_gradient,
    )
    fixed = process, data, gradient, schedule, scratch, num_joins, num_taxa
    state = by_reference(_State(*(fixed + sizes), 0, columns))
    _prepare(state)

    while state.first_pattern < num_patterns:
        first = stop = state.first_pattern
        while stop < min(first + columns * width, num_patterns) and todo[stop // WORD]:
            stop += width
        state.columns = (stop - first) // width
        if not state.columns:
            state.first_pattern += width
            continue
        for category in range(num_categories):
            _ascend(state, category)
        _mix_categories(state, vectors_of(log_likelihoods) + first // width)
        if with_gradient:
            for category in range(num_categories - 1, -1, -1):
                _descend(state, category)
        state.first_pattern = stop
    branches.finish(gradient, scratch.matrices)


@inlined
def slot_size(tiles: int, columns: int) -> int:
    """How many tiles hold a message and, after it, a factor for each pattern."""
    return tiles * columns + (columns + TILE - 1) // TILE


@compiled
def _prepare(state: Any) -> None:
    """All that does not depend on the block: tip tables, and where to rescale."""
    scratch = state.scratch
    indicators, table_columns = tiles_of(state.data.indicators), state.data.indicators.shape[1]
    for category in range(len(scratch.bounds)):
        bounds = scratch.bounds[category]
        for tip in range(state.num_taxa):
            matrix, table = matrix_of(state, tip, category), _table(state, tip, category)
            blocks.propagate(table, matrix, indicators, None, state.tiles, table_columns)
            bounds[tip] = _lowest_entry(state, matrix)
        for step in range(state.num_joins - 1, -1, -1):
            node = state.schedule.order[step]
            is_branch = node < len(state.process.transition)
            lowest = _lowest_entry(state, matrix_of(state, node, category)) if is_branch else 1.0
            bound = lowest
            for child in (state.schedule.left[node], state.schedule.right[node]):
                bound *= 1.0 if child == NO_NODE else abs(bounds[child])
            if bound < _SAFE:
                bound = -lowest if is_branch else 0.0
            bounds[node] = bound


@inlined
def _lowest_entry(state: Any, matrix: Any) -> float:
    lowest, num_states = 1.0, len(state.process.freqs)
    for i in range(num_states):
        row, lowest_in_row = matrix + i * TILE * state.tiles, 1.0
        for j in range(num_states):
            lowest_in_row = row[j] if row[j] < lowest_in_row else lowest_in_row
        lowest = lowest_in_row if lowest_in_row < lowest else lowest
    return lowest


@compiled
def _ascend(state: Any, category: int) -> None:
    """From the tips to the root, leaving this category's likelihoods and their exponents."""
    schedule, tiles, columns = state.schedule, state.tiles, state.columns
    likelihoods, exponents = _per_category(state, 0, category), _per_category(state, 1, category)
    blocks.fill(exponents, columns, 0.0)
    for step in range(state.num_joins - 1, -1, -1):
        node = schedule.order[step]
        one, message = schedule.left[node], _message(state, node, category)
        follows_polytomy = _is_extra(state, one) and _is_rescaled(state, one, category)
        if follows_polytomy and not _is_extra(state, node):
            factors, shifts = _by_state(state, one, category)
            below = _message(state, one, category)
            rescaling.share_exponents(below, factors, shifts, exponents, tiles, columns)
        left = _operand(state, one, category, _LEFT)
        right = _operand(state, schedule.right[node], category, _RIGHT)
        blocks.propagate(message, matrix_of(state, node, category), left, right, tiles, columns)
        if not _is_rescaled(state, node, category):
            continue
        if _is_extra(state, node):
            factors, shifts = _by_state(state, node, category)
            blocks.fill(shifts, tiles * columns, 0.0)
            if follows_polytomy:
                blocks.write_out(shifts, _by_state(state, one, category)[1], tiles, columns)
            rescaling.rescale_states(message, factors, shifts, tiles * columns)
        else:
            rescaling.rescale(message, _factors(state, message), exponents, tiles, columns)
    at_root = _message(state, schedule.order[0], category)
    for c in range(columns):
        likelihoods[c] = sum_rows(at_root[c])


@compiled
def _mix_categories(state: Any, log_likelihoods: Any) -> None:
    """Average over categories, and replace their likelihoods with the derivatives in them."""
    mixture, gradient = state.process.category_weights, state.gradient.category_weights
    weights = vectors_of(state.data.weights) + state.first_pattern // lanes(log_likelihoods)
    for c in range(state.columns):
        top, total = filled(log_likelihoods, rescaling.NO_EXPONENT), filled(log_likelihoods, 0.0)
        for k in range(len(mixture)):
            likelihood, shift = _per_category(state, 0, k)[c], _per_category(state, 1, k)[c]
            top = if_positive(likelihood * mixture[k], maximum(top, shift), top)
        for k in range(len(mixture)):
            likelihood, shifts = _per_category(state, 0, k)[c], _per_category(state, 1, k)
            shifts[c] = rescaling.relative_unit(shifts[c], top)
            total += likelihood * shifts[c] * mixture[k]
        log_likelihoods[c] = if_positive(total, log(total) + top * math.log(2), total - math.inf)
        for k in range(len(gradient)):
            likelihoods = _per_category(state, 0, k)
            slope = if_positive(total, weights[c] * _per_category(state, 1, k)[c] / total, 0.0)
            gradient[k] += sum_lanes(slope * likelihoods[c])
            likelihoods[c] = slope * mixture[k]


@compiled
def _descend(state: Any, category: int) -> None:
    """From the root to the tips, replacing each message with the derivative in it."""
    schedule, tiles, columns = state.schedule, state.tiles, state.columns
    spare, num_branches = _temporary(state, _SPARE), len(state.process.transition)
    at_root = _message(state, schedule.order[0], category)
    blocks.fill(at_root, tiles * columns, 1.0)
    blocks.scale(at_root, _per_category(state, 0, category), tiles, columns)
    for step in range(state.num_joins):
        node = schedule.order[step]
        adjoint = _message(state, node, category)
        if _is_rescaled(state, node, category):
            if _is_extra(state, node):
                blocks.scale(adjoint, _by_state(state, node, category)[0], 1, tiles * columns)
            else:
                blocks.scale(adjoint, _factors(state, adjoint), tiles, columns)
        one, other = schedule.left[node], schedule.right[node]
        left, right = (
            _operand(state, one, category, _LEFT),
            _operand(state, other, category, _RIGHT),
        )
        if node <= num_branches:
            gradient = gradient_of(state, node, category)
            blocks.add_matrix_gradient(gradient, adjoint, left, right, tiles, columns)
        out = _storage(state, one, category, _LEFT), _storage(state, other, category, _RIGHT)
        matrix = matrix_of(state, node, category)
        blocks.propagate_back(out, adjoint, matrix, (left, right), spare, tiles, columns)
        for child, of_child in (one, out[0]), (other, out[1]):
            if NO_NODE < child < state.num_taxa:
                observed = _look_up(state, tiles_of(state.data.indicators), child, spare)
                gradient = gradient_of(state, child, category)
                blocks.add_matrix_gradient(gradient, of_child, observed, None, tiles, columns)


@inlined
def _storage(state: Any, node: int, category: int, temporary: int) -> Any:
    """Only inner nodes keep a block. A tip's is cheaper to look up again."""
    return (
        _message(state, node, category) if node >= state.num_taxa else _temporary(state, temporary)
    )


@inlined
def _operand(state: Any, node: int, category: int, temporary: int) -> Operand:
    block = _storage(state, node, category, temporary)
    if node == NO_NODE:
        blocks.fill(block, state.block_size, 1.0)
    elif node < state.num_taxa:
        return _look_up(state, _table(state, node, category), node, block)
    return Operand(block, 0, scalars_of(state.data.codes))


@inlined
def _look_up(state: Any, table: Any, tip: int, block: Any) -> Operand:
    codes = scalars_of(state.data.codes[tip]) + state.first_pattern
    operand = Operand(table, state.data.indicators.shape[1], codes)
    if state.tiles == 1:
        return operand
    # With more states each tile is read several times, and looking it up once is quicker.
    blocks.write_out(block, operand, state.tiles, state.columns)
    return Operand(block, 0, codes)


@inlined
def _message(state: Any, node: int, category: int) -> Any:
    start = category * state.category_size + state.schedule.slot[node] * state.slot_size
    return tiles_of(state.scratch.pool) + start


@inlined
def _factors(state: Any, message: Any) -> Any:
    return vectors_of(message + state.block_size)


@inlined
def _by_state(state: Any, node: int, category: int) -> tuple[Any, Any]:
    """An extra node's factors and exponents, in the two slots after its message."""
    message = _message(state, node, category)
    return message + state.slot_size, message + 2 * state.slot_size


@inlined
def _is_extra(state: Any, node: int) -> bool:
    return node >= len(state.data.structure)


@inlined
def _is_rescaled(state: Any, node: int, category: int) -> bool:
    return state.scratch.bounds[category, node] <= 0


@inlined
def _temporary(state: Any, which: int) -> Any:
    return tiles_of(state.scratch.temporary) + which * state.block_size


@inlined
def _table(state: Any, tip: int, category: int) -> Any:
    return tiles_of(state.scratch.tables[category, tip])


@inlined
def _per_category(state: Any, which: int, category: int) -> Any:
    return vectors_of(state.scratch.per_category[which, category])

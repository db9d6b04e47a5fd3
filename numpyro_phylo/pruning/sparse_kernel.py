"""Pruning for near-identical sequences of up to four states, with its derivative.

Neighbouring patterns differ in few taxa, so most subtrees see the same data in both. A node keeps
one *entry* for each run of patterns that are the same below it. A bit marks where a run starts, and
a node's bits are the union of its children's, so any topology is laid out in one quick pass.

Nothing is rescaled. No message exceeds one, so a likelihood well above the smallest float has lost
nothing. The few patterns that fall lower are left to the dense kernel.
"""

import math
from typing import Any, NamedTuple

from numba.cpython.unsafe.numbers import trailing_zeros

from numpyro_phylo.compiled.language import by_reference, compiled, inlined
from numpyro_phylo.compiled.memory import filled, matrices_of, quads_of, scalars_of, set_all
from numpyro_phylo.compiled.vectors import sum_rows, transposed, unless
from numpyro_phylo.pruning import branches
from numpyro_phylo.pruning.branches import gradient_of, matrix_of
from numpyro_phylo.pruning.by_site import WORD, Data
from numpyro_phylo.pruning.process import Process
from numpyro_phylo.pruning.schedule import NO_NODE, Schedule, find_order

_LOWEST_LIKELIHOOD = 1e-280


class Scratch(NamedTuple):
    """Entry zero holds ones. It is the only entry of `NO_NODE`, which comes last among nodes."""

    messages: Any  # (categories, entries, 4)
    adjoints: Any  # (entries, 4)
    steps: Any  # (entries,): a tip's code, or a bit for each child that moves to its next entry
    changes: Any  # (nodes, the most words in a block)
    spans: Any  # (nodes, 2): the first entry of each, and the end
    slopes: Any  # (patterns in a block,): the derivative in each likelihood
    matrices: Any  # For `branches`.


class _State(NamedTuple):
    process: Process
    data: Data
    indicators: Any  # (codes, 4)
    gradient: Process
    schedule: Schedule
    scratch: Scratch
    num_joins: int
    first_word: int  # These two describe the current block.
    num_words: int


@compiled
def prune_sparse(
    process: Process,
    data: Data,
    indicators: Any,
    log_likelihoods: Any,
    gradient: Process,
    todo: Any,
    schedule: Schedule,
    scratch: Scratch,
) -> None:
    """As `kernel.prune`. It clears the marks in `todo` of the words that it has done."""
    num_joins = find_order(schedule, data.structure, len(data.codes))
    branches.begin(process, gradient, scratch.matrices)
    set_all(log_likelihoods, 0.0)
    set_all(scratch.changes[NO_NODE], 0)
    set_all(scratch.spans[NO_NODE], 0)
    fixed = process, data, indicators, gradient, schedule, scratch, num_joins
    state, most_words = by_reference(_State(*fixed, 0, 0)), scratch.changes.shape[1]
    while num_joins and state.first_word < len(todo):
        first = stop = state.first_word
        while stop < min(first + most_words, len(todo)) and todo[stop]:
            stop += 1
        state.num_words = stop - first
        while state.num_words and not _lay_out(state):
            state.num_words //= 2
        if state.num_words:
            for category in range(len(process.category_weights)):
                _ascend(state, category)
            _mix_categories(state, log_likelihoods, todo)
            for category in range(len(gradient.category_weights) - 1, -1, -1):
                _descend(state, category)
        state.first_word += max(state.num_words, 1)
    branches.finish(gradient, scratch.matrices)


@compiled
def _lay_out(state: Any) -> bool:
    """Give each node its entries for this block, and say whether they all fit."""
    schedule, spans, end = state.schedule, state.scratch.spans, 1
    for step in range(state.num_joins - 1, -1, -1):
        node = schedule.order[step]
        if end + 3 * WORD * state.num_words > len(state.scratch.steps):
            return False
        for child in (schedule.left[node], schedule.right[node]):
            if _is_tip(state, child):
                spans[child, 0], end = end, _lay_out_tip(state, child, end)
                spans[child, 1] = end
        spans[node, 0], end = end, _lay_out_join(state, node, end, -1 if step == 0 else 0)
        spans[node, 1] = end
    return True


@inlined
def _lay_out_tip(state: Any, tip: int, end: int) -> int:
    steps, changes = scalars_of(state.scratch.steps), _changes(state, tip)
    codes = scalars_of(state.data.codes[tip]) + WORD * state.first_word
    for word in range(state.num_words):
        bits = changes[word] | (word == 0)
        while bits:
            steps[end] = codes[WORD * word + trailing_zeros(bits)]
            end, bits = end + 1, bits & (bits - 1)
    return end


@inlined
def _lay_out_join(state: Any, node: int, end: int, forced: int) -> int:
    """The root has all its bits forced on, which gives it an entry for each pattern."""
    steps, own, first = scalars_of(state.scratch.steps), _changes(state, node), end
    of_left = _changes(state, state.schedule.left[node])
    of_right = _changes(state, state.schedule.right[node])
    for word in range(state.num_words):
        left, right = of_left[word], of_right[word]
        own[word] = bits = left | right | forced | (word == 0)
        while bits:
            bit = trailing_zeros(bits)
            steps[end] = (left >> bit & 1) + 2 * (right >> bit & 1)
            end, bits = end + 1, bits & (bits - 1)
    steps[first] = 0
    return end


@compiled
def _ascend(state: Any, category: int) -> None:
    schedule, spans, steps = state.schedule, state.scratch.spans, scalars_of(state.scratch.steps)
    messages, indicators = quads_of(state.scratch.messages[category]), quads_of(state.indicators)
    messages[0] = filled(messages, 1.0)
    for position in range(state.num_joins - 1, -1, -1):
        node = schedule.order[position]
        one, other = schedule.left[node], schedule.right[node]
        for child in (one, other):
            if _is_tip(state, child):
                columns = transposed(matrices_of(matrix_of(state, child, category))[0])
                for entry in range(spans[child, 0], spans[child, 1]):
                    messages[entry] = sum_rows(columns * transposed(indicators[steps[entry]]))
        columns = transposed(matrices_of(matrix_of(state, node, category))[0])
        left, right = spans[one, 0], spans[other, 0]
        for entry in range(spans[node, 0], spans[node, 1]):
            left, right = left + (steps[entry] & 1), right + (steps[entry] >> 1)
            messages[entry] = sum_rows(columns * transposed(messages[left] * messages[right]))


@compiled
def _mix_categories(state: Any, log_likelihoods: Any, todo: Any) -> None:
    mixture, scratch = state.process.category_weights, state.scratch
    root, first = scratch.spans[state.schedule.order[0], 0], WORD * state.first_word
    for word in range(state.num_words):
        patterns, is_safe = range(WORD * word, WORD * (word + 1)), True
        for i in patterns:
            scratch.slopes[i] = 0.0
            for k in range(len(mixture)):
                scratch.slopes[i] += mixture[k] * scratch.messages[k, root + i, 0]
            is_safe &= scratch.slopes[i] > _LOWEST_LIKELIHOOD
        todo[state.first_word + word] = not is_safe
        for i in patterns:
            likelihood = scratch.slopes[i]
            log_likelihoods[first + i] = math.log(likelihood) if is_safe else 0.0
            scratch.slopes[i] = state.data.weights[first + i] / likelihood if is_safe else 0.0


@compiled
def _descend(state: Any, category: int) -> None:
    """A child's entry serves a run of its parent's, so its derivative is a running sum."""
    schedule, spans, steps = state.schedule, state.scratch.spans, scalars_of(state.scratch.steps)
    messages, indicators = quads_of(state.scratch.messages[category]), quads_of(state.indicators)
    adjoints = quads_of(state.scratch.adjoints)
    _seed_root(state, category)
    for position in range(state.num_joins):
        node = schedule.order[position]
        one, other = schedule.left[node], schedule.right[node]
        rows = matrices_of(matrix_of(state, node, category))[0]
        gradient = matrices_of(gradient_of(state, node, category))
        total, left, right = gradient[0], spans[one, 0], spans[other, 0]
        to_left = to_right = filled(adjoints, 0.0)
        for entry in range(spans[node, 0], spans[node, 1]):
            left_moves, right_moves = steps[entry] & 1, steps[entry] >> 1
            left, right = left + left_moves, right + right_moves
            adjoint = transposed(adjoints[entry])
            of_left, of_right, back = messages[left], messages[right], sum_rows(rows * adjoint)
            total += adjoint * (of_left * of_right)
            adjoints[left] = to_left = back * of_right + unless(left_moves, to_left)
            adjoints[right] = to_right = back * of_left + unless(right_moves, to_right)
        gradient[0] = total
        for child in (one, other):
            if _is_tip(state, child):
                gradient = matrices_of(gradient_of(state, child, category))
                total = gradient[0]
                for entry in range(spans[child, 0], spans[child, 1]):
                    total += transposed(adjoints[entry]) * indicators[steps[entry]]
                gradient[0] = total


@inlined
def _seed_root(state: Any, category: int) -> None:
    scratch, total = state.scratch, 0.0
    root, adjoints = scratch.spans[state.schedule.order[0], 0], quads_of(scratch.adjoints)
    for i in range(WORD * state.num_words):
        slope = scratch.slopes[i] * state.process.category_weights[category]
        adjoints[root + i] = filled(adjoints, slope)
        total += scratch.slopes[i] * scratch.messages[category, root + i, 0]
    state.gradient.category_weights[category] += total


@inlined
def _is_tip(state: Any, node: int) -> bool:
    return NO_NODE < node < len(state.data.codes)


@inlined
def _changes(state: Any, node: int) -> Any:
    if _is_tip(state, node):
        return scalars_of(state.data.changes[node]) + state.first_word
    return scalars_of(state.scratch.changes[node])

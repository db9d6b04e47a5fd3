"""The log probability of a topology, summed over its rootings, and its gradient.

A *part* is a clade of the tree with the two parts that it divides into. With m nodes, part v is all
below node v, part m + v is the rest, and part 2m + v is the whole tree rooted on v's branch. So one
pass over 3m parts scores all 2n - 3 rootings, and one pass back shares out the gradient.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array, ShapeDtypeStruct

from numpyro_phylo.compiled import ffi
from numpyro_phylo.compiled.language import by_reference, compiled, inlined
from numpyro_phylo.compiled.memory import set_all
from numpyro_phylo.subsplits.kernels import (
    NONE,
    Softmax,
    first_not_below,
    integers,
    join_up,
    log_total,
)
from numpyro_phylo.subsplits.lookup import Lookup


class Scores(NamedTuple):
    log_probs: Any  # (trees,)
    subsplits: Any  # (trees, nodes): that of each inner node. Any will do outside the DAG.
    children: Any  # (trees, nodes, 2): in the order of its sides.


class Options(NamedTuple):
    all_rootings: bool
    is_normalised: bool  # Whether the logits are log probabilities already.


class _Parts(NamedTuple):
    order: Any  # Halves before wholes, and the rootings last.
    clade: Any
    subsplit: Any
    halves: Any  # (parts, 2)
    choices: Any  # (parts, 2): the choice that divides each half, and its context.
    contexts: Any
    log_prob: Any  # Of the choices below its own.
    share: Any  # Of the gradient.


class _Gradient(NamedTuple):
    by_choice: Any
    by_context: Any


class _Scorer(NamedTuple):
    lookup: Lookup
    logits: Any
    softmax: Softmax
    parts: _Parts
    gradient: _Gradient
    num_taxa: int


@partial(jax.jit, static_argnames="options")
def score(lookup: Lookup, logits: Array, parents: Array, options: Options) -> Scores:
    """For rooted binary parent arrays of shape (trees, 2n - 1). Outside the DAG, -inf."""
    return _score(lookup, logits, parents.astype(np.int32), options)


@partial(jax.jit, static_argnames="options")
def score_and_pull(
    lookup: Lookup, logits: Array, parents: Array, weights: Array, options: Options
) -> tuple[Scores, Array]:
    """With the gradient of the weighted sum, unless there are no weights."""

    def floats(size: int) -> ShapeDtypeStruct:
        return ShapeDtypeStruct((size,), logits.dtype)

    size, softmax = 3 * parents.shape[1], Softmax.memory(lookup, logits.dtype)
    scores = Scores(floats(len(parents)), integers(*parents.shape), integers(*parents.shape, 2))
    one, two, real = integers(size), integers(size, 2), floats(size)
    parts = _Parts(one, one, one, two, two, two, real, real)
    gradient = _Gradient(softmax.running, softmax.log_totals)
    inputs, outputs = (
        (lookup, logits, parents, weights, options),
        (scores, gradient, softmax, parts),
    )
    scores, gradient, _, _ = ffi.call(_score_all, inputs, outputs)
    return scores, gradient.by_choice


@partial(jax.custom_vjp, nondiff_argnums=(3,))
def _score(lookup: Lookup, logits: Array, parents: Array, options: Options) -> Scores:
    return score_and_pull(lookup, logits, parents, logits[:0], options)[0]


def _pull(options: Options, inputs: Any, cotangent: Scores) -> tuple[None, Array, None]:
    return None, score_and_pull(*inputs, cotangent.log_probs, options)[1], None


_score.defvjp(lambda *arguments: (_score(*arguments), arguments[:3]), _pull)


@compiled
def _score_all(
    lookup: Lookup,
    logits: Any,
    parents: Any,
    weights: Any,
    options: Options,
    scores: Scores,
    gradient: _Gradient,
    softmax: Softmax,
    parts: _Parts,
) -> None:
    num_nodes = parents.shape[1]
    num_taxa = num_nodes // 2 + 1
    scorer = by_reference(_Scorer(lookup, logits, softmax, parts, gradient, num_taxa))
    set_all(softmax.log_totals, 0.0 if options.is_normalised else math.nan)
    if len(weights):
        set_all(gradient.by_choice, 0.0)
        set_all(gradient.by_context, 0.0)
    for tip in range(num_taxa):
        parts.clade[tip], parts.log_prob[tip] = tip, 0.0
    for i in range(len(parents)):
        log_prob, first_rooting, count = -math.inf, num_taxa - 2, num_taxa - 1
        if join_up(parents[i], parts.halves, parts.order):
            if options.all_rootings:
                first_rooting, count = _list_rootings(scorer, parents[i])
            if _ascend(scorer, count):
                log_prob = _sum_rootings(scorer, first_rooting, count)
        scores.log_probs[i] = log_prob
        for node in range(num_nodes):
            is_known = node >= num_taxa and log_prob > -math.inf
            scores.subsplits[i, node] = parts.subsplit[node] if is_known else 0
            for side in range(2):
                scores.children[i, node, side] = parts.halves[node, side] if is_known else NONE
        if len(weights) and log_prob > -math.inf:
            _descend(scorer, first_rooting, count, weights[i])
    if len(weights) and not options.is_normalised:
        _pull_through_softmax(scorer)


@compiled
def _list_rootings(scorer: Any, parent: Any) -> tuple[int, int]:
    """Add the other parts to the list. Return where its rootings begin and end."""
    order, halves, m = scorer.parts.order, scorer.parts.halves, len(parent)
    num_inner = scorer.num_taxa - 2
    first_rooting = 3 * num_inner
    order[first_rooting], count = m - 1, 0
    for step in range(num_inner - 1, -1, -1):
        node = order[step]
        rest = m + node if parent[node] < m - 1 else halves[m - 1, 0] + halves[m - 1, 1] - node
        for side in range(2):
            child = halves[node, side]
            halves[m + child, 0], halves[m + child, 1] = halves[node, 1 - side], rest
            halves[2 * m + child, 0], halves[2 * m + child, 1] = child, m + child
            order[num_inner + count], order[first_rooting + 1 + count] = m + child, 2 * m + child
            count += 1
    return first_rooting, first_rooting + 1 + count


@compiled
def _ascend(scorer: Any, count: int) -> bool:
    """Whether the DAG has every subsplit. One with rootings has all three of a node's, or none."""
    lookup, parts = scorer.lookup, scorer.parts
    for part in parts.order[:count]:
        one, other = parts.halves[part, 0], parts.halves[part, 1]
        if parts.clade[one] > parts.clade[other]:
            one, other = other, one
        place = _find(lookup.pair_starts, lookup.pair_first, parts.clade[other], parts.clade[one])
        if place == NONE:
            return False
        parts.subsplit[part] = subsplit = lookup.pair_subsplit[place]
        parts.clade[part], parts.share[part], total = lookup.whole[subsplit], 0.0, 0.0
        for side in range(2):
            parts.halves[part, side] = half = other if side else one
            if half >= scorer.num_taxa:
                parts.contexts[part, side] = context = lookup.below[subsplit, side]
                parts.choices[part, side], log_prob = _choose(scorer, context, half)
                total += log_prob
        parts.log_prob[part] = total
    return True


@inlined
def _choose(scorer: Any, context: int, part: int) -> tuple[int, float]:
    """The choice that divides a part, and the log probability of it and all below."""
    lookup = scorer.lookup
    choice = _find(lookup.starts, lookup.subsplit, context, scorer.parts.subsplit[part])
    if choice == NONE:
        return choice, -math.inf
    return choice, scorer.logits[choice] - log_total(scorer, context) + scorer.parts.log_prob[part]


@inlined
def _find(starts: Any, values: Any, row: int, value: int) -> int:
    first, last = starts[row], starts[row + 1] - 1
    place = first_not_below(values, first, last, value)
    return place if first <= last and values[place] == value else NONE


@compiled
def _sum_rootings(scorer: Any, first: int, stop: int) -> float:
    """Leave each rooting with its share of the sum, and its choice in place of its clade."""
    parts, at_root, top, total = scorer.parts, len(scorer.lookup.starts) - 2, -math.inf, 0.0
    for part in parts.order[first:stop]:
        parts.clade[part], parts.share[part] = _choose(scorer, at_root, part)
        top = max(top, parts.share[part])
    if top == -math.inf:
        return top
    for part in parts.order[first:stop]:
        parts.share[part] = math.exp(parts.share[part] - top)
        total += parts.share[part]
    for part in parts.order[first:stop]:
        parts.share[part] /= total
    return top + math.log(total)


@compiled
def _descend(scorer: Any, first_rooting: int, count: int, weight: float) -> None:
    parts, (by_choice, by_context) = scorer.parts, scorer.gradient
    by_context[len(by_context) - 1] += weight
    for step in range(count - 1, -1, -1):
        part = parts.order[step]
        share = parts.share[part]
        if share == 0:  # As for all that make a choice which the DAG lacks.
            continue
        if step >= first_rooting:
            by_choice[parts.clade[part]] += weight * share
        for side in range(2):
            half = parts.halves[part, side]
            if half >= scorer.num_taxa:
                parts.share[half] += share
                by_choice[parts.choices[part, side]] += weight * share
                by_context[parts.contexts[part, side]] += weight * share


@compiled
def _pull_through_softmax(scorer: Any) -> None:
    starts, running, (by_choice, by_context) = (
        scorer.lookup.starts,
        scorer.softmax.running,
        scorer.gradient,
    )
    for context in range(len(by_context)):
        if by_context[context] != 0:
            factor, before = by_context[context] / running[starts[context + 1] - 1], 0.0
            for choice in range(starts[context], starts[context + 1]):
                by_choice[choice] -= factor * (running[choice] - before)
                before = running[choice]

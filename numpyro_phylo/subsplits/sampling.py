"""Drawing topologies from the root down."""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
from jax import Array, lax, random

from numpyro_phylo.compiled import ffi
from numpyro_phylo.compiled.language import by_reference, compiled
from numpyro_phylo.compiled.memory import set_all
from numpyro_phylo.subsplits.kernels import (
    NONE,
    Softmax,
    first_not_below,
    integers,
    log_total,
)
from numpyro_phylo.subsplits.lookup import Lookup
from numpyro_phylo.trees.numbering_kernel import Counts, number_by_size


class _Scratch(NamedTuple):
    """Each has an entry for each node."""

    parent: Any
    contexts: Any
    old: Any
    counts: Counts


class _Sampler(NamedTuple):
    lookup: Lookup
    logits: Any
    softmax: Softmax
    scratch: _Scratch


@partial(jax.jit, static_argnames=("num_draws", "num_taxa", "rooted"))
def draw(
    key: Array, lookup: Lookup, logits: Array, num_draws: int, num_taxa: int, rooted: bool
) -> Array:
    """Rooted parent arrays in canonical numbering, of shape (draws, 2n - 1).

    Unless `rooted`, the root is moved to the branch of the first taxon.
    """
    size, uniforms = 2 * num_taxa - 1, random.uniform(key, (num_draws, num_taxa - 1), logits.dtype)
    by_node = integers(size)
    scratch = _Scratch(by_node, by_node, by_node, Counts(*[by_node] * len(Counts._fields)))
    outputs = integers(num_draws, size), Softmax.memory(lookup, logits.dtype), scratch
    return ffi.call(_draw, (lookup, lax.stop_gradient(logits), uniforms, rooted), outputs)[0]


@compiled
def _draw(
    lookup: Lookup,
    logits: Any,
    uniforms: Any,
    rooted: bool,
    parents: Any,
    softmax: Softmax,
    scratch: _Scratch,
) -> None:
    sampler = by_reference(_Sampler(lookup, logits, softmax, scratch))
    set_all(softmax.log_totals, math.nan)
    for i in range(len(parents)):
        _descend(sampler, uniforms[i])
        if not rooted:
            _root_beside_first_taxon(scratch.parent)
        number_by_size(scratch.parent, parents[i], scratch.old, scratch.counts)


@compiled
def _descend(sampler: Any, uniforms: Any) -> None:
    """Divide contexts in the order reached, and number their nodes down from the root."""
    lookup, running, scratch = sampler.lookup, sampler.softmax.running, sampler.scratch
    num_taxa, root = len(uniforms) + 1, 2 * len(uniforms)
    scratch.contexts[root], scratch.parent[root], newest = len(lookup.starts) - 2, NONE, root
    for node in range(root, num_taxa - 1, -1):
        context = scratch.contexts[node]
        log_total(sampler, context)
        first, last = lookup.starts[context], lookup.starts[context + 1] - 1
        choice = first_not_below(running, first, last, (1 - uniforms[root - node]) * running[last])
        for side in range(2):
            below = lookup.below[lookup.subsplit[choice], side]
            newest -= below >= num_taxa
            child = newest if below >= num_taxa else below
            scratch.contexts[child], scratch.parent[child] = below, node


@compiled
def _root_beside_first_taxon(parent: Any) -> None:
    root = len(parent) - 1
    node, above = parent[0], root
    if node == root:
        return
    while node != root:
        parent[node], above, node = above, node, parent[node]
    for other in range(1, root):
        if parent[other] == root and other != parent[0]:
            parent[other] = above
    parent[0] = root

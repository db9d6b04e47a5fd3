"""What the compiled sampler and scorer share. Their work does not grow with the unused choices."""

import math
from typing import Any, NamedTuple

import jax
import numpy as np

from numpyro_phylo.compiled.language import compiled, inlined
from numpyro_phylo.subsplits.lookup import Lookup

NONE = -1


class Softmax(NamedTuple):
    """Each context's is worked out when it is first needed."""

    log_totals: Any  # (contexts,): NaN until then.
    running: Any  # (choices,): sums of weights within each context.

    @classmethod
    def memory(cls, lookup: Lookup, dtype: Any) -> Softmax:
        sizes = len(lookup.starts) - 1, len(lookup.subsplit)
        return cls(*(jax.ShapeDtypeStruct((size,), dtype) for size in sizes))


def integers(*shape: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, np.int32)


@inlined
def log_total(dag: Any, context: int) -> float:
    """`dag` has a `lookup`, `logits` and a `softmax`."""
    if math.isnan(dag.softmax.log_totals[context]):
        _add_up(dag, context)
    return dag.softmax.log_totals[context]


@compiled
def _add_up(dag: Any, context: int) -> None:
    first, stop, logits = dag.lookup.starts[context], dag.lookup.starts[context + 1], dag.logits
    top, total = logits[first], 0.0
    for choice in range(first + 1, stop):
        top = max(top, logits[choice])
    for choice in range(first, stop):
        total += 1.0 if logits[choice] == top else math.exp(logits[choice] - top)
        dag.softmax.running[choice] = total
    dag.softmax.log_totals[context] = top if total == 1 else top + math.log(total)


@inlined
def first_not_below(values: Any, low: int, last: int, target: Any) -> int:
    """Among sorted values. If all are below, the last."""
    while low < last:
        middle = (low + last) >> 1
        if values[middle] < target:
            low = middle + 1
        else:
            last = middle
    return low


@compiled
def join_up(parent: Any, children: Any, order: Any) -> bool:
    """Find the children of the inner nodes, and list those from the tips up, if this is a tree."""
    num_taxa, root, count = len(parent) // 2 + 1, len(parent) - 1, 0
    for node in range(num_taxa, root + 1):
        children[node, 0] = children[node, 1] = NONE
    for node in range(num_taxa):
        while node != root:
            above = parent[node]
            if not num_taxa <= above <= root or children[above, 1] != NONE:
                return False
            if children[above, 0] == NONE:
                children[above, 0] = node
                break
            children[above, 1], order[count] = node, above
            node, count = above, count + 1
    return count == num_taxa - 1

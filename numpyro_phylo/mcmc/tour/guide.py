"""The subsplit DAG that warm-up learns, tree by tree, in tables of fixed size.

Trees hang from taxon 0. A *division* is a way to split a clade in two. The cube root of a branch's
length is taken as normal. Its mean is the sum of three terms: one for the clade below the branch,
one for that clade's division, and one for the division above.

An entry lies within a window of its clade's bucket. In a full window, it replaces the rarest.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from numpyro_phylo.compiled.language import compiled, inlined
from numpyro_phylo.mcmc.tour.clades import bucket_of, far_side
from numpyro_phylo.mcmc.tour.links import hang, is_tip, length_between, other_neighbours

MISSING = -1
#: A division has a term for the branch above its clade, and one for each of the two below.
ABOVE, FIRST, SECOND = 0, 1, 2

_CLADES_PER_TAXON, _DIVISIONS_PER_TAXON = 32, 64
_CLADE_WINDOW, _DIVISION_WINDOW = 8, 32
# Proposing rare divisions more often than they were seen lets the chain leave them sooner.
_FLATTENING = 0.6
# How many trees' worth of belief that a division leaves a length as it is.
_SHRINKAGE = 3.0


class Guide(NamedTuple):
    clades: Any  # Keys.
    clade_counts: Any
    means: Any
    variances: Any
    visits: Any  # Counts without the scouts' trees.
    changes: Any  # How often a move has made or broken the clade.
    num_visits: Any  # (1,)
    log_total: Any  # The mean and variance of the log of the total length, without the scouts'.
    divided: Any  # For each division, the key of its clade.
    first_parts: Any  # The lower key of its two parts.
    division_counts: Any
    weights: Any  # Whole numbers, whose sums are exact and quick.
    shifts: Any  # (divisions, 3)


def empty_guide(num_taxa: int) -> Guide:
    clades = _CLADES_PER_TAXON * num_taxa + _CLADE_WINDOW
    divisions = _DIVISIONS_PER_TAXON * num_taxa + _DIVISION_WINDOW
    by_clade, by_division = jnp.zeros(clades, np.float32), jnp.zeros(divisions, np.uint64)
    return Guide(
        clades=jnp.zeros(clades, np.uint64),
        clade_counts=by_clade,
        means=by_clade,
        variances=by_clade,
        visits=by_clade,
        changes=by_clade,
        num_visits=jnp.zeros(1, np.float32),
        log_total=jnp.zeros(2, np.float64),
        divided=by_division,
        first_parts=by_division,
        division_counts=jnp.zeros(divisions, np.float32),
        weights=jnp.zeros(divisions, np.int32),
        shifts=jnp.zeros((divisions, 3), np.float32),
    )


class Notes(NamedTuple):
    """Scratch memory for `record`, with an entry for each node."""

    parent: Any
    keys: Any
    divisions: Any


def notes_memory(num_nodes: int) -> Notes:
    dtypes = np.int32, np.uint64, np.int64
    return Notes(*(jax.ShapeDtypeStruct((num_nodes,), dtype) for dtype in dtypes))


@inlined
def _window(keys: Any, key: Any, size: int) -> tuple[int, int]:
    start = bucket_of(key, len(keys) - size)
    return start, start + size


@compiled
def find_clade(guide: Any, key: Any) -> int:
    start, stop = _window(guide.clades, key, _CLADE_WINDOW)
    for slot in range(start, stop):
        if guide.clades[slot] == key:
            return slot
    return MISSING


@compiled
def find_division(guide: Any, key: Any, part: Any) -> int:
    (start, stop), first = _window(guide.divided, key, _DIVISION_WINDOW), min(part, part ^ key)
    for slot in range(start, stop):
        if guide.first_parts[slot] == first and guide.divided[slot] == key:
            return slot
    return MISSING


@compiled
def total_weight(guide: Any, key: Any) -> int:
    """The sum over the divisions of a clade."""
    start = np.uint64(_window(guide.divided, key, _DIVISION_WINDOW)[0])
    total = 0
    for i in range(_DIVISION_WINDOW):
        slot = start + np.uint64(i)
        total += guide.weights[slot] * (guide.divided[slot] == key)
    return total


@compiled
def division_at(guide: Any, key: Any, weight: int) -> int:
    """The division at which the running sum of weights passes this one."""
    slot = _window(guide.divided, key, _DIVISION_WINDOW)[0] - 1
    while weight >= 0:
        slot += 1
        weight -= guide.weights[slot] * (guide.divided[slot] == key)
    return slot


@inlined
def side_of(guide: Any, division: int, part: Any) -> int:
    return FIRST if guide.first_parts[division] == part else SECOND


@compiled
def split_weight(guide: Any, key: Any) -> float:
    slot = find_clade(guide, far_side(key))
    return 1.0 + (guide.clade_counts[slot] if slot != MISSING else 0.0)


@compiled
def note_change(guide: Any, key: Any) -> float:
    """What one more change of a split is worth: the square of how long it takes to mix.

    With probability p and F changes, its estimate has a variance proportional to (p (1 - p))² / F.
    """
    slot = find_clade(guide, far_side(key))
    if slot == MISSING:
        return 0.0
    guide.changes[slot] += 1
    visits = np.float64(guide.visits[slot])
    return (visits * (1 - visits / (guide.num_visits[0] + 1)) / (guide.changes[slot] + 1)) ** 2


@compiled
def record(walk: Any, notes: Any, is_scout: bool) -> None:
    """Add the current tree."""
    guide, links, keys, parent = walk.guide, walk.links, notes.keys, notes.parent
    count = hang(links, parent)
    parent[links.order[0]] = 0
    for position in range(count - 1, -1, -1):
        node = links.order[position]
        if is_tip(links, node):
            keys[node], notes.divisions[node] = walk.partials.taxon_keys[node], MISSING
        else:
            left, right = other_neighbours(links, node, parent[node])
            keys[node] = keys[left] ^ keys[right]
            notes.divisions[node] = _count_division(guide, keys[node], keys[left])
    for node in range(1, count):
        clade, above = _count_clade(guide, keys[node]), notes.divisions[parent[node]]
        guide.visits[clade] += not is_scout
        root = np.cbrt(length_between(links, node, parent[node]))
        if guide.clade_counts[clade] == 1:  # From the width of the square root's posterior.
            guide.variances[clade] = (walk.step_size / 3) ** 2 / max(root, walk.step_size**0.67)
        side = ABOVE if above == MISSING else side_of(guide, above, keys[node])
        terms = (notes.divisions[node], ABOVE), (above, side)
        _fit_length(guide, clade, terms, root)
    if not is_scout:
        guide.num_visits[0] += 1
        _fit_total(guide.log_total, math.log(walk.total_length), guide.num_visits[0])


@inlined
def _fit_total(moments: Any, value: float, count: float) -> None:
    """Later trees weigh more, so that an unsettled start is forgotten."""
    share, residual = 2 / (count + 1), value - moments[0]
    moments[0] += share * residual
    moments[1] = (1 - share) * (moments[1] + share * residual**2)


@inlined
def _rarest(counts: Any, window: tuple[int, int]) -> int:
    rarest = window[0]
    for slot in range(window[0], window[1]):
        rarest = slot if counts[slot] < counts[rarest] else rarest
    return rarest


@compiled
def _count_clade(guide: Any, key: Any) -> int:
    slot = find_clade(guide, key)
    if slot == MISSING:
        slot = _rarest(guide.clade_counts, _window(guide.clades, key, _CLADE_WINDOW))
        guide.clades[slot] = key
        guide.clade_counts[slot] = guide.means[slot] = guide.visits[slot] = guide.changes[slot] = 0
    guide.clade_counts[slot] += 1
    return slot


@compiled
def _count_division(guide: Any, key: Any, part: Any) -> int:
    slot = find_division(guide, key, part)
    if slot == MISSING:
        slot = _rarest(guide.division_counts, _window(guide.divided, key, _DIVISION_WINDOW))
        guide.divided[slot], guide.first_parts[slot] = key, min(part, part ^ key)
        guide.division_counts[slot] = 0
        guide.shifts[slot, ABOVE] = guide.shifts[slot, FIRST] = guide.shifts[slot, SECOND] = 0
    guide.division_counts[slot] += 1
    guide.weights[slot] = 16 * guide.division_counts[slot] ** _FLATTENING
    return slot


@compiled
def _fit_length(guide: Any, clade: int, terms: Any, root: float) -> None:
    """Share the residual among the terms by how uncertain each is, as a Kalman filter would."""
    count, residual, spread = guide.clade_counts[clade], root - guide.means[clade], 1.0
    for division, side in terms:
        if division != MISSING:
            residual -= guide.shifts[division, side]
            spread += 1 / (guide.division_counts[division] + _SHRINKAGE)
    if count == 1:
        guide.means[clade] = residual
        return
    spread += 1 / (count - 1)
    guide.means[clade] += residual / spread / (count - 1)
    guide.variances[clade] += (residual**2 / spread - guide.variances[clade]) / (count + _SHRINKAGE)
    for division, side in terms:
        if division != MISSING:
            share = 1 / (guide.division_counts[division] + _SHRINKAGE)
            guide.shifts[division, side] += residual / spread * share

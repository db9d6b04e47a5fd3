"""The part of a tree that a jump rebuilds."""

import math
from typing import Any, NamedTuple

import jax
import numpy as np

from numpyro_phylo.compiled import random
from numpyro_phylo.compiled.language import compiled
from numpyro_phylo.mcmc.tour.guide import MISSING, find_clade
from numpyro_phylo.mcmc.tour.links import length_between
from numpyro_phylo.mcmc.tour.messages import key_behind
from numpyro_phylo.mcmc.tour.packing import LARGEST_REGION


class Region(NamedTuple):
    """An *entry* for each branch of the proposal, parents first. The first is the focal branch."""

    keys: Any  # of the clade below
    nodes: Any  # The current tree's node for that clade, if it has one.
    owners: Any  # The proposal's node.
    children: Any  # The first of two entries, or zero where the subtree is kept.
    buffers: Any
    shifts: Any  # The guide's terms for the divisions at both ends.
    lengths: Any
    heights: Any  # On a dated tree.
    old: Any  # (branches, 3): the current tree's nodes here, their parents, and their entries
    old_shifts: Any
    freed: Any  # The nodes whose clades the proposal lacks.


def region_memory() -> Region:
    def column(dtype: type, *shape: int) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((LARGEST_REGION, *shape), dtype)

    whole, real = column(np.int64), column(np.float64)
    keys, triples = column(np.uint64), column(np.int64, 3)
    return Region(keys, whole, whole, whole, whole, real, real, real, triples, real, whole)


@compiled
def draw_length(walk: Any, entry: int) -> float:
    """Of a branch that the current tree lacks. Return minus its log density as a proposal."""
    guide, shift = walk.guide, walk.region.shifts[entry]
    clade = find_clade(guide, walk.region.keys[entry])
    root = guide.means[clade] + shift + math.sqrt(guide.variances[clade]) * random.normal(walk.rng)
    walk.region.lengths[entry] = root**3
    return -math.inf if clade == MISSING else -_log_density(guide, clade, shift, root)


@compiled
def freed_log_density(walk: Any, position: int) -> float:
    """That of the reverse jump's drawing a length that this one gives up."""
    node, parent, _ = walk.region.old[position]
    clade = find_clade(walk.guide, key_behind(walk.messages, node))
    if clade == MISSING:
        return -math.inf
    root = np.cbrt(length_between(walk.links, node, parent))
    return _log_density(walk.guide, clade, walk.region.old_shifts[position], root)


@compiled
def _log_density(guide: Any, clade: int, shift: float, root: float) -> float:
    """Of a length, given its cube root. The constant cancels."""
    variance, residual = np.float64(guide.variances[clade]), root - guide.means[clade] - shift
    return -(residual**2 / variance + math.log(variance * root**4)) / 2

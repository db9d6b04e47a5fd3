"""Disjoint random subsamples of dated sequences, each with an estimated topology."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from numpyro_phylo.data.alignment import Alignment
from numpyro_phylo.data.dates import TipDates
from numpyro_phylo.data.distances import pairwise_distances
from numpyro_phylo.mcmc.dated_start import rooted_by_dates, rough_heights, speed_by_dates
from numpyro_phylo.trees.joining import ANY_ORDER, by_neighbours

# In changes. This little added distance only resolves the nodes that the data leave open.
_TIE_BREAK = 0.05


class Subsamples(NamedTuple):
    """Arrays have a row for each. Heights are from the latest date of all."""

    alignments: list[Alignment]
    parents: np.ndarray
    heights: np.ndarray  # Those of inner nodes are rough.
    clock_rate: float  # Rough too.

    @property
    def size(self) -> int:
        return len(self.alignments[0].taxa)


def subsamples_of(
    rng: np.random.Generator,
    alignment: Alignment,
    dates: TipDates,
    size: int,
    clock_rate: float | None,
) -> Subsamples:
    """As few as hold all the taxa. To make them equal, fewer taxa than that are left out."""
    count = -(-len(alignment.taxa) // size)
    rows = rng.permutation(len(alignment.taxa))[: len(alignment.taxa) // count * count]
    rows = np.sort(rows.reshape(count, -1), axis=1)
    alignments = [alignment.select_taxa([alignment.taxa[i] for i in own]) for own in rows]
    tips = (dates.present - dates.select_taxa(alignment.taxa).midpoints)[rows]
    changes = alignment.num_sites * np.stack([*map(pairwise_distances, alignments)])
    # Where the data are silent, tips of a like age join first, as they tend to in an epidemic.
    ranks = tips.argsort().argsort() / tips.shape[1]
    changes += _TIE_BREAK * np.maximum(ranks[:, :, None], ranks[:, None])
    known = np.nan if clock_rate is None else clock_rate * alignment.num_sites
    parents, heights, speed = jax.device_get(_dated_trees(changes, tips, known))
    return Subsamples(alignments, parents, heights, float(speed) / alignment.num_sites)


@jax.jit
def _dated_trees(changes: Array, tips: Array, known: Array) -> tuple[Array, Array, Array]:
    """With the changes in a unit of time: as known, or if most regressions on the dates show it."""

    def rooted(inputs: tuple[Array, Array]) -> tuple[Array, Array, Array]:
        parent, lengths, _ = by_neighbours(inputs[0], ANY_ORDER)
        no_clades = np.zeros((tips.shape[1], 0), bool)
        parent, lengths = rooted_by_dates(parent, jnp.maximum(lengths, 0.0), inputs[1], no_clades)
        return parent, lengths, speed_by_dates(parent, lengths, inputs[1], np.nan)

    parents, lengths, speeds = lax.map(rooted, (changes, tips))
    found = jnp.where(jnp.isnan(speeds).mean() < 0.5, jnp.nanmedian(speeds), np.nan)
    speed = jnp.where(jnp.isnan(known), found, known)
    inner = jax.vmap(rough_heights, (0, 0, 0, None))(parents, lengths, tips, speed)
    return parents, jnp.hstack([tips, inner]), speed

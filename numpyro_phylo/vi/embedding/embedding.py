"""One tree as points: their distances go through neighbour joining or, with dates, UPGMA."""

from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, nn

from numpyro_phylo.mcmc.dated_start import above_children
from numpyro_phylo.target.model import Values
from numpyro_phylo.trees.distances import path_lengths
from numpyro_phylo.trees.joining import ANY_ORDER, by_averages, by_neighbours
from numpyro_phylo.trees.time_tree import TimeTree
from numpyro_phylo.trees.traversal import oldest_tips
from numpyro_phylo.trees.tree import Tree
from numpyro_phylo.vi.embedding.clouds import Cloud, Covariance, Flow
from numpyro_phylo.vi.embedding.geometries import Euclidean, Hyperbolic

Geometry = Literal["euclidean", "hyperbolic"]

# In changes over all sites: lengths under about this are bent so that they stay positive.
_SOFTNESS = 0.25
# Points that coincide could only move apart, so each starts about so many units from its place.
_JITTER = 3.0
# How quickly a dated tree may stretch as a whole, for one step of its parameter.
_STRETCH = 0.3
# A weight of one would spread the lengths as the posterior does, but scramble the topology.
_ENTROPY_WEIGHT = 0.1


class Settings(NamedTuple):
    num_dimensions: int
    geometry: Geometry
    curvature: float
    covariance: Covariance
    rank: int
    flows: tuple[Flow, ...]


class Decoded(NamedTuple):
    parent: Array
    times: Array  # Lengths, or the heights of all nodes.
    slots: Array  # The order of joins.
    entropy: Array


class Embedding:
    """A few dimensions cannot hold a tree's distances, so what they miss at the start is added.

    The first mean therefore decodes to the first tree, and the points carry the changes to it.

    :param per_length: how many changes a branch of unit length has, over all sites.
    """

    def __init__(self, start: Tree, per_length: float, settings: Settings) -> None:
        self.tips: Any = None
        distances = path_lengths(start)
        if isinstance(start, TimeTree):  # Twice the height of each pair's common ancestor.
            self.tips = np.asarray(start.heights)[: len(start.taxa)]
            distances += (self.tips[:, None] + self.tips) * (1 - np.eye(len(self.tips)))
        changes = per_length * float(np.mean(start.branch_lengths))
        self.unit, self.softness = (1 + changes) ** 0.5 / per_length, _SOFTNESS / per_length
        distances /= self.unit
        self.geometry: Any = Euclidean()
        if settings.geometry == "hyperbolic":
            self.geometry = Hyperbolic((1 + distances.max()) / (4 * settings.curvature**0.5))
        centres = self.geometry.place(distances, settings.num_dimensions)
        centres += np.random.default_rng(0).normal(0, _JITTER, centres.shape)
        self.offsets = distances - self.geometry.distances(centres)
        self.cloud = Cloud(centres, distances, settings.covariance, settings.rank, settings.flows)
        self.params = self.cloud.params | ({} if self.tips is None else {"stretch": np.zeros(())})
        # Points have more coordinates than a tree has lengths, and their entropy counts for less.
        num_lengths = start.num_branches if self.tips is None else len(start.taxa) - 1
        self.entropy_weight = _ENTROPY_WEIGHT * num_lengths / centres.size

    def decode(self, params: Values, noise: Array, slots: Any = ANY_ORDER) -> Decoded:
        points, entropy = self.cloud.points(params, noise)
        distances = self.offsets + self.geometry.distances(points)
        if self.tips is None:
            parent, lengths, slots = by_neighbours(distances, slots)
            times = self._positive(self.unit * lengths)
        else:
            parent, inner, slots = by_averages(distances, slots)
            times = self._heights(parent, self.unit * inner, params["stretch"])
        return Decoded(parent, times, slots, self.entropy_weight * entropy)

    def _positive(self, spans: Array) -> Array:
        return self.softness * (nn.softplus(spans / self.softness) + 1e-6)

    def _heights(self, parent: Array, inner: Array, stretch: Array) -> Array:
        """A clade's age above its oldest tip stays positive, and all such ages share a factor."""
        floors = oldest_tips(parent, self.tips)[len(self.tips) :]
        rises = jnp.exp(_STRETCH * stretch) * self._positive(inner - floors)
        heights = jnp.append(self.tips, floors + rises)
        return jnp.append(self.tips, above_children(parent, heights, 1e-3 * self.softness))

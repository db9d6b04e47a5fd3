"""What distributions over dated trees share."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax, random

from numpyro_phylo.compiled.arrays import is_concrete, require_x64
from numpyro_phylo.data.dates import TipDates
from numpyro_phylo.data.errors import InputError
from numpyro_phylo.data.taxa import checked_taxa
from numpyro_phylo.distributions.tree_distribution import AnyTreeDistribution
from numpyro_phylo.trees.dating import check_fit, dated, tip_dates_of
from numpyro_phylo.trees.time_tree import TimeTree
from numpyro_phylo.trees.traversal import shuffled_numbering
from numpyro_phylo.trees.tree import Tree

Tips = TipDates | Tree | Mapping[str, Any] | Iterable[str]


class HeightTerms(NamedTuple):
    """A log density of heights, as a sum of functions of one height each, and of pairs."""

    inner: Any  # of each inner node
    tip: Any
    root: Any  # besides its term as an inner node
    intensity: Any  # Each pair of lineages takes away so much, from each height to the next.


class TimeTreeDistribution(AnyTreeDistribution):
    """A distribution over dated trees whose density depends only on the heights of their nodes.

    :param tips: a `TipDates`; a dict of dates by name; a tree, for the dates of its own tips; or
        names alone, for taxa that are all at date zero.
    """

    pytree_aux_fields = ("tips",)
    is_rooted = True

    def __init__(self, tips: Tips, *, validate_args: bool | None = None) -> None:
        require_x64()
        self.tips = _as_dates(tips, type(self).__name__)
        super().__init__(self.tips.taxa, validate_args=validate_args)

    def heights_log_prob(self, tips: Array, inner: Array) -> Array:
        """The log density of one labelled tree with these heights."""
        raise NotImplementedError

    def sample_inner_heights(self, key: Array, tips: Array) -> Array:
        raise NotImplementedError

    def height_terms(self, heights: Array) -> HeightTerms:
        """An approximation of `log_prob`, up to a constant, which guides the moves."""
        zeros = jnp.zeros_like(heights)
        return HeightTerms(zeros, zeros, zeros, zeros[1:])

    def pair_rates(self) -> Any:
        """What multiplies the intensity, once 0, 1, ... n - 1 pairs of lineages have met."""
        return np.ones(len(self.taxa))

    def steps(self) -> tuple[Any, Any]:
        """The heights at which the log density jumps as an inner node rises, and by how much."""
        return np.zeros(0), np.zeros(0)

    @property
    def highest(self) -> Any:
        """What the root's height must be below, or None."""
        return None

    @property
    def uncertain_dates_log_prob(self) -> float:
        """If each is uniform over its range."""
        widths = self.tips.latest - self.tips.earliest
        return -np.log(widths[widths > 0]).sum()

    def log_prob(self, value: Tree) -> Array:
        tree = self.conform(value)
        tips, inner = jnp.split(tree.heights, [len(self.taxa)], axis=-1)
        density = jnp.vectorize(self.heights_log_prob, signature="(n),(m)->()")(tips, inner)
        return jnp.where(self.support(tree), density, -jnp.inf)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> TimeTree:
        lowest, highest = self.tips.height_bounds

        def draw(key: Array) -> tuple[Array, Array]:
            tip_key, inner_key, topology_key, label_key = random.split(key, 4)
            tips = lowest + (highest - lowest) * random.uniform(tip_key, lowest.shape)
            inner = jnp.sort(self.sample_inner_heights(inner_key, tips))
            parent, heights = _join_at_random(topology_key, tips, inner), jnp.append(tips, inner)
            # As in a sampler, the numbers of inner nodes say nothing.
            parent, new = shuffled_numbering(label_key, parent)
            return parent, heights.at[new].set(heights)

        arrays = jax.vmap(draw)(random.split(key, math.prod(sample_shape)))
        parent, heights = (array.reshape(*sample_shape, -1) for array in arrays)
        return TimeTree(parent, heights, self.taxa, self.tips.present)

    @jax.ensure_compile_time_eval()  # A known tree stays known, even if its arrays are JAX's.
    def conform(self, tree: Tree) -> TimeTree:
        """The tree on this distribution's taxa, with heights from the same present."""
        if not isinstance(tree, Tree):
            raise TypeError(f"Expected a TimeTree, found {tree!r}.")
        tree = tree.with_taxa(self.taxa, type(self).__name__)
        if isinstance(tree, TimeTree) and tree.present == self.tips.present:
            if is_concrete(tree):
                dates, height = np.asarray(tree.dates), np.asarray(tree.heights)[..., -1:]
                check_fit(dates[..., : len(self.taxa)], height, self.tips, tree)
            return tree
        if not is_concrete(tree):
            raise InputError(f"Convert {tree.source} with dated(tree, tips), outside the model.")
        return dated(tree, self.tips)


def _as_dates(tips: Tips, source: str) -> TipDates:
    if isinstance(tips, TipDates):
        return tips
    if isinstance(tips, Tree):
        if not is_concrete(tips):
            raise InputError(f"{source} needs known dates, but the tree given for them is traced.")
        return tip_dates_of(tips)
    if hasattr(tips, "items"):
        return TipDates.from_mapping(tips)  # type: ignore[arg-type]
    taxa = checked_taxa(tips, source)
    return TipDates(taxa, np.zeros(len(taxa)), source=f"the taxa of {source}, all at date zero")


@jax.jit
def _join_at_random(key: Array, tips: Array, inner: Array) -> Array:
    """At each inner height in turn, join two of the lineages there, each pair being as likely."""
    num_taxa, order = len(tips), jnp.argsort(tips).astype(jnp.int32)
    steps = jnp.arange(len(inner), dtype=jnp.int32)
    arrived = jnp.searchsorted(tips[order], inner, side="right")
    # The lineages at step i are in slots i to arrived[i] - 1.
    first, second = random.randint(key, (2, len(inner)), steps + np.array([[0], [1]]), arrived)

    def join(slots: Array, step: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        i, one, other = step
        left, slots = slots[one], slots.at[one].set(slots[i])
        return slots.at[other].set(num_taxa + i), jnp.stack([left, slots[other]])

    children = lax.scan(join, order, (steps, first, second))[1]
    return jnp.full(2 * num_taxa - 1, -1, jnp.int32).at[children].set(num_taxa + steps[:, None])

"""What is known beforehand of a clade: that it exists, or its age."""

from collections.abc import Iterable
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array, lax
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, ImproperUniform, Unit

from numpyro_phylo.data.taxa import find_taxa
from numpyro_phylo.trees.time_tree import TimeTree
from numpyro_phylo.trees.tree import Tree

_DRAWS = 15


def monophyly(name: str, tree: Tree, taxa: Iterable[str]) -> None:
    """A factor that rules out the trees in which these taxa are not a clade."""
    _add(name, Calibration(tree, taxa, is_monophyletic=True))


def calibration(
    name: str,
    tree: TimeTree,
    taxa: Iterable[str],
    height: Distribution | None = None,
    *,
    date: Distribution | None = None,
    offset: ArrayLike = 0.0,
    monophyletic: bool = False,
) -> None:
    """A factor on the age of the most recent common ancestor of these taxa.

    It multiplies the tree's prior, so the age has a prior that differs from this distribution.

    :param height: the distribution of its time before the present.
    :param date: that of its date, in place of `height`.
    :param offset: added to the distribution, as for a fossil that gives a least age.
    :param monophyletic: whether the taxa must also be a clade.
    """
    age = date if height is None else height
    if not isinstance(tree, TimeTree):
        raise TypeError(f"Calibration {name!r} needs a dated tree, found {tree!r}.")
    if (height is None) == (date is None) or not isinstance(age, Distribution) or age.shape():
        raise ValueError(
            f"Calibration {name!r} needs a height or else a date, as a distribution of one number."
        )
    if np.ndim(offset):
        raise ValueError(f"Calibration {name!r} needs one number for its offset, found {offset}.")
    if isinstance(age, ImproperUniform):
        raise ValueError(
            f"Calibration {name!r} needs a proper distribution, such as a wide Uniform."
        )
    origin, way = (offset, 1) if date is None else (tree.present - offset, -1)
    _add(name, Calibration(tree, taxa, monophyletic, age, origin, way))


def _add(name: str, factor: Calibration) -> None:
    numpyro.sample(name, factor, obs=factor.sample(None), infer={"is_auxiliary": True})


class Calibration(Unit):
    """A factor that says what it is made of, so that moves and starts can respect it.

    The ancestor's height is ``origin + way * x``, where x has the distribution `age`.
    """

    pytree_data_fields = ("tree", "age", "origin")
    pytree_aux_fields = ("taxa", "members", "is_monophyletic", "way")

    def __init__(
        self,
        tree: Any,
        taxa: Iterable[str],
        is_monophyletic: bool,
        age: Any = None,
        origin: Any = 0.0,
        way: int = 1,
    ) -> None:
        self.members = tuple(np.unique(find_taxa(taxa, tree.taxa, tree.source)).tolist())
        if not self.members:
            raise ValueError("A clade needs at least one taxon.")
        self.tree, self.taxa = tree, tuple(tree.taxa[i] for i in self.members)
        self.is_monophyletic, self.age, self.origin, self.way = is_monophyletic, age, origin, way
        value = 0.0 if age is None else self.height_log_prob(tree.mrca_height(self.taxa))
        if is_monophyletic:
            value = jnp.where(tree.has_clade(self.taxa), value, -jnp.inf)
        super().__init__(value)

    def height_log_prob(self, heights: Array) -> Array:
        values = self.way * (heights - self.origin)
        is_allowed = self.age.support(values)
        inside = jnp.where(is_allowed, values, self.age.support.feasible_like(values))
        log_probs = self.age.log_prob(inside)
        return jnp.where(is_allowed & ~jnp.isnan(log_probs), log_probs, -jnp.inf)

    def height_bounds(self) -> Array:
        support = self.age.support
        ends = getattr(support, "lower_bound", -np.inf), getattr(support, "upper_bound", np.inf)
        return jnp.sort(self.origin + self.way * jnp.array(ends, float))

    @property
    def is_bounded(self) -> bool:
        support = getattr(self.age, "support", None)
        return hasattr(support, "lower_bound") or hasattr(support, "upper_bound")

    def cushioned(self, slack: Array) -> Unit:
        """The same within the bounds. Past them it is normal, `slack` root heights wide."""
        height, width = self.tree.mrca_height(self.taxa), slack * self.tree.root_height
        lowest, highest = self.height_bounds()
        margin = lax.stop_gradient(jnp.minimum(width, highest - lowest)) / 100
        nearest = jnp.clip(height, lowest + margin, highest - margin)
        tail = self.height_log_prob(nearest) - ((height - nearest) / width) ** 2 / 2
        return Unit(jnp.where((lowest < height) & (height < highest), self.log_factor, tail))

    def likely_height(self, rng_key: Array, is_typical: Array) -> Array:
        draws = self.age.sample(rng_key, (_DRAWS,))
        return self.origin + self.way * jnp.where(is_typical, jnp.median(draws), draws[0])

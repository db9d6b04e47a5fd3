"""What is known beforehand of a clade: that it exists, or its age."""

from collections.abc import Iterable
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from numpyro.distributions import Distribution, Unit

from numpyro_phylo.data.taxa import find_taxa
from numpyro_phylo.trees.time_tree import TimeTree
from numpyro_phylo.trees.tree import Tree


def monophyly(name: str, tree: Tree, taxa: Iterable[str]) -> None:
    """A factor that rules out the trees in which these taxa are not a clade."""
    _add(name, Calibration(tree, taxa, None, is_by_date=False, is_monophyletic=True))


def calibration(
    name: str,
    tree: TimeTree,
    taxa: Iterable[str],
    height: Distribution | None = None,
    *,
    date: Distribution | None = None,
    monophyletic: bool = False,
) -> None:
    """A factor on the age of the most recent common ancestor of these taxa.

    It multiplies the tree's prior, so the age has a prior that differs from this distribution.

    :param height: the distribution of its time before the present.
    :param date: that of its date, in place of `height`.
    :param monophyletic: whether the taxa must also be a clade.
    """
    age = date if height is None else height
    if not isinstance(tree, TimeTree):
        raise TypeError(f"Calibration {name!r} needs a dated tree, found {tree!r}.")
    if (height is None) == (date is None) or not isinstance(age, Distribution) or age.shape():
        raise ValueError(
            f"Calibration {name!r} needs a height or else a date, as a distribution of one number."
        )
    _add(name, Calibration(tree, taxa, age, date is not None, monophyletic))


def _add(name: str, factor: "Calibration") -> None:
    numpyro.sample(name, factor, obs=factor.sample(None), infer={"is_auxiliary": True})


class Calibration(Unit):
    """A factor that says what it is made of, so that moves and starts can respect it."""

    pytree_data_fields = ("tree", "age")
    pytree_aux_fields = ("taxa", "members", "is_by_date", "is_monophyletic")

    def __init__(
        self, tree: Any, taxa: Iterable[str], age: Any, is_by_date: bool, is_monophyletic: bool
    ) -> None:
        self.members = tuple(np.unique(find_taxa(taxa, tree.taxa, tree.source)).tolist())
        if not self.members:
            raise ValueError("A clade needs at least one taxon.")
        self.tree, self.taxa, self.age = tree, tuple(tree.taxa[i] for i in self.members), age
        self.is_by_date, self.is_monophyletic = is_by_date, is_monophyletic
        value = 0.0 if age is None else self.height_log_prob(tree.mrca_height(self.taxa))
        if is_monophyletic:
            value = jnp.where(tree.has_clade(self.taxa), value, -jnp.inf)
        super().__init__(value)

    def converted(self, times: Any) -> Any:
        """Heights as values of the age's distribution, or the other way round."""
        return self.tree.present - times if self.is_by_date else times

    def height_log_prob(self, heights: Array) -> Array:
        values = self.converted(heights)
        is_allowed = self.age.support(values)
        inside = jnp.where(is_allowed, values, self.age.support.feasible_like(values))
        log_probs = self.age.log_prob(inside)
        return jnp.where(is_allowed & ~jnp.isnan(log_probs), log_probs, -jnp.inf)

    def height_bounds(self) -> Array:
        support = self.age.support
        ends = getattr(support, "lower_bound", -np.inf), getattr(support, "upper_bound", np.inf)
        return jnp.sort(self.converted(jnp.array(ends, float)))

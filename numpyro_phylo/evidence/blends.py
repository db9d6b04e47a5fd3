"""Tree distributions part of the way from a reference to a prior, in a form that moves can see."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from numpyro_phylo.distributions.time_tree_distribution import HeightTerms, TimeTreeDistribution
from numpyro_phylo.distributions.tree_distribution import LengthTerms, TreeDistribution
from numpyro_phylo.trees.tree import Tree


def blend(prior: Any, reference: Any, powers: tuple[Any, Any]) -> Any:
    """The product of the two densities, each to its power. The prior's support is kept."""
    return (_DatedBlend if prior.is_rooted else _UnrootedBlend)(prior, reference, powers)


class _Blend:
    prior: Any
    reference: Any
    powers: tuple[Any, Any]

    def log_prob(self, value: Tree) -> Array:
        return self._mixed(self.prior.log_prob(value), self.reference.log_prob(value))

    def _mixed(self, of_prior: Any, of_reference: Any) -> Any:
        own, other = self.powers
        return jax.tree.map(lambda x, y: own * x + other * y, of_prior, of_reference)


class _UnrootedBlend(_Blend, TreeDistribution):
    pytree_data_fields = ("prior", "reference", "powers")

    def __init__(self, prior: TreeDistribution, reference: Any, powers: tuple[Any, Any]) -> None:
        self.prior, self.reference, self.powers = prior, reference, powers
        self.length_support, self.propose = prior.length_support, prior.propose
        super().__init__(prior.taxa)

    def length_terms(self, lengths: Array) -> LengthTerms:
        return self._mixed(self.prior.length_terms(lengths), self.reference.length_terms(lengths))


class _DatedBlend(_Blend, TimeTreeDistribution):
    pytree_data_fields = ("prior", "reference", "powers")

    def __init__(
        self, prior: TimeTreeDistribution, reference: Any, powers: tuple[Any, Any]
    ) -> None:
        self.prior, self.reference, self.powers = prior, reference, powers
        super().__init__(prior.tips)

    def height_terms(self, heights: Array) -> HeightTerms:
        terms = self.prior.height_terms(heights)
        terms = terms._replace(intensity=terms.intensity * self._typical_pair_rate())
        return self._mixed(terms, self.reference.height_terms(heights))

    def pair_rates(self) -> Any:
        """A skyline's intensity and the reference's have no exact sum in this form."""
        return (self.prior.pair_rates() / self._typical_pair_rate()) ** self.powers[0]

    def steps(self) -> tuple[Any, Any]:
        heights, jumps = self.prior.steps()
        return heights, self.powers[0] * jumps

    @property
    def highest(self) -> Any:
        return self.prior.highest

    def _typical_pair_rate(self) -> Array:
        return jnp.exp(jnp.log(self.prior.pair_rates()).mean())

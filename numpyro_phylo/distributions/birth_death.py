"""Trees of living species, under constant rates of speciation and extinction."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array, random
from jax.typing import ArrayLike

from numpyro_phylo.data.errors import InputError
from numpyro_phylo.distributions.time_tree_distribution import (
    HeightTerms,
    TimeTreeDistribution,
    Tips,
)
from numpyro_phylo.evolution.parameters import nonnegative, positive, proportion, single
from numpyro_phylo.populations.numerics import expm1_ratio, log1p_ratio


class BirthDeath(TimeTreeDistribution):
    """The tree of n taxa sampled at the present, given n, with a flat prior on its origin.

    The origin and the inner heights are then n independent draws, of which the origin is the
    largest (Gernhard 2008; Stadler 2009).

    :param taxa: their names, or a `TipDates` of one date.
    :param rho: the probability that a living species is among them.
    """

    pytree_data_fields = ("birth_rate", "death_rate", "rho")

    def __init__(
        self,
        taxa: Tips,
        birth_rate: ArrayLike,
        death_rate: ArrayLike,
        rho: ArrayLike = 1.0,
        *,
        validate_args: bool | None = None,
    ) -> None:
        self.birth_rate = single("birth_rate", positive("birth_rate", birth_rate))
        self.death_rate = single("death_rate", nonnegative("death_rate", death_rate))
        self.rho = single("rho", proportion("rho", positive("rho", rho)))
        super().__init__(taxa, validate_args=validate_args)
        if self.tips.earliest.min() < self.tips.present:
            raise InputError(
                f"{type(self).__name__} needs every taxon at one known date, but found "
                f"{self.tips}. For samples through time, use BirthDeathSkyline or Coalescent."
            )

    def _rates(self) -> tuple[Any, Any]:
        """Births and growth of the same trees under complete sampling, and growth that is ≥ 0."""
        growth = self.birth_rate - self.death_rate
        shortfall = jnp.where(growth < 0, -growth, 0.0)
        return self.birth_rate * self.rho + shortfall, growth + 2 * shortfall

    def height_terms(self, heights: Array) -> HeightTerms:
        birth, growth = self._rates()
        # A draw is above x with probability 1 / F(x), where F(x) = 1 + λ (exp(r x) - 1) / r.
        rest = jnp.exp(-growth * heights) + birth * heights * expm1_ratio(-growth * heights)
        log_f = growth * heights + jnp.log(rest)
        densities = jnp.log(birth) + growth * heights - 2 * log_f
        return super().height_terms(heights)._replace(inner=densities, root=-log_f)

    def heights_log_prob(self, tips: Array, inner: Array) -> Array:
        terms, constant = (
            self.height_terms(inner),
            len(inner) * math.log(2) - math.lgamma(len(tips)),
        )
        return terms.inner.sum() + terms.root[-1] + constant

    def sample_inner_heights(self, key: Array, tips: Array) -> Array:
        birth, growth = self._rates()
        odds = jnp.expm1(random.exponential(key, tips.shape)) / birth
        return jnp.sort(odds * log1p_ratio(growth * odds))[:-1]


class Yule(BirthDeath):
    """`BirthDeath` with no extinction and complete sampling."""

    def __init__(
        self, taxa: Tips, birth_rate: ArrayLike, *, validate_args: bool | None = None
    ) -> None:
        super().__init__(taxa, birth_rate, 0.0, validate_args=validate_args)

"""Variation in rate among sites. Every model has mean rate one."""

import operator
from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np
from jax.typing import ArrayLike

from numpyro_phylo.compiled.arrays import is_concrete, namespace
from numpyro_phylo.evolution.gamma import gamma_category_rates
from numpyro_phylo.evolution.parameters import Parameterised, nonnegative, probabilities


class SiteRates(Parameterised, ABC):
    """A finite mixture of rates, from which each site draws its own."""

    @abstractmethod
    def categories(self) -> tuple[Any, Any]:
        """The rate and the probability of each category."""


class EqualRates(SiteRates):
    """Every site at the same rate."""

    def categories(self) -> tuple[Any, Any]:
        return np.ones(1), np.ones(1)


class GammaRates(SiteRates):
    """Equally likely categories of a gamma distribution (Yang 1994).

    :param shape: small values give strong variation.
    :param num_categories: how many categories.
    :param median: represent a category by its median, as BEAST does, and not by its mean, as
        MrBayes and IQ-TREE do.

    >>> GammaRates(0.5, 4).categories()[0].round(4)
    array([0.0334, 0.2519, 0.8203, 2.8944])
    """

    event_dims: ClassVar = {"shape": 0}

    def __init__(self, shape: ArrayLike, num_categories: int = 4, median: bool = False) -> None:
        self.shape = nonnegative("shape", shape)
        self.num_categories = operator.index(num_categories)
        self.median = median
        if num_categories < 1:
            raise ValueError(f"num_categories must be at least 1, found {num_categories}.")

    def categories(self) -> tuple[Any, Any]:
        rates = gamma_category_rates(self.shape, self.num_categories, self.median)
        return rates, np.full(self.num_categories, 1 / self.num_categories)


class FreeRates(SiteRates):
    """Categories with any rates and weights (Yang 1995). The rates are rescaled to mean one."""

    event_dims: ClassVar = {"rates": 1, "weights": 1}

    def __init__(self, rates: ArrayLike, weights: ArrayLike) -> None:
        self.weights = probabilities("weights", weights)
        self.rates = nonnegative("rates", rates)
        if self.rates.shape[-1:] != self.weights.shape[-1:]:
            raise ValueError(
                f"Each weight needs one rate, found shapes {self.rates.shape} for rates and "
                f"{self.weights.shape} for weights."
            )
        if is_concrete(self) and not (self.rates * self.weights).sum(axis=-1).all():
            raise ValueError(f"Some category must have a positive rate and weight, found {rates}.")

    def categories(self) -> tuple[Any, Any]:
        return self.rates / (self.rates * self.weights).sum(), self.weights


class InvariantSites(SiteRates):
    """A proportion of sites that never change. The rest speed up to keep the mean at one.

    :param proportion: the probability that a site has rate zero.
    :param site_rates: the variation among the other sites, such as `GammaRates`.
    """

    event_dims: ClassVar = {"proportion": 0, "site_rates": 0}

    def __init__(self, proportion: ArrayLike, site_rates: SiteRates | None = None) -> None:
        self.proportion = nonnegative("proportion", proportion)
        self.site_rates = site_rates or EqualRates()
        if not isinstance(self.site_rates, SiteRates):
            raise TypeError(f"Expected site_rates such as GammaRates(0.5), found {site_rates!r}.")
        if is_concrete(self.proportion) and np.any(self.proportion >= 1):
            raise ValueError(f"proportion must be below one, found {proportion}.")

    def categories(self) -> tuple[Any, Any]:
        xp = namespace(self)
        variable = xp.where(self.proportion < 1, 1 - self.proportion, np.nan)
        rates, weights = self.site_rates.categories()
        return xp.append(0.0, rates / variable), xp.append(self.proportion, weights * variable)
